"""Check stored experiments against the real audio. Nothing here reads a cache."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from lib import files, redaction_operations
from lib.attacks.goal import Goal
from lib.audio import compute_checksum
from lib.corpora.public import COMMON_VOICE
from lib.corruptions import CORRUPTIONS
from lib.defenses.registry import get_named_defense
from lib.examples import Example, corrupt_example, make_attack_example, make_clean_example
from lib.experiment import COUNT_COLUMNS, Operation, describe_operation, make_task, run_experiment
from lib.metrics import count_transcript_errors
from lib.operations import (
    QUALITY_MEASURES,
    QUALITY_OPERATION,
    make_defend_operations,
    make_goal,
    make_transcribe_operations,
    measure_attack,
)
from lib.parallel import Workers
from lib.privacy.generator import DEFAULT_DIRECTORY, load_generator
from lib.recognizers import load_recognizer
from lib.recognizers.whisper import TIMESTAMPS_SUFFIX, enable_timestamps
from lib.rooms import AACHEN
from lib.seeds import make_rng
from lib.storage import ChecksumError, read_metadata
from lib.store import has_valid_file, list_experiments, matches_probe, read_experiment
from lib.tables import Description, Row, Table

SAMPLE_COUNT = 40
# For each kind: the fraction of `sample_count` that is measured again, and the fraction of those that may
# differ, since a near tie can fall the other way on another processor.
SAMPLING = {"transcribe": (1, 0.05), "defend": (0.5, 0.1), "redact": (0.2, 0.15), "measure": (0.5, 0)}
SCORE_TOLERANCE = 0.15  # relative; the consensus uses bfloat16 on some processors only
SNR_TOLERANCE_DB = 0.05
QUALITY_TOLERANCE = 0.01

type Entry = tuple[Description, Row, Example]


def check_files(*directories: Path) -> list[str]:
    """Return an error for each metadata file, or file that it describes, whose checksum is wrong."""
    errors = []
    for path in sorted(path for directory in directories for path in directory.rglob("*.json")):
        try:
            read_metadata(path)
        except ChecksumError as error:
            errors.append(str(error))
    return errors


@cache
def _load_model(identity: str) -> Any:
    """Return the hub model, the bundled spotter or the bundled generator that has `identity`."""
    name, separator, revision = identity.removesuffix(TIMESTAMPS_SUFFIX).partition("@")
    if not separator:
        candidates: list[Any] = [load_generator(path) for path in sorted(DEFAULT_DIRECTORY.iterdir())]
    else:
        model = load_recognizer(name, revision=revision if "/" in name else None)
        candidates = [enable_timestamps(model) if identity.endswith(TIMESTAMPS_SUFFIX) else model]
    for candidate in candidates:
        if candidate.identity == identity:
            return candidate
    raise ValueError(f"the model {identity} is neither bundled nor on the hub")


def _make_operation(description: Description) -> Operation:
    name, kind = description["name"], description["kind"]
    if kind == "transcribe":
        return make_transcribe_operations([name])[name]
    if kind == "measure":
        return QUALITY_OPERATION
    if kind == "defend":
        return make_defend_operations({name: get_named_defense(name)})[name]
    if description["config"]["method"] == "generator":
        return redaction_operations.GENERATOR_OPERATION
    return redaction_operations.make_masking_operations([name])[name]


def is_available(corpus: str) -> bool:
    """Return whether `corpus` downloads or is present."""
    return corpus not in COMMON_VOICE or (files.get_data_directory() / COMMON_VOICE[corpus]).is_file()


def _can_rebuild(row: Row, corpus: str) -> bool:
    needs_rooms = row.get("corruption", "noisy") not in CORRUPTIONS
    return is_available(row.get("corpus", corpus)) and (
        not needs_rooms or (files.get_data_directory() / AACHEN).is_dir()
    )


class _Verifier:
    """Checks the experiments in one corpus's directory. `models` are those that have no name to load."""

    def __init__(self, directory: Path, models: Sequence[Any], workers: Workers) -> None:
        self.corpus, self.workers = directory.name, workers
        self.models = {model.identity: model for model in models}
        self.outputs: dict[str, tuple[Description, Row]] = {}  # by the checksum of the audio that they made
        for table in map(read_experiment, list_experiments(directory)):
            for operation_id, description in table.operations.items():
                rows = table.rows[operation_id].values()
                self.outputs |= {
                    r["output_checksum"]: (description, r) for r in rows if "output_checksum" in r
                }

    def get_model(self, description: Description) -> Any:
        return self.models.get(description["model"]) or _load_model(description["model"])

    def make_clean_example(self, row: Row) -> Example:
        return replace(make_clean_example(row, row.get("corpus", self.corpus)), set=row.get("set", ""))

    def make_output_example(self, description: Description, row: Row) -> Example:
        if description["kind"] == "attack":
            return make_attack_example(self.make_clean_example(row), description, row)
        make_example = _make_operation(description).make_example
        assert make_example is not None
        return make_example(self.get_model(description), self.make_clean_example(row), description, row)

    def make_input_example(self, description: Description, row: Row) -> Example:
        """Return the example that a row is about: an earlier operation's output, or else a clean clip."""
        source = self.outputs.get(row["checksum"]) if description["kind"] != "redact" else None
        example = self.make_output_example(*source) if source else self.make_clean_example(row)
        return corrupt_example(example, row["corruption"]) if "corruption" in row else example

    def check_attacks(self, name: str, entries: Sequence[Entry]) -> Iterator[str]:
        """Rebuild every attack. One through no defense or room must still succeed or fail as stored."""
        undefended: dict[str, list[tuple[Example, Goal]]] = {}
        for description, row, _ in entries:
            attack = self.make_output_example(description, row)
            label = f"{name}: {attack.clip} {attack.set}"
            try:
                task = make_task(attack, "attack", 0, attack.audio)
            except ValueError as error:
                yield f"{label}: {error}"
                continue
            if not has_valid_file(row):
                yield f"{name}: {attack.path} is not the file that was stored"
            for key, value in measure_attack(task, task.audio).items():
                if not (
                    math.isclose(value, row[key], abs_tol=1e-6)
                    if isinstance(value, float)
                    else value == row[key]
                ):
                    yield f"{label}: {key} is {value}, stored as {row[key]}"
            if row.get("win_rate") is None and not attack.defense:
                undefended.setdefault(attack.model, []).append((attack, make_goal(task, attack.attack)))
        for identity, pairs in undefended.items():
            model, operations = self.get_model({"model": identity}), make_transcribe_operations()
            rows = run_experiment(
                name, model, operations, (pair[0] for pair in pairs), workers=self.workers
            ).table
            for (attack, goal), transcript in zip(pairs, rows["transcript"], strict=True):
                if (success := goal.is_met(transcript)) != attack.success:
                    yield f"{name}: {attack.clip} {attack.set}: success is {success}: {transcript!r}"

    def check_stored_values(self, name: str, entries: Sequence[Entry]) -> Iterator[str]:
        """Check what follows from each row without a model: its error counts, or the audio of its spans."""
        for description, row, example in entries:
            label = f"{name}: {description['name']}, {example.clip} {example.set}"
            if "transcript" in row:
                if count_transcript_errors(example.texts, row["transcript"]) != {
                    k: row[k] for k in COUNT_COLUMNS
                }:
                    yield f"{label}: the error counts do not follow from the transcript"
            elif (
                row.get("spans")
                and compute_checksum(self.make_output_example(description, row).audio)
                != row["output_checksum"]
            ):
                yield f"{label}: the spans give other audio"

    def check_probes(self, name: str, table: Table) -> Iterator[str]:
        for stored in table.operations.values():
            current = describe_operation(
                stored["name"], _make_operation(stored), self.get_model(stored), stored["seed"]
            )
            if current["config"] != stored["config"] or not matches_probe(
                current.get("probe"), stored.get("probe")
            ):
                yield f"{name}: the operation {stored['name']!r} is not the one that was stored"

    def check_sample(self, name: str, entries: Sequence[Entry], sample_count: int) -> Iterator[str]:
        """Measure a seeded sample of the rows again."""
        fraction, max_differing = SAMPLING[entries[0][0]["kind"]]
        indices = make_rng("verify", name).permutation(len(entries))[: math.ceil(fraction * sample_count)]
        samples: dict[int, list[Entry]] = {}
        for index in sorted(indices):
            samples.setdefault(id(entries[index][0]), []).append(entries[index])
        differing = []
        for sample in samples.values():
            descriptions, rows, examples = zip(*sample, strict=True)
            condition, seed, model = (
                descriptions[0]["name"],
                descriptions[0]["seed"],
                self.get_model(descriptions[0]),
            )
            operations = {condition: _make_operation(descriptions[0])}
            results = run_experiment(
                name, model, operations, examples, workers=self.workers, batch_size=1, seed=seed
            )
            for row, (*_, example, measured) in zip(rows, results.entries, strict=True):
                differing += (
                    [] if _is_close(row, measured) else [f"{condition}, {example.clip} {example.set}"]
                )
        if len(differing) > max_differing * len(indices):
            yield f"{name}: {len(differing)} of {len(indices)} rows now differ: {'; '.join(differing)}"

    def verify(self, path: Path, sample_count: int) -> list[str]:
        table, name = read_experiment(path), f"{self.corpus}/{path.stem}"
        entries = [
            (description, row, self.make_input_example(description, row))
            for operation_id, description in table.operations.items()
            for row in table.rows[operation_id].values()
            if description["kind"] != "time" and _can_rebuild(row, self.corpus)
        ]
        if not entries:
            return []
        if entries[0][0]["kind"] == "attack":
            return list(self.check_attacks(name, entries))
        try:
            checks = self.check_probes(name, table), self.check_stored_values(name, entries)
            return [
                error
                for check in (*checks, self.check_sample(name, entries, sample_count))
                for error in check
            ]
        except ValueError as error:
            return [f"{name}: {error}"]


