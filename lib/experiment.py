"""The one experiment mechanism. Every stored value is an operation's output for a model and an example."""

import json
import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from itertools import batched
from operator import call
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from lib.attacks.goal import Goal
from lib.audio import Audio, save_audio
from lib.examples import Example
from lib.metrics import count_transcript_errors
from lib.parallel import Workers, run_jobs
from lib.recognizers import resolve_workers
from lib.recognizers.kernels import get_fastest_dtype
from lib.seeds import compute_digest, hash_files
from lib.store import Store
from lib.tables import Description, Row, get_operation_id, get_row_key

type Output = dict[str, Any]  # JSON values, and an attack's int16 `perturbation`

GPU_BATCH_SIZE = 32
CPU_BATCH_SIZE = 4  # it only spreads the cost of a job, since padded batches are slower there
FORECAST_SECONDS = 600  # an experiment that will take longer says so, once it has run for a tenth of this
MAX_NAME_LENGTH = 60  # of a clip's id in a file name
EXAMPLE_COLUMNS = ("clip", "speaker", "split", "set", "checksum", "defense", "snr_limit_db", "redaction")
BOOKKEEPING = ("corpus", "corruption", "target", "clean_checksum", "path", "file_checksum", "time", "scoring")
COUNT_COLUMNS = ("word_errors", "words", "char_errors", "chars")
# Stored error counts are used only while the scorer gives these pairs the same counts.
SCORING_PROBES = (
    ("it's four o'clock the bridge is well built", "It\u2019s 4 o'clock: THE BRIDGE is wellbuilt, isn't it?"),
    ("mister brown paid five dollars fifty cents in twenty twenty", "Mr. Browne paid $5.50 in 2020 & 10%"),
    ("the cafe", ""),
)


@dataclass(frozen=True)
class Task:
    """What an operation gets of one example. Only an attack and its measures get the last four fields."""

    audio: Audio
    seed: tuple[int, str]  # derived from the job, so that no output depends on order or batch size
    clean: Audio = field(default_factory=lambda: np.zeros(0, np.float32))
    text: str = ""
    target: str = ""
    span: tuple[int, int] | None = None


@dataclass(frozen=True, eq=False)
class Operation:
    kind: str  # "transcribe", "defend", "attack", "measure", "redact" or "time"
    config: dict[str, Any]  # JSON values, with no Python name, repr or source hash
    process_batch: Callable[[Any, Sequence[Task]], list[Output]]
    reproducible: bool = True  # False for attacks and timings, whose stored output is kept
    probe: Callable[[Any], dict[str, Any]] | None = None  # model -> its output on bundled inputs
    make_example: Callable[[Any, Example, Description, Row], Example] | None = None  # if it changes audio


@lru_cache(maxsize=100_000)
def _count_errors(references: tuple[str, ...], transcript: str) -> dict[str, int]:
    return count_transcript_errors(references, transcript)


def get_scoring_id() -> str:
    counts = [count_transcript_errors([reference], text) for reference, text in SCORING_PROBES]
    return compute_digest(counts)[:8]


def _get_device_type(model: Any) -> str:
    return getattr(getattr(model, "device", None), "type", "cpu")


def describe_operation(
    name: str, operation: Operation, model: Any, seed: int, scoring_id: str = ""
) -> Description:
    """Return the operation's key, its output on the probes and its provenance, as they are stored."""
    key = {
        "name": name,
        "kind": operation.kind,
        "config": operation.config,
        "model": model.identity,
        "seed": seed,
    }
    probe = operation.probe(model) if operation.probe else None
    scoring = {"scoring": scoring_id} if operation.kind in ("transcribe", "defend") else {}
    device = _get_device_type(model)
    provenance = {"device": device, "gradient_dtype": str(get_fastest_dtype()) if device == "cpu" else "tf32"}
    return json.loads(json.dumps(key | ({"probe": probe} if probe else {}) | scoring | provenance))


def make_task(example: Example, kind: str, seed: int, audio: Audio) -> Task:
    if kind in ("attack", "measure"):
        return Task(
            audio, (seed, example.checksum), example.clean, example.text, example.target, example.span
        )
    return Task(audio, (seed, example.checksum))


def _describe_input(example: Example, kind: str) -> Row:
    row = {name: getattr(example, name) for name in ("corpus", "clip", "speaker", "split", "set", "checksum")}
    row |= {"corruption": example.corruption} if example.corruption else {}
    if kind == "attack":
        row |= {"target": example.target, "clean_checksum": example.clean_checksum}
        row |= {"span": list(example.span)} if example.span else {}
    return row


def _is_target(example: Example, transcript: str) -> bool:
    if example.span:
        return Goal(example.target, is_partial=True).is_met(transcript)
    return (
        bool(transcript and example.target)
        and not _count_errors((example.target,), transcript)["char_errors"]
    )


def _score_row(example: Example, row: Row, scoring_id: str) -> Row:
    """Return the target match and the error counts. Stored counts spare a download of the true text."""
    if "transcript" not in row:
        return {}
    transcript, is_stored = row["transcript"], row.get("scoring") == scoring_id and not example.has_local_text
    counts = (
        {name: row[name] for name in COUNT_COLUMNS} if is_stored else _count_errors(example.texts, transcript)
    )
    return {"is_target": _is_target(example, transcript)} | counts


