"""One shape for every defense, so that any of them can be ranked and attacked."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lib.audio import Audio
from lib.recognizers import Recognizer
from lib.seeds import call_with
from lib.transforms import identity


class DefenseOutput(NamedTuple):
    transcript: str | None = None  # the recovered text, if the defense recovers
    score: float = math.nan  # higher for an attack, if it detects


type Preprocessor = Callable[..., Any]  # a transform of arrays or of tensors
type DefenseFunction = Callable[[Any, Audio, np.random.Generator], DefenseOutput]


@dataclass(frozen=True)
class Defense:
    """A defense, as `lib.attack(..., through=...)` and the leaderboard take it.

    Args:
        listen: `(asr, audio, rng) -> (transcript, score)`. A detector gives None as the transcript.
        paths: Each transform through which `listen` calls the recognizer. An attack differentiates them.
        threshold: A higher score is an alarm.
        parameters: The names and values that key its stored results.

    Example:
        >>> lib.Defense(lambda asr, audio, rng: (asr.transcribe(audio[81:]), 0), (lambda audio: audio[81:],))
    """

    listen: DefenseFunction
    paths: tuple[Preprocessor, ...] = (identity,)
    threshold: float = math.inf
    parameters: tuple[tuple[str, Any], ...] = ()


def _call_user_function(
    function: Callable[..., Any], asr: Recognizer, audio: Audio, rng: np.random.Generator
) -> DefenseOutput:
    answer = call_with(rng, function, asr, audio.copy())
    if isinstance(answer, str):
        return DefenseOutput(answer)
    verdict = DefenseOutput(*answer) if isinstance(answer, tuple) else DefenseOutput(score=float(answer))
    if math.isnan(verdict.score):
        raise ValueError("a detector gave NaN for its score")
    return verdict


def wrap_user_function(function: Callable[..., Any]) -> Defense:
    """From `(asr, audio) ->` a text, a score, or the pair of them."""
    return Defense(partial(_call_user_function, function))


def has_recognizer_parameter(function: Callable[..., Any]) -> bool:
    """Whether a user's function is `(asr, audio) -> ...`, and not a transform."""
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except ValueError:  # a compiled function with no signature
        return False
    needed = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    return sum(parameter.name != "rng" for parameter in needed) == 2