def _is_close(stored: Mapping[str, Any], measured: Mapping[str, Any]) -> bool:
    if "spans" in stored:
        spans = np.array(stored["spans"]), np.array(measured["spans"])
        if spans[0].size or spans[1].size:
            tolerance = redaction_operations.SPAN_TOLERANCE_SAMPLES
            return spans[0].shape == spans[1].shape and np.allclose(*spans, rtol=0, atol=tolerance)
        return abs((stored["snr_db"] or 0) - (measured["snr_db"] or 0)) <= SNR_TOLERANCE_DB
    if any(abs(stored.get(name, 0) - measured.get(name, 0)) > QUALITY_TOLERANCE for name in QUALITY_MEASURES):
        return False
    scores = stored.get("score", 0), measured.get("score", 0)
    is_same_text = stored.get("transcript") == measured.get("transcript")
    return is_same_text and math.isclose(*scores, rel_tol=SCORE_TOLERANCE, abs_tol=1e-6)


def verify_experiment(
    path: Path, *, sample_count: int = SAMPLE_COUNT, models: Sequence[Any] = (), workers: Workers = None
) -> list[str]:
    """Return every way in which a stored experiment disagrees with what this code measures now.

    Args:
        path: The experiment's CSV, in its corpus's directory. Rows that need missing data are skipped.
        sample_count: Transcripts to measure again. Slower operations get a fraction of this.
        models: Those of the experiment's models that are neither bundled nor on the hub.
        workers: For the attacks, all of which are transcribed.
    """
    return _Verifier(path.parent, models, workers).verify(path, sample_count)
