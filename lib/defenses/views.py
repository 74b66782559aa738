"""A recognizer's transcript of audio as it is, and after each of some transforms."""

from collections.abc import Iterable
from copy import deepcopy

import numpy as np
from numpy.typing import ArrayLike

from lib.audio import compute_checksum, quantize_to_pcm16, validate_audio
from lib.recognizers import Recognizer
from lib.seeds import call_with, make_rng
from lib.segmentation import remove_digital_silence
from lib.transforms import Transform, identity


def transcribe_transformed(
    asr: Recognizer, audio: ArrayLike, transforms: Iterable[Transform], rng: np.random.Generator | None = None
) -> list[str]:
    """Each random transform starts from the state of `rng`, which by default is seeded as in a study."""
    saved = quantize_to_pcm16(audio)
    state = resolve_rng(saved, 0, None) if rng is None else rng
    outputs = [
        quantize_to_pcm16(call_with(deepcopy(state), each, saved.copy())) for each in (identity, *transforms)
    ]
    state.random(len(saved))  # the next call gets other draws
    return [asr.transcribe(output) for output in outputs]


def resolve_rng(audio: ArrayLike, seed: int | None, rng: np.random.Generator | None) -> np.random.Generator:
    """Seeded as in a study, or else `rng`. With neither, they are fresh: an attacker cannot rehearse them."""
    if seed is None:
        return np.random.default_rng(rng)
    if rng is not None:
        raise ValueError(f"give seed or rng, not both; got seed={seed}")
    return make_rng((seed, compute_checksum(remove_digital_silence(validate_audio(audio)))))
