"""A user's own recordings: one file, or every media file under a directory."""

from pathlib import Path

import pandas as pd

from lib.audio import load_recording
from lib.decoding import open_media
from lib.files import BUNDLED
from lib.seeds import compute_digest
from lib.storage import write_table

EXAMPLE = BUNDLED / "numbers" / "synthetic-cori-digits-6.flac"
# A file with one of these suffixes is an error if it cannot be read. Any other counts if it has audio.
AUDIO_SUFFIXES = ".wav .flac .mp3 .ogg .oga .opus .m4a .m4b .aac .amr .aif .aiff .au .wma .caf .sph .mka"
VIDEO_SUFFIXES = ".mp4 .m4v .mov .mkv .webm .avi .wmv .3gp .mpg .mpeg .flv .ogv"
MEDIA_SUFFIXES = frozenset(f"{AUDIO_SUFFIXES} {VIDEO_SUFFIXES}".split())


def _is_media(path: Path) -> bool:
    if path.name.startswith(".") or path.is_dir():
        return False
    if path.suffix.lower() in MEDIA_SUFFIXES:
        return True
    try:
        with open_media(path):
            return True
    except (ValueError, OSError):
        return False


def list_media_files(source: Path, exclude: Path | None = None) -> tuple[dict[str, Path], list[Path]]:
    """Return the media files at `source` by their relative name, and its other files.

    The subdirectory `exclude` is left out. A `source` that is no directory is returned as it is.
    """
    if not source.is_dir():
        return {source.name: source}, []
    root = source.resolve()
    excluded = exclude.resolve() if exclude and not root.is_relative_to(exclude.resolve()) else None
    media, others = {}, []
    for path in sorted(source.rglob("*")):
        name = path.relative_to(source)
        if (excluded and (root / name).is_relative_to(excluded)) or (path.is_dir() and not path.is_symlink()):
            continue
        if _is_media(path):
            media[name.as_posix()] = path
        else:
            others.append(path)
    return media, others


def find_recordings(source: str | Path, skip: Path | None = None) -> tuple[dict[str, Path], dict[str, str]]:
    """Return the path of each media file by name, and the error of each that is unreadable or damaged.

    With no `source` it is a bundled sentence. Files in the subdirectory `skip` are left out.
    """
    root = Path(source or EXAMPLE).expanduser().resolve()
    if not root.exists():
        raise FileNotFoundError(f"there is no file or directory at {root}")
    paths, errors = list_media_files(root, skip)[0], {}
    for name, path in paths.items():
        try:
            if not load_recording(path, allow_losses=False).channels[0].size:
                raise ValueError("it is shorter than one sample")
        except (ValueError, OSError) as error:
            errors[name] = f"{name}: {error}"
    if len(errors) == len(paths):
        raise ValueError("\n".join([f"found no audio that can be used at {root}", *errors.values()]))
    return paths, errors


class Report:
    """A CSV with a row for each recording, which keeps the rows that earlier runs wrote for other files."""

    def __init__(self, path: Path) -> None:
        self.path, self._earlier = path, pd.DataFrame(columns=["file", "path"], dtype=str)
        if path.is_file():
            stored = pd.read_csv(path, dtype=str, keep_default_na=False).map(
                lambda cell: cell.removeprefix("'")
            )
            self._earlier = stored if "path" in stored else stored.assign(path="")

    def choose_name(self, name: str, path: Path) -> str:
        """Return `name`, with a suffix if an earlier row and its outputs have it for another path."""
        owners = self._earlier.loc[self._earlier["file"] == name, "path"]
        return name if (owners == str(path)).all() else f"{name}.{compute_digest(str(path))[:6]}"

    def write(self, rows: pd.DataFrame) -> None:
        """Store `rows`, which are indexed by name and have a `path` column, after the earlier ones."""
        rows = rows.rename_axis("file").reset_index().astype({"path": str})
        write_table(self.path, pd.concat([self._earlier[~self._earlier["path"].isin(rows["path"])], rows]))
