"""Recover the true transcript."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from lib.audio import validate_audio
from lib.defenses import consensus
from lib.defenses.conditions import condition
from lib.defenses.fitted import FitSource, load_fit
from lib.defenses.inor import Inor, Router
from lib.defenses.views import resolve_rng
from lib.recognizers import Recognizer
from lib.seeds import call_with

METHODS = ("consensus", "inor", "inor-published")


def load_inor(method: str, source: FitSource | None = None) -> Inor:
    stored = load_fit("routers", source)
    fit = stored["methods"][method]
    return Inor(tuple(map(condition, fit["filters"])), Router(**fit["router"]), stored["recognizer"])


def recover(
    asr: Recognizer,
    audio: ArrayLike,
    method: str | Callable[..., str] = "consensus",
    *,
    seed: int | None = None,
    rng: np.random.Generator | None = None,
) -> str:
    """Return the transcript of audio that may have been attacked, as `asr` would write it.

    Args:
        asr: Any object with `transcribe`. INOR takes only the one that it was fitted to.
        audio: Of any length.
        method: "consensus", "inor", "inor-published", or what `lib.fit_inor` returns.
        seed: With the samples, it seeds the random draws. Without it, the consensus draws afresh.
        rng: A generator, in place of `seed`.

    Example:
        >>> lib.recover(asr, lib.load_examples("bundled")[3].audio)
    """
    if not callable(method) and method not in METHODS:
        raise ValueError(
            f"unknown method {method!r}: give {', '.join(METHODS)}, or what lib.fit_inor returns"
        )
    if method == "consensus":
        return (
            consensus.run_consensus(asr, validate_audio(audio), resolve_rng(audio, seed, rng)).transcript
            or ""
        )
    given_rng = None if seed is None and rng is None else resolve_rng(audio, seed, rng)
    return call_with(given_rng, method if callable(method) else load_inor(method), asr, audio)
