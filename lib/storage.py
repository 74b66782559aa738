"""JSON metadata under a checksum, and CSV tables whose text stays text in a spreadsheet."""

import json
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from lib.files import read_json, write_file, write_json
from lib.seeds import compute_digest, hash_files

FORMAT = 2
LIBRARIES = ("misheard", "torch", "transformers", "numpy", "jiwer")
TEXT_COLUMNS = ("condition", "clip", "speaker", "split", "set", "checksum", "target", "transcript")
FORMULA = tuple("'=+-@\t\r")  # how a cell starts that a spreadsheet would run; the quote escapes itself
REMEDY = "Restore it (in a checkout, with `git restore`), or make it again"


class ChecksumError(ValueError):
    """A stored file is not as it was written."""


def write_metadata(path: Path, metadata: dict[str, Any], of: str | None = None) -> None:
    """Write `metadata` with a checksum, the format version and, unless it has its own, the library versions.

    `of` is the suffix of a file of the same name that it describes, and that the checksum covers too.
    """
    libraries = {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
    stored = {"format": FORMAT, **metadata, "libraries": metadata.get("libraries", libraries)}
    if of:
        stored["of"] = [of, hash_files(path.with_suffix(of))]
    write_json(path, stored | {"seal": compute_digest(json.loads(json.dumps(stored)))})


def read_metadata(path: Path) -> dict[str, Any]:
    """Return metadata of any format. Raises ChecksumError if it has a checksum that is wrong."""
    try:
        metadata = read_json(path)
        newer = metadata["format"] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise ChecksumError(f"{path} is damaged. {REMEDY}") from error
    if newer:
        raise ValueError(f"{path} has format {metadata['format']}, and this release reads {FORMAT}: upgrade")
    if metadata.pop("seal", None) not in (None, compute_digest(metadata)):
        raise ChecksumError(f"{path} is damaged or was edited. {REMEDY}")
    if of := metadata.pop("of", None):
        described = path.with_suffix(of[0])
        if not described.is_file() or hash_files(described) != of[1]:
            raise ChecksumError(f"{described} is not the file that {path.name} describes. {REMEDY}")
    return metadata


def has_valid_checksum(path: Path) -> bool:
    """Return whether the metadata exists and is undamaged."""
    try:
        return bool(read_metadata(path))
    except (FileNotFoundError, ChecksumError):
        return False


def escape_formula(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA) else cell


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write a CSV whose text stays text in a spreadsheet."""
    table = table.rename(columns=escape_formula)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(escape_formula)
    write_file(path, table.to_csv(index=False, lineterminator="\n", float_format="%.6g"))


def read_table(path: Path) -> pd.DataFrame:
    """Read a CSV back. An empty transcript, or the word "null", is text and not a missing value."""
    return pd.read_csv(path, converters=dict.fromkeys(TEXT_COLUMNS, lambda cell: cell.removeprefix("'")))
