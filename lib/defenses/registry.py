"""The defenses that the leaderboard ranks, and those that an attack can name."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from lib.audio import Audio
from lib.defenses import detection, recovery
from lib.defenses.conditions import condition
from lib.defenses.consensus import CONSENSUS
from lib.defenses.defense import Defense, DefenseOutput, has_recognizer_parameter, wrap_user_function
from lib.defenses.detection import compute_change_rate, get_comparison, make_change_defense
from lib.defenses.fitted import FitSource
from lib.recognizers import Recognizer, load_recognizer
from lib.recognizers.base import check_identity
from lib.recognizers.whisper import enable_timestamps
from lib.text import tokenize_words

SECOND_RECOGNIZER = "whisper-tiny"
_load = cache(load_recognizer)


def _transcribe_undefended(asr: Recognizer, audio: Audio, _rng: np.random.Generator) -> DefenseOutput:
    return DefenseOutput(asr.transcribe(audio))


def _score_entropy(asr: Any, audio: Audio, _rng: np.random.Generator) -> DefenseOutput:
    """After DistriBlock (Pizarro et al., 2024): the mean entropy of a CTC model's frames, in nats.

    Of four statistics of the output, it had the highest AUC on the development speakers.
    """
    log_probs = asr.logits(audio).log_softmax(-1)
    return DefenseOutput(score=-(log_probs.exp() * log_probs).sum().item() / max(len(log_probs), 1))


def _compare_with_second_model(
    name: str, asr: Recognizer, audio: Audio, _rng: np.random.Generator
) -> DefenseOutput:
    """Another architecture's transcript, with numerals as words, and its distance from `asr`'s."""
    second = " ".join(tokenize_words(enable_timestamps(_load(name)).transcribe(audio)))
    return DefenseOutput(second, compute_change_rate(asr.transcribe(audio), second))


def get_named_defense(name: str, source: FitSource | None = None) -> Defense:
    """Return a leaderboard defense, or a named transform as one. Only INOR has a threshold."""
    if name == "INOR":
        return recovery.load_inor("inor", source).defense
    others = {
        "none": Defense(_transcribe_undefended),
        "CTC entropy": Defense(_score_entropy),
        "second recognizer": Defense(partial(_compare_with_second_model, SECOND_RECOGNIZER)),
        "consensus": CONSENSUS,
    }
    return others.get(name) or make_change_defense(condition(name), get_comparison(name))


def wrap_user_defense(function: Defense | Callable[..., Any]) -> Defense:
    """A user's transform, or their function of `(asr, audio)`."""
    if isinstance(function, Defense):
        return function
    return (
        wrap_user_function(function) if has_recognizer_parameter(function) else make_change_defense(function)
    )


def get_fitted_defense(
    asr: Recognizer, fit: Any, samples: int = 0, source: FitSource | None = None
) -> Defense:
    """A method of `lib.recover` or `lib.detect`, or what `lib.fit_*` returns, for `samples` of speech."""
    if isinstance(fit, str):
        if fit not in (names := dict.fromkeys([*detection.METHODS, *recovery.METHODS])):
            raise ValueError(f"unknown defense {fit!r}: give {', '.join(names)}, or a transform")
        fit = (detection.load_detector if fit in detection.METHODS else recovery.load_inor)(fit, source)
    check_identity(fit.fitted_to, asr, "lib.fit_detector or lib.fit_inor")
    return (fit.scale_threshold(samples) if isinstance(fit, detection.ConsensusDetector) else fit).defense
