"""Fit a defense to a recognizer."""

from collections.abc import Iterable, Sequence
from typing import cast

from lib import files
from lib.attack_sets import attack_corpus
from lib.attacks.carlini_wagner import CarliniWagnerConfig
from lib.defenses import detection, inor
from lib.defenses.conditions import condition
from lib.defenses.consensus import CONSENSUS
from lib.examples import REFERENCE_CORPUS, Example, corrupt_examples, load_clean_examples, select_split
from lib.experiment import run_experiment
from lib.operations import make_defend_operations, make_transcribe_operations
from lib.parallel import Workers
from lib.recognizers import Pretrained, Recognizer
from lib.recognizers.base import get_identity
from lib.store import Store
from lib.targets import SETS
from lib.transforms import Transform, identity

DEVELOPMENT_CLIP_COUNT = 20


def _resolve_transform(given: Transform | str) -> Transform:
    return condition(given) if isinstance(given, str) else given


def _transcribe_all(
    asr: Recognizer, examples: Sequence[Example], transforms: Sequence[Transform], workers: Workers
) -> list[list[str]]:
    """Return for each example its plain transcript, and then the one after each transform."""
    named = {str(index): transform for index, transform in enumerate((identity, *transforms))}
    rows = run_experiment(
        "fit", asr, make_transcribe_operations(named, use_cache=True), examples, workers=workers
    ).table
    return rows["transcript"].to_numpy().reshape(len(named), -1).T.tolist() if examples else []


def fit_inor(
    asr: Recognizer,
    examples: Iterable[Example] | None = None,
    *,
    filters: Sequence[Transform | str] = inor.PUBLISHED,
    workers: Workers = None,
) -> inor.Inor:
    """Fit INOR's router to a recognizer.

    Args:
        asr: Any object with `transcribe`.
        examples: Of all four sets. By default the development clips, attacked anew for another recognizer.
        filters: A transform or a name for each of set1, set2 and set3.
        workers: As for `lib.evaluate`.

    Returns:
        A recoverer, for `lib.recover`, `lib.evaluate` and `lib.attack(through=...)`.

    Example:
        >>> lib.recover(asr, audio, lib.fit_inor(asr, filters=["q=7", "k=3", "n=2 db2"]))
    """
    if isinstance(filters, str) or len(filters) != 3:
        raise ValueError("give three filters: one each for set1, set2 and set3")
    transforms = tuple(map(_resolve_transform, filters))
    if examples is None:
        if not hasattr(asr, "compute_attack_losses"):
            raise TypeError("this recognizer has no gradients to attack it with: give examples that fool it")
        cache = files.get_cache_directory()
        store = Store(cache / REFERENCE_CORPUS, files.RESULTS / REFERENCE_CORPUS, legacy_directory=cache)
        counts, steps = {"dev": DEVELOPMENT_CLIP_COUNT}, CarliniWagnerConfig.steps
        examples = attack_corpus(cast(Pretrained, asr), REFERENCE_CORPUS, counts, steps, store, workers)
    examples = list(examples)
    if {example.set for example in examples} != set(SETS):
        raise ValueError(f"INOR is fitted on examples of all four sets: {', '.join(SETS)}")
    sets, speakers = [SETS.index(each.set) for each in examples], [each.speaker for each in examples]
    router = inor.fit_router(_transcribe_all(asr, examples, transforms, workers), sets, speakers)
    return inor.Inor(transforms, router, get_identity(asr))


def fit_detector(
    asr: Recognizer,
    transform: Transform | str,
    examples: Iterable[Example] | None = None,
    *,
    false_alarms: float = detection.FALSE_ALARMS,
    workers: Workers = None,
) -> detection.Detector:
    """Calibrate a detector's threshold on clean speech.

    Args:
        asr: Any object with `transcribe`.
        transform: A transform or a name, for the change-rate detector. "consensus" fits that detector
            instead, on the clips and on a corrupted copy of each.
        examples: Their clean clips are used. By default the development speakers' short clips, or their
            commands for the keyword spotter.
        false_alarms: The highest chance that a new clean clip exceeds the threshold.
        workers: As for `lib.evaluate`.

    Returns:
        A detector, for `lib.detect`, `lib.evaluate` and `lib.attack(through=...)`.

    Example:
        >>> lib.detect(asr, audio, lib.fit_detector(asr, "down-sampling", false_alarms=0.1))
    """
    if examples is None:
        corpus = "speech-commands" if hasattr(asr, "words") else REFERENCE_CORPUS
        examples = select_split(load_clean_examples(corpus), "dev")
    clean = [example for example in examples if example.set == "set0"]
    if transform == "consensus":
        operations = make_defend_operations({"consensus": CONSENSUS})
        rows = run_experiment("fit", asr, operations, clean + corrupt_examples(clean), workers=workers).table
        return detection.fit_consensus(list(rows.get("score", [])), false_alarms, get_identity(asr))
    compare = detection.get_comparison(transform if isinstance(transform, str) else "")
    scores = [
        compare(*pair) for pair in _transcribe_all(asr, clean, [_resolve_transform(transform)], workers)
    ]
    threshold = detection.calibrate_threshold(scores, false_alarms)
    return detection.ChangeDetector(_resolve_transform(transform), threshold, get_identity(asr), compare)
