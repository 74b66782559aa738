"""The one store of experiments: a run's directory, and then the reference results."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lib import migration, tables
from lib.seeds import hash_files
from lib.storage import REMEDY, ChecksumError, read_metadata
from lib.tables import KEY_FIELDS, Description, Row, RowKey, Table


def read_experiment(path: Path) -> Table:
    """Return the experiment whose CSV is `path`, in any format, with its journal. It may be empty.

    A damaged table raises ChecksumError, unless there is a journal to rebuild it from.
    """
    table, journal = Table(), tables.read_journal(path)
    try:
        if (metadata_path := path.with_suffix(".json")).is_file():
            metadata = read_metadata(metadata_path)
            if "operations" in metadata:
                table = tables.read_rows(path, metadata["operations"])
            else:
                table = migration.convert_table(metadata_path, metadata)
    except ChecksumError:
        if not journal.operations:
            raise
    table.update(journal)
    return table


def list_experiments(directory: Path) -> list[Path]:
    """Return the CSV path of each experiment directly in `directory`."""
    candidates = {
        path.with_suffix(".csv") for path in directory.glob("*") if path.suffix in (".json", ".journal")
    }
    return sorted(candidates)


def matches_probe(current: dict[str, Any] | None, stored: dict[str, Any] | None) -> bool:
    """Return whether two probe outputs are equal, their `values` to within `tolerance`."""
    if current is None or stored is None:
        return current is stored
    if any(value != stored.get(name) for name, value in current.items() if name != "values"):
        return False
    ours, theirs = np.array(current["values"]), np.array(stored["values"])
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=0, atol=current["tolerance"])


def has_valid_file(row: Row) -> bool:
    return "path" not in row or (
        Path(row["path"]).is_file() and hash_files(Path(row["path"])) == row["file_checksum"]
    )


def _has_same_transcript(row: Row, other: Row) -> bool:
    return "transcript" in row and all(row.get(name) == other.get(name) for name in ("transcript", "score"))


def _select_rows(table: Table, description: Description) -> Iterator[tuple[RowKey, Row, Description]]:
    for operation_id, stored in table.operations.items():
        is_same = all(stored[name] == description[name] for name in KEY_FIELDS)
        if is_same and matches_probe(description.get("probe"), stored.get("probe")):
            yield from ((key, row, stored) for key, row in table.rows[operation_id].items())


class Store:
    """Finds rows in `directory` and then in `reference`, and writes new ones to `directory`.

    Args:
        directory: Holds the run's own experiments on one corpus.
        reference: Holds the reference study's.
        recompute_since: A time in seconds since the epoch. Of all but attacks, only the rows that were
            measured in `directory` from then on are found.
        legacy_directory: A run's directory, which may hold attacks in format 1.
        replaced_since: As `recompute_since`, for attacks.
    """

    def __init__(
        self,
        directory: Path,
        reference: Path | None = None,
        recompute_since: float | None = None,
        legacy_directory: Path | None = None,
        replaced_since: float | None = None,
    ) -> None:
        self.directory, self.reference = directory.absolute(), reference
        self.legacy_directory = legacy_directory
        self.recompute_since, self.replaced_since = recompute_since, replaced_since
        self.counts: Counter[tuple[str, str]] = Counter()  # by experiment, and "loaded" or "measured"
        self._tables: dict[Path, Table] = {}

    def get_path(self, name: str) -> Path:
        return self.directory / f"{name}.csv"

    def _get_table(self, path: Path) -> Table:
        if path not in self._tables:
            self._tables[path] = read_experiment(path)
        return self._tables[path]

    @cached_property
    def _legacy_attacks(self) -> Table:
        return migration.convert_attacks(self.legacy_directory) if self.legacy_directory else Table()

    def find_rows(self, name: str, description: Description, keys: set[RowKey]) -> dict[RowKey, Row]:
        """Return the stored row of each of `keys` that has one, with the `scoring` that its counts have."""
        is_attack = description["kind"] == "attack"
        since = self.replaced_since if is_attack else self.recompute_since
        found = {}
        if self.reference and since is None:
            for key, row, stored in _select_rows(
                self._get_table(self.reference / f"{name}.csv"), description
            ):
                if key in keys:
                    if not has_valid_file(row):
                        raise ChecksumError(f"{row['path']} is damaged or missing. {REMEDY}")
                    found[key] = row | {"scoring": stored.get("scoring")}
        for table in (self._legacy_attacks if is_attack else Table(), self._get_table(self.get_path(name))):
            for key, row, stored in _select_rows(table, description):
                if "scoring" not in stored and _has_same_transcript(row, found.get(key, {})):
                    continue  # a format 1 run copied the reference's rows, which need no corpus to score
                if key in keys and row.get("time", 0) >= (since or 0) and has_valid_file(row):
                    found[key] = row | {"scoring": stored.get("scoring")}
        return found

    def add_rows(self, name: str, description: Description, rows: Iterable[Row]) -> None:
        table = self._get_table(path := self.get_path(name))
        table.add(description, tables.append_to_journal(path, description, rows))

    def export(self, name: str) -> None:
        """Write the experiment's table, with all that its journal holds."""
        tables.write_experiment(path := self.get_path(name), self._get_table(path))

    def compact(self, name: str) -> None:
        """Export the experiment, and delete its journal and the perturbations that no row names.

        Of the attacks that one condition has on a clip and set, only the last is kept.
        """
        if not (journal := self.get_path(name).with_suffix(".journal")).is_file():
            return
        table, compacted = self._get_table(self.get_path(name)), Table()
        entries = [(table.operations[key], row) for key, rows in table.rows.items() for row in rows.values()]
        entries.sort(key=lambda entry: entry[1].get("time", 0))
        latest = {
            (description["name"], row["clip"], row["set"]): (description, row) for description, row in entries
        }
        for description, row in latest.values():
            compacted.add(description, [row])
        self._tables[self.get_path(name)] = compacted
        self.export(name)
        journal.unlink()
        kept = {Path(row["path"]) for _, row in latest.values()}
        for path in set((self.directory / name).glob("*.flac")) - kept:
            path.unlink()

    def describe_counts(self) -> str:
        """Return a line for each experiment: how many rows were loaded, and how many measured."""
        return "\n".join(
            f"{name}: {self.counts[name, 'loaded']} rows loaded, {self.counts[name, 'measured']} measured."
            for name in dict.fromkeys(name for name, _ in self.counts)
        )
