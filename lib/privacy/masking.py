"""Replace spans of a waveform with a tone or with silence."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from lib.audio import SAMPLE_RATE, Audio
from lib.segmentation import Span, count_samples

type Mask = Literal["tone", "silence"]

TONE_HZ = 1000
TONE_LEVEL = 0.5  # relative to the RMS of the audio that is kept
MAX_TONE_AMPLITUDE = 0.5
GUARD_FRACTION = 0.12  # of a span is silent at each end, since a tone that touches a word garbles it
MAX_GUARD_SECONDS = 0.3
FADE_SECONDS = 0.005


def mask_with_silence(audio: Audio, spans: Sequence[Span]) -> Audio:
    masked = audio.copy()
    for start, end in spans:
        masked[start:end] = 0
    return masked


def compute_tone_amplitude(audio: Audio, spans: Sequence[Span]) -> float:
    """Return an amplitude that depends only on the samples outside the disjoint `spans`."""
    kept = mask_with_silence(audio, spans)
    power = np.einsum("i,i", kept, kept, dtype=np.float64) / max(len(audio) - count_samples(spans), 1)
    return min(TONE_LEVEL * float(np.sqrt(2 * power)), MAX_TONE_AMPLITUDE)


def write_tone(samples: np.ndarray, span: Span, amplitude: float, sample_rate: int = SAMPLE_RATE) -> None:
    """Overwrite `span` of float or integer `samples` with a tone. The span may reach past either end."""
    start, end = span
    if (first := max(start, 0)) >= (last := min(end, len(samples))):
        return
    indices, length = np.arange(first - start, last - start), end - start
    guard = min(int(GUARD_FRACTION * length), round(MAX_GUARD_SECONDS * sample_rate))
    fade = (np.minimum(indices, length - 1 - indices) - guard) / round(FADE_SECONDS * sample_rate)
    tone = amplitude * fade.clip(0, 1) * np.sin(2 * np.pi * TONE_HZ / sample_rate * (indices - guard))
    if samples.dtype.kind != "f":
        full_scale = 2.0 ** (8 * samples.itemsize - 1)
        tone = np.rint((tone + (samples.dtype.kind == "u")) * full_scale)
    samples[first:last] = tone


def mask_with_tone(audio: Audio, spans: Sequence[Span]) -> Audio:
    """Return `audio` with a tone in each span. No output sample depends on the samples replaced."""
    masked, amplitude = audio.copy(), compute_tone_amplitude(audio, spans)
    for span in spans:
        write_tone(masked, span, amplitude)
    return masked
