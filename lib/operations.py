"""The operations of the defense and attack experiments: transcribe, defend, time, attack and measure."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from lib import metrics, psychoacoustics, quality
from lib.attacks.clip_attack import Request
from lib.attacks.goal import Goal
from lib.attacks.registry import AttackConfig, describe_config, run_requests
from lib.attacks.result import AttackResult
from lib.audio import SAMPLE_RATE, Audio, compute_checksum, to_pcm
from lib.defenses.conditions import get_conditions
from lib.defenses.defense import Defense
from lib.defenses.registry import get_named_defense
from lib.example_search import load_examples
from lib.examples import make_attack_example
from lib.experiment import Operation, Output, Task
from lib.probes import ATTACK_INDEX, probe_defense, probe_transform
from lib.recognizers import Recognizer, transcribe_with_cache
from lib.seeds import make_rng
from lib.text import normalize_transcript
from lib.transforms import Transform, apply_transform, list_parameters

QUALITY_MEASURES = {
    "segmental_snr_db": quality.compute_segmental_snr_db,
    "stoi": quality.compute_stoi,
    "pesq": quality.compute_pesq,
    "audible_db": psychoacoustics.compute_audible_db,
}
TIMED_CLIP_COUNT = 4  # of the bundled sentences, after one that warms the models up


def map_tasks(process: Callable[..., Output], model: Any, tasks: Sequence[Task]) -> list[Output]:
    """Make a `process_batch` of a function that takes one task."""
    return [process(model, task) for task in tasks]


def _transcribe_batch(transform: Transform, use_cache: bool, asr: Any, tasks: Sequence[Task]) -> list[Output]:
    audios = [apply_transform(transform, task.audio, task.seed) for task in tasks]
    if use_cache:
        transcripts = [transcribe_with_cache(asr, audio) for audio in audios]
    else:
        transcripts = (
            asr.transcribe_batch(audios)
            if hasattr(asr, "transcribe_batch")
            else list(map(asr.transcribe, audios))
        )
    return [{"transcript": normalize_transcript(transcript)} for transcript in transcripts]


def make_transcribe_operations(
    transforms: Iterable[str] | Mapping[str, Transform] = ("none",), use_cache: bool = False
) -> dict[str, Operation]:
    """Return operations that transcribe after each transform, given by its name or as a function.

    `use_cache` looks up the transformed samples in the transcript cache. It is for calls that have no store.
    """
    return {
        name: Operation(
            "transcribe",
            {"name": name, "parameters": list_parameters(transform)},
            partial(_transcribe_batch, transform, use_cache),
            probe=partial(probe_transform, transform),
        )
        for name, transform in (
            transforms if isinstance(transforms, Mapping) else get_conditions(transforms)
        ).items()
    }


def _describe_defense(name: str, defense: Defense) -> dict[str, Any]:
    return {"name": name, "parameters": [list(pair) for pair in defense.parameters]}


def _defend(defense: Defense, asr: Recognizer, task: Task) -> Output:
    transcript, score = defense.listen(asr, task.audio.copy(), make_rng(task.seed))
    output: Output = {} if transcript is None else {"transcript": normalize_transcript(transcript)}
    return output | ({} if math.isnan(score) else {"score": float(f"{score:.6g}")})


def make_defend_operations(defenses: Mapping[str, Defense]) -> dict[str, Operation]:
    """Return operations that give each defense's `transcript` and `score`, where it has them."""
    return {
        name: Operation(
            "defend",
            _describe_defense(name, defense),
            partial(map_tasks, partial(_defend, defense)),
            probe=cache(partial(probe_defense, defense)),
        )
        for name, defense in defenses.items()
    }


def _measure_real_time(asr: Recognizer, defense: Defense, audio: Audio) -> float:
    start = time.perf_counter()
    defense.listen(asr, audio, make_rng(0))
    return (time.perf_counter() - start) * SAMPLE_RATE / len(audio)


