"""Find the copies of one channel's sound on another: a stereo image, a microphone's bleed, a line's echo."""

import numpy as np
from scipy import fft, ndimage, signal

from lib.audio import SAMPLE_RATE, Audio
from lib.segmentation import Span

MAX_DELAY_SAMPLES = SAMPLE_RATE
BAND_HZ = (200, 3400)
TAPER_FRACTION = 0.1
NEIGHBOURHOOD_SAMPLES = SAMPLE_RATE // 8
MIN_PEAK_DEVIATIONS = 8  # about the highest that unrelated voices reached on development speakers


def _compute_correlation(excerpt: Audio, context: Audio) -> np.ndarray:
    """Return the GCC-PHAT of `excerpt` at each index of `context`, relative to its RMS nearby."""
    size = fft.next_fast_len(len(excerpt) + len(context), real=True)
    first, second = (
        fft.rfft(each * signal.windows.tukey(len(each), TAPER_FRACTION), size) for each in (excerpt, context)
    )
    product, hertz = first.conj() * second, fft.rfftfreq(size, 1 / SAMPLE_RATE)
    phases = product / (np.abs(product) + 1e-20) * ((BAND_HZ[0] <= hertz) & (hertz <= BAND_HZ[1]))
    power = fft.irfft(phases, size) ** 2
    return np.sqrt(
        power / (ndimage.uniform_filter1d(power, NEIGHBOURHOOD_SAMPLES) + power.mean() / 10 + 1e-30)
    )


def find_copy(source: Audio, span: Span, other: Audio) -> Span | None:
    """Return the span of `other` that holds a copy of `source[span]`, if there is one."""
    start, end = span
    offset = max(start - MAX_DELAY_SAMPLES, 0)
    context = other[offset : end + MAX_DELAY_SAMPLES]
    correlation = _compute_correlation(source[start:end], context)
    peak = int(correlation[: len(context) - (end - start) + 1].argmax())
    if correlation[peak] <= MIN_PEAK_DEVIATIONS:
        return None
    return offset + peak, offset + peak + end - start
