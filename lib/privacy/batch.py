"""Redact many files into a directory, with a report, resuming where an earlier run stopped."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from lib import cache
from lib.files import PACKAGE
from lib.privacy.masking import Mask
from lib.privacy.redaction import ChannelSpan, FileRedaction, redact_file
from lib.privacy.search import NUMBERS
from lib.recognizers import Recognizer
from lib.recordings import list_media_files
from lib.seeds import hash_files
from lib.storage import write_table


@dataclass(frozen=True)
class BatchConfig:
    entries: list[str] | None
    mask: Mask
    padding: float


def plan_outputs(
    sources: Sequence[Path], output_directory: Path, report_path: Path | None
) -> tuple[dict[Path, Path], list[Path]]:
    """Return the input of each output path, and the files in `sources` that are not media.

    Raises ValueError if two inputs would share an output, or if anything would overwrite an input.
    """
    inputs: dict[Path, Path] = {}
    skipped = []
    for source in sources:
        named, others = list_media_files(source, exclude=output_directory)
        skipped += others
        for name, path in named.items():
            if (other := inputs.setdefault(output_directory / name, path)).resolve() != path.resolve():
                raise ValueError(f"{other} and {path} would both be written to {output_directory / name}")
    if not inputs:
        raise ValueError(f"found no audio or video files in {', '.join(map(str, sources))}")
    protected = {_get_file_id(path) for path in inputs.values()}
    for path in [*inputs, *filter(None, [report_path])]:
        if path.exists() and _get_file_id(path) in protected:
            raise ValueError(f"{path} is an input, which is never overwritten; choose another output")
    if report_path and report_path.resolve() in {path.resolve() for path in inputs}:
        raise ValueError(f"the report {report_path} would replace a redacted file")
    return inputs, skipped


def _get_file_id(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else None


def _redact_or_resume(
    get_model: Callable[[], Recognizer],
    input_path: Path,
    output_path: Path,
    config: BatchConfig,
    version: str,
) -> FileRedaction:
    """Keep an output that this code made from the same bytes and `config`. No entry's text is cached."""
    names = config.entries or [NUMBERS]
    try:
        key = ["redact", version, hash_files(input_path), config.entries, config.mask, config.padding]
    except OSError:
        if input_path.exists() or input_path.is_symlink():  # a mistyped path must not delete anything
            output_path.unlink(missing_ok=True)
        raise
    if output_path.is_file() and (contents := cache.read_entry([*key, hash_files(output_path)])):
        spans, *groups = json.loads(contents)
        return FileRedaction(
            [ChannelSpan(*span) for span in spans], *([names[i] for i in each] for each in groups)
        )
    output_path.unlink(missing_ok=True)
    result = redact_file(
        get_model(), input_path, output_path, config.entries, mask=config.mask, padding=config.padding
    )
    groups = [list(map(names.index, each)) for each in (result.unmatched, result.unconverged)]
    cache.write_entry([*key, hash_files(output_path)], json.dumps([result.spans, *groups]).encode())
    return result


def redact_files(
    get_model: Callable[[], Recognizer], inputs: Mapping[Path, Path], config: BatchConfig
) -> Iterator[tuple[Path, FileRedaction | Exception]]:
    """Yield each input with its result, or with the error that left it without an output."""
    version = hash_files(*PACKAGE.rglob("*.py"))
    for output_path, input_path in inputs.items():
        try:
            yield input_path, _redact_or_resume(get_model, input_path, output_path, config, version)
        except (ValueError, OSError) as error:
            yield input_path, error


def write_report(path: Path, results: Mapping[Path, FileRedaction]) -> None:
    """Write a CSV with a row for each span. It names no hidden word."""
    rows = [
        (str(file), span.channel, f"{span.start:.3f}", f"{span.end:.3f}", span.category)
        for file, result in results.items()
        for span in result.spans
    ]
    write_table(path, pd.DataFrame(rows, columns=["file", *ChannelSpan._fields]))