def _time_defense(name: str, defense: Defense, asr: Recognizer, task: Task) -> Output:
    """Return medians. Each clip is timed beside a plain transcription, since a machine's speed drifts."""
    clips = [example.audio for example in load_examples("bundled") if example.set == "set0"]
    _measure_real_time(asr, defense, task.audio)
    pair = defense, get_named_defense("none")
    ours, plain = np.array(
        [[_measure_real_time(asr, each, audio) for each in pair] for audio in clips[1 : 1 + TIMED_CLIP_COUNT]]
    ).T
    cost = 1.0 if name == "none" else np.median(ours / plain)
    return {"real_time": round(float(np.median(ours)), 3), "cost": round(float(cost), 2)}


def make_time_operations(
    defenses: Mapping[str, Defense], defend: Mapping[str, Operation]
) -> dict[str, Operation]:
    """Return operations that give each defense's `real_time` factor, and its `cost` in plain transcriptions.

    They share the config and probe of the `defend` operations. Their one example warms the models up.
    """
    return {
        name: replace(
            defend[name],
            kind="time",
            process_batch=partial(map_tasks, partial(_time_defense, name, defense)),
            reproducible=False,
        )
        for name, defense in defenses.items()
    }


def measure_attack(task: Task, attacked: Audio) -> Output:
    """Return what is measured of an attack from the real speech, and stored for readers who lack it."""
    pair = metrics.align_audio(task.clean, attacked, task.span)
    output = {"output_checksum": compute_checksum(attacked), "samples": len(task.clean)}
    output |= {"snr_db": metrics.compute_snr_db(*pair), "peak_db": metrics.compute_peak_db(*pair)}
    if task.target and not task.span:
        counts = metrics.count_errors(task.text, task.target)
        output |= {
            f"{unit}_distance": counts[f"{unit}_errors"] / counts[f"{unit}s"] for unit in ("word", "char")
        }
    return output


def make_goal(task: Task, method: str) -> Goal:
    """Return the goal of a stored attack. An untargeted one has the true text as its reference."""
    if task.target or method == "muting":
        return Goal(task.target, is_partial=task.span is not None)
    return Goal(task.text, is_targeted=False)


def _describe_result(task: Task, result: AttackResult) -> Output:
    outcome = {name: getattr(result, name) for name in ("success", "first_success", "steps", "win_rate")}
    clean, attacked = metrics.align_audio(task.clean, result.audio)
    return outcome | measure_attack(task, attacked) | {"perturbation": to_pcm(attacked) - to_pcm(clean)}


def _attack_batch(
    config: AttackConfig, defense: Defense | None, asr: Any, tasks: Sequence[Task]
) -> list[Output]:
    requests = [
        Request(asr, task.clean, make_goal(task, config.method), defense, task.seed[0], task.span, task.audio)
        for task in tasks
    ]
    return list(map(_describe_result, tasks, run_requests(config, requests)))


def _measure_quality(_asr: Any, task: Task) -> Output:
    pair = metrics.align_audio(task.clean, task.audio, task.span)
    values = {name: measure(*pair) for name, measure in QUALITY_MEASURES.items()}
    return {name: round(value, 4) for name, value in values.items() if not math.isnan(value)}


def _probe_quality(asr: Any) -> dict[str, Any]:
    example = load_examples("bundled")[ATTACK_INDEX]
    values = _measure_quality(asr, Task(example.audio, (0, ""), example.clean))
    return {"values": list(values.values()), "tolerance": 0.01}


QUALITY_OPERATION = Operation(
    "measure", {"version": 1}, partial(map_tasks, _measure_quality), probe=_probe_quality
)


def make_attack_operation(
    config: AttackConfig, defense_name: str = "", defense: Defense | None = None
) -> Operation:
    """Return an operation that attacks each example towards its `target`.

    An adaptive attack starts from the example's audio, and is loaded only while `defense` is unchanged.
    """
    stored_config, probe = describe_config(config), None
    if defense:
        stored_config["defense"] = _describe_defense(defense_name, defense) | {
            "threshold": str(float(defense.threshold))
        }
        probe = partial(probe_defense, defense)
    process_batch = partial(_attack_batch, config, defense)
    return Operation(
        "attack", stored_config, process_batch, False, probe, lambda _model, *row: make_attack_example(*row)
    )
