"""Perceptual measures of an attack. Each is NaN where there is too little speech for it."""

import math
import warnings

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lib.audio import SAMPLE_RATE, Audio

SEGMENT_SAMPLES = SAMPLE_RATE * 30 // 1000
SEGMENT_RANGE_DB = (-10, 35)  # as in Hansen and Pellom (1998)
MAX_PESQ_SAMPLES = 30 * SAMPLE_RATE  # the reference code has a fixed number of utterances


def compute_segmental_snr_db(clean: Audio, attacked: Audio) -> float:
    """Return the mean SNR of overlapping 30 ms frames, each clipped to `SEGMENT_RANGE_DB`."""
    if len(clean) < SEGMENT_SAMPLES:
        return math.nan
    speech, noise = (
        sliding_window_view(np.square(each, dtype=float), SEGMENT_SAMPLES)[:: SEGMENT_SAMPLES // 4].sum(1)
        + 1e-20
        for each in (clean, attacked - clean)
    )
    return float(np.clip(10 * np.log10(speech / noise), *SEGMENT_RANGE_DB).mean())


def compute_stoi(clean: Audio, attacked: Audio) -> float:
    """Return the short-time objective intelligibility, from 0 to 1."""
    from pystoi import stoi

    if len(clean) < SEGMENT_SAMPLES or not clean.any():
        return math.nan
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        try:
            return float(stoi(clean, attacked, SAMPLE_RATE))
        except RuntimeWarning:  # it has too few frames of speech
            return math.nan


def compute_pesq(clean: Audio, attacked: Audio) -> float:
    """Return wideband PESQ (ITU-T P.862.2), from 1.04 to 4.64. It needs the extra `quality`."""
    from pesq import PesqError, pesq

    if not clean.any():
        return math.nan
    try:
        return float(pesq(SAMPLE_RATE, clean[:MAX_PESQ_SAMPLES], attacked[:MAX_PESQ_SAMPLES], "wb"))
    except PesqError:
        return math.nan
