"""Score a defense on examples, set by set, with 95% intervals."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from lib.attacks.result import AttackResult
from lib.audio import compute_checksum
from lib.corpora import Clip, load_corpus
from lib.corpora.clip import ComputedClip
from lib.examples import Example
from lib.experiment import COUNT_COLUMNS, Operation, Output, Task, run_experiment
from lib.operations import make_transcribe_operations, map_tasks
from lib.parallel import Workers
from lib.recognizers import Recognizer
from lib.seeds import call_with, make_rng
from lib.statistics import Estimate, bootstrap, compute_auc, compute_error_rate, estimate_proportion
from lib.targets import UNTARGETED
from lib.text import normalize_transcript, read_aloud
from lib.transforms import Transform, identity

type Recoverer = Callable[..., str]  # (asr, audio) -> text
type Detector = Callable[..., Any]  # (asr, audio) -> a score, or what converts to one
type Input = Example | AttackResult | Clip
type Inputs = Iterable[Input] | Input | str | Path

KEY_COLUMNS = ("clip", "speaker", "split", "set", "checksum")


def _make_columns(name: str, estimate: Estimate) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))


def summarize_errors(rows: pd.DataFrame) -> pd.DataFrame:
    """Per set: pooled word and character error rates, and how often the transcript is the target."""
    summary = {}
    for name, part in rows.groupby("set"):
        has_target = not str(name).startswith(("set0", UNTARGETED))
        summary[name] = (
            {"clips": len(part)}
            | _make_columns("wer", bootstrap(compute_error_rate, part["word_errors"], part["words"]))
            | _make_columns("cer", bootstrap(compute_error_rate, part["char_errors"], part["chars"]))
            | (_make_columns("target_rate", estimate_proportion(part["is_target"])) if has_target else {})
        )
    return pd.DataFrame.from_dict(summary, orient="index").rename_axis("set")


def summarize_scores(rows: pd.DataFrame) -> pd.DataFrame:
    """Per attacked set, and for all of them: the area under the ROC curve against the clean clips."""
    rows = rows.assign(repeat=rows.groupby(["clip", "set"]).cumcount())
    scores = rows.pivot(index="clip", columns=["set", "repeat"], values="score")
    attacked = sorted(set(rows["set"]) - {"set0"})
    summary = {
        name: {"clips": int(scores[sets].count().sum())}
        | _make_columns("auc", bootstrap(compute_auc, scores["set0"], scores[sets]))
        for name, sets in ({name: [name] for name in attacked} | {"all": attacked}).items()
    }
    return pd.DataFrame.from_dict(summary, orient="index").rename_axis("set")


def _call_recoverer(recoverer: Recoverer, asr: Recognizer, task: Task) -> Output:
    return {
        "transcript": normalize_transcript(call_with(make_rng(task.seed), recoverer, asr, task.audio.copy()))
    }


def _call_detector(detector: Detector, asr: Recognizer, task: Task) -> Output:
    return {"score": float(call_with(make_rng(task.seed), detector, asr, task.audio.copy()))}


def _convert_clip(clip: Clip, checksum: str) -> Example:
    return Example("", clip.id, clip.speaker, "test", "set0", checksum, source=clip)


def _convert_result(asr: Recognizer, result: AttackResult) -> list[Example]:
    """Return the clean clip and the attack. The true text is the reference, or else `asr`'s transcript."""
    checksum, goal = compute_checksum(result.clean), result.goal
    text = read_aloud(asr.transcribe(result.clean)) if goal.is_targeted else goal.text
    clean = _convert_clip(ComputedClip(checksum, "", text, Path(), compute_audio=result.clean.copy), checksum)
    target = goal.text if goal.is_targeted else ""
    fields: dict[str, Any] = {
        "set": "targeted" if target else UNTARGETED,
        "checksum": compute_checksum(result.audio),
    }
    fields |= {"details": {"clean_checksum": checksum}, "transform": lambda _clean: result.audio}
    return [clean, replace(clean, target=target, success=result.success, span=result.span, **fields)]


def _convert_inputs(asr: Recognizer, inputs: Inputs) -> list[Example]:
    """Return examples. Where a set has attacks of several kinds, its name gets each one's label."""
    if isinstance(inputs, str | Path):
        inputs = load_corpus(inputs)
    examples: list[Example] = []
    for item in inputs if isinstance(inputs, Iterable) else [inputs]:
        if isinstance(item, AttackResult):
            examples += (each for each in _convert_result(asr, item) if each not in examples)
        elif isinstance(item, Clip | Example):
            examples.append(
                item if isinstance(item, Example) else _convert_clip(item, compute_checksum(item.audio))
            )
        else:
            raise TypeError(
                f"examples holds a {type(item).__name__}: give examples, attack results or a corpus"
            )
    label_counts = Counter(name for name, _ in {(each.set, each.label) for each in examples})
    return [
        replace(each, set=f"{each.set}, {each.label}") if label_counts[each.set] > 1 else each
        for each in examples
    ]


def evaluate(
    asr: Recognizer,
    examples: Inputs,
    *,
    transform: Transform | None = None,
    recoverer: Recoverer | None = None,
    detector: Detector | None = None,
    per_clip: bool = False,
    seed: int = 0,
    workers: Workers = None,
) -> pd.DataFrame:
    """Score one defense, or with none the bare recognizer.

    Args:
        asr: Any object with `transcribe`.
        examples: From `lib.load_examples` or `lib.make_examples`; results of `lib.attack`; or a corpus, as
            `lib.load_corpus` takes or returns it, for its clean error rates.
        transform: `audio -> audio`.
        recoverer: `(asr, audio) -> text`.
        detector: `(asr, audio) -> score`, higher for an attack.
        per_clip: Return the rows behind the summary.
        seed: With an example's samples, it seeds the generator of a function that takes `rng`.
        workers: A number of processes, a Dask scheduler's address, or None for a process a core.

    Returns:
        A row per set: `wer`, `cer` and `target_rate`, or a detector's `auc`, each with `_low` and `_high`.

    Example:
        >>> lib.evaluate(asr, lib.load_examples("bundled"), transform=lambda audio: audio[81:])
    """
    examples = _convert_inputs(asr, examples)
    if sum(function is not None for function in (transform, recoverer, detector)) > 1:
        raise ValueError("give only one of transform, recoverer and detector")
    if not examples:
        raise ValueError("there are no examples to evaluate")
    if detector and {example.set == "set0" for example in examples} != {True, False}:
        raise ValueError("a detector is scored on clean (set0) and attacked examples together")
    if recoverer or detector:
        process = partial(_call_detector, detector) if detector else partial(_call_recoverer, recoverer)  # type: ignore[arg-type]
        operations = {"own": Operation("defend", {}, partial(map_tasks, process))}
    else:
        operations = make_transcribe_operations({"own": transform or identity}, use_cache=True)
    rows = run_experiment("evaluate", asr, operations, examples, workers=workers, seed=seed).table
    rows = rows[[*KEY_COLUMNS, *(["score"] if detector else ["transcript", "is_target", *COUNT_COLUMNS])]]
    if detector and (undefined := rows[rows["score"].isna()]).size:
        raise ValueError(
            f"the detector gave NaN for {len(undefined)} clips, first {undefined['clip'].iloc[0]}"
        )
    return rows if per_clip else summarize_scores(rows) if detector else summarize_errors(rows)
