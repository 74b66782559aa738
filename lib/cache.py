"""A disposable store of values, one file each, safe to share between processes."""

import errno
import hashlib
import io
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lib.files import get_cache_directory, write_file
from lib.seeds import compute_digest


def _get_path(key: object) -> Path:
    name = compute_digest(key)
    return get_cache_directory() / name[:2] / name


def _add_checksum(path: Path, contents: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + contents).hexdigest().encode() + b"\n" + contents


def read_entry(key: object) -> bytes | None:
    """What was kept under `key`, unless it is missing or damaged."""
    try:
        entry = (path := _get_path(key)).read_bytes()
    except OSError:
        return None
    contents = entry.partition(b"\n")[2]
    return contents if entry == _add_checksum(path, contents) else None


def write_entry(key: object, contents: bytes) -> None:
    """A read-only cache is passed over. A full one stops the run, which could keep nothing more."""
    try:
        write_file(path := _get_path(key), _add_checksum(path, contents))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            remedy = "Free some space or move it with MISHEARD_CACHE, and run again; finished jobs are kept"
            raise OSError(
                error.errno, f"no room for the cache in {get_cache_directory()}. {remedy}"
            ) from error


def get_or_compute[Value](key: object, compute: Callable[[], Value]) -> Value:
    """The JSON value stored under `key`, which is computed and stored if need be."""
    if contents := read_entry(key):
        return json.loads(contents)
    write_entry(key, json.dumps(value := compute()).encode())
    return value


def get_or_compute_array(key: object, compute: Callable[[], NDArray]) -> NDArray:
    if contents := read_entry(key):
        return np.load(io.BytesIO(contents))
    np.save(file := io.BytesIO(), value := compute())
    write_entry(key, file.getvalue())
    return value
