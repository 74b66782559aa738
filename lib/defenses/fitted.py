"""The fitted values of the defenses: the bundled ones for the default recognizer, or a run's own."""

from pathlib import Path
from typing import Any, NamedTuple

from lib.files import WEIGHTS
from lib.storage import read_metadata

DEFAULT_DIRECTORY = WEIGHTS / "defenses"
NAMES = ("routers", "detectors", "consensus")


class FitSource(NamedTuple):
    """A run's directory. Its fits take precedence if they are for the model with this identity."""

    directory: Path
    identity: str


def load_fit(name: str, source: FitSource | None = None) -> dict[str, Any]:
    """Return the `recognizer` and `methods` that a notebook fitted on the development speakers."""
    path = source and source.directory / f"{name}.json"
    if source and path and path.is_file() and (fit := read_metadata(path))["recognizer"] == source.identity:
        return fit
    return read_metadata(DEFAULT_DIRECTORY / f"{name}.json")
