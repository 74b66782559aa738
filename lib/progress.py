"""Progress bars, which appear once a wait is long enough to need one."""

import os
import sys
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

DISPLAY_DELAY_SECONDS = 2
IN_JOB = ContextVar("in_job", default=False)  # the bar over all the jobs then stands for this one's


def show_progress[Item](items: Iterable[Item], label: str, total: int | None = None) -> "tqdm[Item]":
    """Return `items` with a bar. Without a length or `total`, it counts and makes no forecast."""
    stream = sys.stdout if "JPY_SESSION_NAME" in os.environ else sys.stderr  # JupyterLab paints stderr red
    options: dict[str, Any] = {"disable": True} if IN_JOB.get() else {}
    return tqdm(items, label, total, leave=False, file=stream, delay=DISPLAY_DELAY_SECONDS, **options)
