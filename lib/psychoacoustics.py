"""The frequency-masking threshold of speech, by the tonal part of MPEG-1's model 1 as Qin et al. use it."""

import numpy as np
from numpy.typing import NDArray
from scipy import signal

from lib.audio import SAMPLE_RATE, Audio

FRAME_SAMPLES = 2048
LOUDEST_BIN_DB = 96  # the sound pressure level that the clip's strongest bin is taken to have
MASKER_DISTANCE_BARK = 0.5  # of two maskers this close, only the stronger counts

HERTZ = np.fft.rfftfreq(FRAME_SAMPLES, 1 / SAMPLE_RATE).clip(20)
BARKS = 13 * np.arctan(0.00076 * HERTZ) + 3.5 * np.arctan((HERTZ / 7500) ** 2)
QUIET_DB = (
    3.64 * (HERTZ / 1e3) ** -0.8 - 6.5 * np.exp(-0.6 * (HERTZ / 1e3 - 3.3) ** 2) + 1e-3 * (HERTZ / 1e3) ** 4
)


def compute_power(audio: Audio) -> NDArray[np.float64]:
    """Return bins x frames, with centred Hann windows a quarter of a frame apart."""
    padded = np.pad(audio.astype(float), FRAME_SAMPLES // 2)
    frames = np.lib.stride_tricks.sliding_window_view(padded, FRAME_SAMPLES)[:: FRAME_SAMPLES // 4]
    return np.abs(np.fft.rfft(frames * signal.get_window("hann", FRAME_SAMPLES))).T ** 2


def _compute_frame_threshold(power: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the threshold of one frame. Both are powers whose decibels are sound pressure levels."""
    (bins,) = signal.argrelmax(power)
    levels = 10 * np.log10(power[bins - 1] + power[bins] + power[bins + 1])
    bins, levels = bins[levels > QUIET_DB[bins]], levels[levels > QUIET_DB[bins]]
    is_near = np.abs(BARKS[bins, None] - BARKS[bins]) < MASKER_DISTANCE_BARK
    is_masker = ~(is_near & (levels > levels[:, None])).any(1)
    barks, levels = BARKS[bins[is_masker], None], levels[is_masker, None]
    distances = BARKS - barks
    spread = distances * np.where(distances < 0, 27, -27 + 0.37 * np.maximum(levels - 40, 0))
    return (10 ** ((levels - 6.025 - 0.275 * barks + spread) / 10)).sum(0) + 10 ** (QUIET_DB / 10)


def compute_masking_threshold(clean: Audio) -> NDArray[np.float64]:
    """Return the power, on the scale of `compute_power`, up to which `clean` masks another sound."""
    power = compute_power(clean)
    unit = max(power.max(), 1e-12) / 10 ** (LOUDEST_BIN_DB / 10)
    return np.column_stack([_compute_frame_threshold(frame) for frame in power.T / unit]) * unit


def compute_audible_db(clean: Audio, attacked: Audio) -> float:
    """Return the perturbation's energy above the masking threshold, relative to the speech's energy."""
    excess = np.maximum(compute_power(attacked - clean) - compute_masking_threshold(clean), 0).sum()
    return float(10 * np.log10(max(excess / max(compute_power(clean).sum(), 1e-30), 1e-12)))