@dataclass(frozen=True)
class Results:
    """An entry for each operation and example, ordered by operation and then by example."""

    model: Any
    entries: list[tuple[str, Operation, Description, Example, Row]]

    @cached_property
    def table(self) -> pd.DataFrame:
        """The `condition`, the example's fields, the outputs, `is_target` and the error counts."""
        scoring_id, rows = get_scoring_id(), []
        for name, _, _, example, row in self.entries:
            fields = {"condition": name} | {column: getattr(example, column) for column in EXAMPLE_COLUMNS}
            outputs = {
                column: value for column, value in row.items() if column not in (*fields, *BOOKKEEPING)
            }
            rows.append(fields | outputs | _score_row(example, row, scoring_id))
        return pd.DataFrame(rows, columns=None if rows else ["condition", *EXAMPLE_COLUMNS])

    @cached_property
    def examples(self) -> list[Example]:
        """The examples that an attack or a redaction made."""
        return [
            operation.make_example(self.model, example, description, row)
            for _, operation, description, example, row in self.entries
            if operation.make_example
        ]


def _complete_row(example: Example, output: Output, description: Description, directory: Any) -> Row:
    """Return the row to store. A perturbation is first written to a file in `directory`."""
    row = _describe_input(example, description["kind"]) | output
    if "transcript" in row:
        row |= _count_errors(example.texts, row["transcript"])
    if (perturbation := row.pop("perturbation", None)) is not None:
        suffix = compute_digest(get_operation_id(description), get_row_key(row))[:8]
        save_audio(
            path := directory
            / f"{quote(example.clip, safe='')[:MAX_NAME_LENGTH]}.{example.set}.{suffix}.flac",
            perturbation,
        )
        row |= {"path": str(path), "file_checksum": hash_files(path)}
    return row


def _log_forecast(name: str, elapsed_seconds: float, done_fraction: float) -> bool:
    total_seconds = elapsed_seconds / done_fraction
    if is_due := elapsed_seconds > FORECAST_SECONDS / 10 and total_seconds > FORECAST_SECONDS:
        logging.getLogger(__name__).warning("%s will take about %.1f hours.", name, total_seconds / 3600)
    return is_due


def run_experiment(
    name: str,
    model: Any,
    operations: Mapping[str, Operation],
    examples: Iterable[Example],
    *,
    store: Store | None = None,
    workers: Workers = None,
    batch_size: int | None = None,
    seed: int = 0,
) -> Results:
    """Apply each operation to each example, loading the rows that `store` has and adding the others to it.

    Args:
        name: The experiment, which names its files.
        model: A recognizer, or a generator. Nothing is stored for one that has no `identity`.
        operations: By the name of their condition.
        examples: For an attack, each has its `target`.
        store: Only this process writes to it, a batch at a time. None stores nothing; an attack needs one.
        workers: A number of processes, a Dask scheduler's address, or None for a process a core.
        batch_size: Examples in a job. By default it suits the model's device.
        seed: With an example's checksum, it seeds the operation's random draws.
    """
    examples = list(examples)
    store = store if getattr(model, "identity", None) else None
    is_on_cpu = _get_device_type(model) == "cpu"
    descriptions, keys, rows, scoring_id = {}, {}, {}, get_scoring_id()
    batches: list[tuple[str, tuple[Example, ...]]] = []
    for condition, operation in operations.items():
        kind = operation.kind
        keys[condition] = [get_row_key(_describe_input(example, kind)) for example in examples]
        descriptions[condition] = (
            describe_operation(condition, operation, model, seed, scoring_id) if store else {"kind": kind}
        )
        rows[condition] = (
            store.find_rows(name, descriptions[condition], set(keys[condition])) if store else {}
        )
        missing = {
            key: e for key, e in zip(keys[condition], examples, strict=True) if key not in rows[condition]
        }
        size = batch_size or (
            GPU_BATCH_SIZE if not is_on_cpu else CPU_BATCH_SIZE if operation.reproducible else 1
        )
        batches += ((condition, batch) for batch in batched(missing.values(), size))
        if store:
            store.counts.update({(name, "loaded"): len(rows[condition]), (name, "measured"): len(missing)})

    load_audio, jobs = cache(lambda example: example.audio), []
    for condition, batch in batches:
        tasks = [
            make_task(example, operations[condition].kind, seed, load_audio(example)) for example in batch
        ]
        jobs.append((operations[condition].process_batch, model, tasks))
    if any(operation.kind == "time" for operation in operations.values()):
        workers = 1  # another job would slow the one that is timed
    start, has_forecast = time.perf_counter(), False
    for count, (index, outputs) in enumerate(run_jobs(call, jobs, name, resolve_workers(model, workers))):
        (condition, batch), directory = batches[index], store and store.directory / name
        new = [
            _complete_row(*pair, descriptions[condition], directory)
            for pair in zip(batch, outputs, strict=True)
        ]
        rows[condition].update((get_row_key(row), row) for row in new)
        if store:
            store.add_rows(name, descriptions[condition], new)
        has_forecast = has_forecast or _log_forecast(
            name, time.perf_counter() - start, (count + 1) / len(jobs)
        )
    if store and jobs:
        store.export(name)
    entries = [
        (condition, operation, descriptions[condition], example, rows[condition][key])
        for condition, operation in operations.items()
        for example, key in zip(examples, keys[condition], strict=True)
    ]
    return Results(model, entries)
