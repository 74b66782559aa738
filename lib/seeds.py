"""Digests and random generators that derive from a job, never from the order of jobs."""

import hashlib
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def compute_digest(*parts: object) -> str:
    """A stable 128-bit name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def hash_files(*paths: Path) -> str:
    """A stable name for the contents of files."""
    contents = []
    for path in sorted(paths):
        with path.open("rb") as file:
            contents.append(hashlib.file_digest(file, "sha256").hexdigest())
    return compute_digest(contents)


def make_rng(*parts: object) -> np.random.Generator:
    return np.random.default_rng(int(compute_digest(*parts), 16))


def call_with(rng: np.random.Generator | None, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a user's function, with the generator if it has a parameter named `rng`."""
    try:
        takes_rng = rng is not None and "rng" in inspect.signature(function).parameters
    except ValueError:  # a compiled function with no signature
        takes_rng = False
    return function(*arguments, rng=rng) if takes_rng else function(*arguments)


def hash_package_source() -> str:
    """Return a digest of every Python file of `lib`."""
    return hash_files(*Path(__file__).parent.rglob("*.py"))
