"""Corpora that a table lists: Common Voice's, Hugging Face's audio directories, and a user's own."""

import csv
import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lib.corpora.clip import Clip
from lib.text import normalize, read_aloud

COLUMNS = {
    "path": ("path", "filename", "file", "audio"),
    "text": ("text", "sentence", "transcript"),
    "speaker": ("speaker", "client_id"),
}
# These count only if the header has none of the names above.
SECONDARY_COLUMNS = {
    "path": ("file_name", "audio_file"),
    "text": ("transcription",),
    "speaker": ("speaker_id",),
}
SEPARATORS = ",\t;|"
COMMON_VOICE_DIRECTORIES = ("clips", "audios")
ANNOTATION_PATTERN = r"\[[^]]*\]|<[^>]*>"  # Spontaneous Speech's, such as [noise]


def _split_cells(record: str, separator: str) -> list[str] | None:
    """Return the cells of one record, or None if it ends inside a quoted cell."""
    cells, *rest = csv.reader([f"{record}\n", ""], delimiter=separator, skipinitialspace=True)
    return cells if rest else None


def _find_columns(header: list[str]) -> dict[str, list[int]]:
    return {
        column: [index for index, cell in enumerate(header) if cell in names]
        or [index for index, cell in enumerate(header) if cell in SECONDARY_COLUMNS[column]]
        for column, names in COLUMNS.items()
    }


@dataclass(frozen=True)
class _Layout:
    directory: Path
    separator: str
    header: list[str]
    columns: dict[str, int]

    @property
    def is_spontaneous_speech(self) -> bool:
        return {"client_id", "audio_file", "transcription"} <= set(self.header)

    def find_audio(self, name: str) -> Path | None:
        subdirectories = COMMON_VOICE_DIRECTORIES if "client_id" in self.header else ()
        paths = (self.directory / each / name.replace("\\", "/") for each in (*subdirectories, ""))
        return next((path for path in paths if os.path.isfile(path)), None)  # noqa: PTH113, for any name

    def is_row(self, line: str) -> bool:
        """Return whether `line` names an audio file in the path column, whatever its quotation marks."""
        cells, index = line.split(self.separator), self.columns["path"]
        return index < len(cells) and self.find_audio(cells[index].strip(' "')) is not None

    def read_rows(self, lines: list[str], start: int) -> Iterator[tuple[int, list[str] | None]]:
        """Yield each record's line index and cells. A quoted cell may span lines, but never another row."""
        while start < len(lines):
            end = start + 1
            while (cells := _split_cells(" ".join(lines[start:end]), self.separator)) is None:
                if end == len(lines) or (self.is_row(lines[start]) and self.is_row(lines[end])):
                    end = start + 1
                    break
                end += 1
            if self.separator == "\t" and end == start + 1:  # most TSV files leave quotation marks unescaped
                literal = lines[start].split("\t")
                if cells is None or len(cells) < len(literal) == len(self.header):
                    cells = literal
            yield start, cells
            start = end


def _find_layout(table: Path, lines: list[str]) -> tuple[int, _Layout]:
    """Return the header's line index and what it says about the rows."""
    for line_index, line in enumerate(lines):
        for separator in SEPARATORS:
            header = [cell.strip().lower() for cell in _split_cells(line, separator) or []]
            if not ((found := _find_columns(header))["path"] and found["text"]):
                continue
            for column, indices in found.items():
                if len(indices) > 1:
                    raise ValueError(
                        f"{table} has several {column} columns: {', '.join(header[i] for i in indices)}"
                    )
            columns = {column: indices[0] for column, indices in found.items() if indices}
            return line_index, _Layout(table.parent, separator, header, columns)
    paths, texts = (", ".join(COLUMNS[column] + SECONDARY_COLUMNS[column]) for column in ("path", "text"))
    raise ValueError(
        f"{table} has no header with a column of files ({paths}) and one of transcripts ({texts})"
    )


def _select_cells(layout: _Layout, cells: list[str], usual_count: int) -> dict[str, str]:
    """Return a row's cells by column. `usual_count` is the least number of cells in any row."""
    width, after_text = len(layout.header), layout.columns["text"] + 1
    if layout.separator == "\t" and after_text == width:
        cells = [*cells[: width - 1], " ".join(cells[width - 1 :])]
    # Extra cells that are empty may still mean that part of the text has moved into the next column.
    is_shifted = len(cells) > max(width, usual_count) and cells[after_text].strip()
    if is_shifted or "".join(cells[width:]).strip():
        raise ValueError(f"more cells than the header; quote any text that holds {layout.separator!r}")
    return {column: cells[index].strip() for column, index in layout.columns.items() if index < len(cells)}


def _make_clip(layout: _Layout, path: str = "", text: str = "", speaker: str = "") -> Clip | None:
    """Return None for a clip of Spontaneous Speech that nobody has transcribed yet."""
    if layout.is_spontaneous_speech and not read_aloud(text := re.sub(ANNOTATION_PATTERN, " ", text)):
        return None
    if not (audio_path := layout.find_audio(path)):
        raise ValueError(f"no audio file {path!r} in {layout.directory}")
    if not (verbalized := read_aloud(text)):
        raise ValueError(f"{path} has no transcript")
    name, written = Path(path.replace("\\", "/")).with_suffix("").as_posix(), normalize(text)
    return Clip(
        name, speaker.lower() or name, verbalized, audio_path, written if written != verbalized else ""
    )


def read_manifest(table: Path) -> list[Clip]:
    """Return the clips in a UTF-8 CSV or TSV. Files lie relative to it, or where Common Voice has them.

    A clip with no speaker counts as its own speaker.
    """
    try:
        lines = table.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise ValueError(f"{table} is not UTF-8 text: save it as CSV UTF-8") from error
    clips: dict[str, Clip] = {}
    skipped_count = 0
    try:
        line_index, layout = _find_layout(table, lines)
        rows = [
            row
            for row in layout.read_rows(lines, line_index + 1)
            if row[1] is None or "".join(row[1]).strip()
        ]
    except csv.Error as error:
        raise ValueError(f"{table} is not a table: {error}") from error
    usual_count = min((len(cells) for _, cells in rows if cells), default=0)
    for line_index, cells in rows:
        try:
            if cells is None:
                raise ValueError("a quotation mark is never closed")
            if not (clip := _make_clip(layout, **_select_cells(layout, cells, usual_count))):
                skipped_count += 1
            elif clips.setdefault(clip.id, clip) != clip:
                raise ValueError(f"{clip.id} is already listed, with other details")
        except ValueError as error:
            raise ValueError(f"{table}, line {line_index + 1}: {error}") from error
    if skipped_count:
        logging.getLogger(__name__).warning(
            "%s: skipped %d clips without a transcription", table, skipped_count
        )
    return list(clips.values())
