"""Public archives, fetched once and unpacked whole or not at all."""

import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pooch

from lib.files import get_data_directory, lock_directory


@dataclass(frozen=True)
class Archive:
    url: str
    checksum: str  # "algorithm:hex"
    directory: str  # where the corpus lies under the data directory
    inside: str  # where it lies in the archive


def fetch(archive: Archive) -> Path:
    """The corpus's directory, downloaded first if it is not there."""
    directory = get_data_directory() / archive.directory
    if not any(directory.glob("*")):
        with lock_directory(get_data_directory()):
            if not any(directory.glob("*")):  # another run may have fetched it meanwhile
                _download(archive, directory)
    return directory


def _download(archive: Archive, directory: Path) -> None:
    name = archive.url.rpartition("/")[2]
    try:
        path = Path(
            pooch.retrieve(archive.url, archive.checksum, name, get_data_directory(), progressbar=True)
        )
    except OSError as error:
        raise OSError(
            f"could not download {archive.url} ({type(error).__name__}). "
            f"Put that file in {get_data_directory()}, "
            f"or set MISHEARD_DATA to a directory that holds {archive.directory}"
        ) from error
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory, tarfile.open(path) as tar:
        tar.extractall(Path(temporary_directory, "unpacked"), filter="data")
        Path(temporary_directory, "unpacked", archive.inside).replace(directory)
    path.unlink()
