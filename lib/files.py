"""Where things live, and how they are written."""

import json
import logging
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

PACKAGE = Path(__file__).resolve().parent
IN_CHECKOUT = not (PACKAGE / "notebooks").is_dir()  # a wheel carries them inside the package
ROOT = PACKAGE.parent if IN_CHECKOUT else PACKAGE
NOTEBOOKS = ROOT / "notebooks"
RESULTS = ROOT / "results"
FIGURES = ROOT / "figures"
BUNDLED = PACKAGE / "bundled"
WEIGHTS = PACKAGE / "weights"
PROFILES = PACKAGE / "profiles"
REFERENCE_RUN = "runs/reference"


def _get_user_directory(variable: str, name: str) -> Path:
    return Path(os.environ.get(variable) or platformdirs.user_cache_path("misheard") / name).expanduser()


def get_data_directory() -> Path:
    """The directory that holds the corpora."""
    return _get_user_directory("MISHEARD_DATA", "data")


def get_cache_directory() -> Path:
    """The disposable cache."""
    return _get_user_directory("MISHEARD_CACHE", "cache")


def get_run_directory(output: str | Path) -> Path:
    """A run's directory. A relative one starts at the checkout, or without one at the working directory."""
    return (ROOT if IN_CHECKOUT else Path.cwd()) / Path(output).expanduser()


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds. An OSError names `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)


def write_file(path: Path, contents: bytes | str) -> None:
    """Write a file whole or not at all."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(contents.encode() if isinstance(contents, str) else contents)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Wait until no other process is in this block for the directory. A kill releases the lock."""
    from filelock import FileLock, Timeout  # slow to import, and the command starts from this module

    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / ".lock")
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        logging.getLogger(__name__).warning("Waiting for another run that is using %s", directory)
        held = lock.acquire()
    with held:
        yield


def write_json(path: Path, value: Any) -> None:
    write_file(path, json.dumps(value, indent=1) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def resolve_run_directory(output: str | Path, corpus: str) -> Path:
    """Return a run's directory. A run on another corpus never gets the reference run's."""
    directory, reference = get_run_directory(output), get_run_directory(REFERENCE_RUN)
    if directory == reference and corpus not in ("", "test-clean", "speech-commands"):
        return reference.with_name(f"corpus-{Path(corpus).stem}")
    return directory
