"""Format 2 of a stored experiment: a table of rows, its metadata, and a journal of finished batches.

`NAME.csv` has a row for each operation and input. `NAME.json` describes each operation and holds the
table's checksum. `NAME.journal` has a checksummed line for each batch, so that a killed run resumes.
"""

import csv
import io
import json
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lib.files import write_file
from lib.seeds import compute_digest
from lib.storage import escape_formula, write_metadata

type Row = dict[str, Any]
type RowKey = tuple[str, str, str]
type Description = dict[str, Any]  # of an operation: its name, kind, config, model, seed, probe and scoring

KEY_FIELDS = ("model", "kind", "config", "seed")
# Cells of these columns are text, and all others JSON. An empty cell is a value that the row lacks.
TEXT_COLUMNS = frozenset(
    {"operation", "condition", "corpus", "clip", "speaker", "split", "set", "corruption", "target"}
    | {"transcript", "checksum", "clean_checksum", "output_checksum", "path", "file_checksum"}
)


def get_row_key(row: Row) -> RowKey:
    """Return what identifies a row's input: the audio, any corruption of it, and an attack's target."""
    return row["checksum"], row.get("corruption", ""), row.get("target", "")


def get_operation_id(description: Description) -> str:
    return compute_digest([description.get(name) for name in (*KEY_FIELDS, "probe", "scoring")])[:8]


@dataclass
class Table:
    """The rows of one experiment. In memory, a row's `path` is absolute and a journal row has a `time`."""

    operations: dict[str, Description] = field(default_factory=dict)
    rows: dict[str, dict[RowKey, Row]] = field(default_factory=dict)  # by the operation's id

    def add(self, description: Description, rows: Iterable[Row]) -> None:
        operation_id = get_operation_id(description)
        self.operations[operation_id] = description
        self.rows.setdefault(operation_id, {}).update((get_row_key(row), row) for row in rows)

    def update(self, other: "Table") -> None:
        for operation_id, description in other.operations.items():
            self.add(description, other.rows[operation_id].values())


def _make_relative(row: Row, directory: Path) -> Row:
    return row | {"path": Path(os.path.relpath(row["path"], directory)).as_posix()} if "path" in row else row


def _make_absolute(row: Row, directory: Path) -> Row:
    return row | {"path": os.path.normpath(directory / row["path"])} if "path" in row else row


def _format_cell(column: str, value: Any) -> str:
    if column in TEXT_COLUMNS:
        return escape_formula(value) or "'"
    return json.dumps(value, separators=(",", ":"))


def _parse_cell(column: str, cell: str) -> Any:
    if column in TEXT_COLUMNS:
        return cell.removeprefix("'")
    return int(cell) if cell.isdigit() else json.loads(cell)


def write_experiment(path: Path, table: Table) -> None:
    """Write `table` to the CSV `path`, with its metadata beside it."""
    rows = [
        {"operation": operation_id, "condition": description["name"]} | _make_relative(row, path.parent)
        for operation_id, description in table.operations.items()
        for row in table.rows[operation_id].values()
    ]
    columns = [name for name in dict.fromkeys(name for row in rows for name in row) if name != "time"]
    writer = csv.writer(contents := io.StringIO(), lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(
        [_format_cell(name, row[name]) if name in row else "" for name in columns] for row in rows
    )
    write_file(path, contents.getvalue())
    write_metadata(path.with_suffix(".json"), {"operations": table.operations}, of=".csv")


def read_rows(path: Path, operations: dict[str, Description]) -> Table:
    """Return the CSV `path`, whose metadata has these `operations`."""
    rows: dict[str, list[Row]] = {operation_id: [] for operation_id in operations}
    for cells in csv.DictReader(io.StringIO(path.read_bytes().decode())):
        operation_id, _ = cells.pop("operation"), cells.pop("condition")
        row = {column: _parse_cell(column, cell) for column, cell in cells.items() if cell}
        rows[operation_id].append(_make_absolute(row, path.parent))
    table = Table()
    for operation_id, description in operations.items():
        table.add(description, rows[operation_id])
    return table


def append_to_journal(path: Path, description: Description, rows: Iterable[Row]) -> list[Row]:
    """Add a batch to the journal of the CSV `path`, and return its rows with their time."""
    timed = [row | {"time": time.time()} for row in rows]
    entry = json.dumps([description, [_make_relative(row, path.parent) for row in timed]])
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with (journal := path.with_suffix(".journal")).open("a", encoding="utf-8") as file:
            file.write(f"\n{compute_digest(entry)} {entry}")  # the line break ends any partial line before
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(journal)) from error
    return timed


def read_journal(path: Path) -> Table:
    """Return the batches in the journal of the CSV `path`. A partial or damaged line is skipped."""
    table, journal = Table(), path.with_suffix(".journal")
    for line in journal.read_text("utf-8", "replace").split("\n") if journal.is_file() else ():
        checksum, _, entry = line.partition(" ")
        if checksum == compute_digest(entry):
            description, rows = json.loads(entry)
            table.add(description, (_make_absolute(row, path.parent) for row in rows))
    return table
