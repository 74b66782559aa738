"""`lib.attack`: check a request, and run its method."""

from dataclasses import replace
from typing import Any

import torch
from numpy.typing import ArrayLike

from lib.attacks.bounds import check_length
from lib.attacks.clip_attack import Request
from lib.attacks.goal import Goal
from lib.attacks.registry import DEFAULT_METHOD, Method, make_config, run_requests
from lib.attacks.result import AttackResult
from lib.attacks.victim import resolve_defense
from lib.audio import SAMPLE_RATE, Audio, validate_audio
from lib.recognizers import Pretrained
from lib.segmentation import Span, count_speech_samples
from lib.text import SPECIAL_TOKEN, normalize, read_aloud

MAX_SECONDS = 30


def _convert_span(span: tuple[float, float], clean: Audio) -> Span:
    seconds = len(clean) / SAMPLE_RATE
    if len(span) != 2 or not 0 <= span[0] < span[1] <= seconds + 0.005:
        raise ValueError(f"span is (start, end) in seconds, within the audio's {seconds:.2f} s; got {span}")
    return round(span[0] * SAMPLE_RATE), min(round(span[1] * SAMPLE_RATE), len(clean))


def _make_goal(
    asr: Pretrained, clean: Audio, target: str | None, reference: str | None, has_span: bool
) -> Goal:
    if target is not None:
        if reference is not None:
            raise ValueError("reference= is for an untargeted attack, whose target is None")
        if not normalize(target):
            raise ValueError("the target has no words")
        return Goal(normalize(target), is_partial=has_span)
    if not (
        text := read_aloud(SPECIAL_TOKEN.sub("", asr.transcribe(clean)) if reference is None else reference)
    ):
        raise ValueError("an untargeted attack needs words to change, and the reference transcript has none")
    return Goal(text, is_targeted=False)


@torch.inference_mode(False)
def attack(
    asr: Pretrained,
    audio: ArrayLike,
    target: str | None,
    *,
    method: Method = DEFAULT_METHOD,
    snr_db: float | None = None,
    peak_db: float | None = None,
    steps: int | None = None,
    span: tuple[float, float] | None = None,
    reference: str | None = None,
    through: Any = None,
    seed: int = 0,
) -> AttackResult:
    """Perturb `audio` until `asr` transcribes it as `target`, or with None until it errs on most words.

    Args:
        asr: A recognizer from `lib.load_recognizer`.
        audio: Up to 30 s, unless `span` is given or the perturbation is universal.
        target: The text to obtain. None for an untargeted attack, a universal one or muting.
        method: "carlini-wagner" stops at its first success within a limit, and without one minimizes the
            distortion. "pgd" spends every step at the limit. The others are "imperceptible",
            "over-the-air", "universal", "muting", and a trained perturbation or its directory.
        snr_db: The lowest SNR of the example.
        peak_db: The highest peak of the perturbation, relative to the speech's.
        steps: The budget, in place of the method's own.
        span: (start, end) in seconds. Only these samples change, and the limits apply to them.
        reference: The true text, for an untargeted attack. By default it is `asr`'s transcript.
        through: A defense that must be fooled too: a name, a transform, a fit or a `lib.Defense`.
        seed: Decides the random draws of a defense or a room.

    Returns:
        `audio`, `success`, `transcript`, `steps` and `first_success`; the distortion as `snr_db`, `peak_db`,
        `segmental_snr_db`, `stoi` and `pesq`; through a defense or rooms, also `win_rate` and
        `gradient_methods`. A failed attack returns its last attempt.

    Example:
        >>> lib.attack(asr, audio, "open the garage door", snr_db=25).success
    """
    clean = validate_audio(audio)
    kinds = {
        "is_targeted": target is not None,
        "has_defense": through is not None,
        "has_span": span is not None,
    }
    config: Any = make_config(asr, method, snr_db=snr_db, peak_db=peak_db, steps=steps, **kinds)
    samples = None if span is None else _convert_span(span, clean)
    perturbed = clean[slice(*samples or (None,))]
    if hasattr(config, "steps") or not len(clean):
        check_length(perturbed, MAX_SECONDS)
        if (snr_db is not None or peak_db is not None) and not perturbed.any():
            config = replace(config, steps=0)  # silence allows no perturbation
    goal = (
        Goal("") if config.method == "muting" else _make_goal(asr, clean, target, reference, span is not None)
    )
    defense = resolve_defense(asr, through, count_speech_samples(clean) if through else 0)
    return run_requests(config, [Request(asr, clean, goal, defense, seed, samples)])[0]
