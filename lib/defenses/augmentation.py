"""A random change to audio that speech survives, in torch so that an attacker has its exact gradient.

The strengths were chosen on the development speakers. Of all that was tried, the equalizer and the noise
cost an adaptive attacker most for the harm that they do to clean speech.
"""

import math

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn.functional import pad

DELAY = 320  # samples at most: a frame of wav2vec2
SPEED = 0.12  # the most that the logarithm of the duration moves
EQUALIZER_DB = 6.0  # the deviation of the gain at each knot
KNOTS = 12  # evenly spaced from 0 to 8 kHz
NOISE_SNR_DB = 26.0


def _compute_rms(waveform: Tensor) -> Tensor:
    return (waveform.square().mean() + 1e-20).sqrt()


def augment_waveform(waveform: Tensor, rng: np.random.Generator) -> Tensor:
    """Delay, equalize and resample at random, keep the level, and add white noise."""
    waveform = torch.as_tensor(waveform)
    waveform = waveform - waveform.mean()  # an offset would raise the noise
    delay, size = int(rng.integers(DELAY)), next_fast_len(len(waveform) + 2 * DELAY, real=True)
    spectrum = torch.fft.rfft(pad(waveform, (delay, size - delay - len(waveform))))
    decibels = np.interp(
        np.linspace(0, KNOTS - 1, len(spectrum)), range(KNOTS), rng.normal(0, EQUALIZER_DB, KNOTS)
    )
    stretch = math.exp(rng.uniform(-SPEED, SPEED))
    changed = torch.fft.irfft(spectrum * waveform.new_tensor(10 ** (decibels / 20)), int(size * stretch))
    changed = changed[: int((len(waveform) + DELAY) * stretch)]
    noise = waveform.new_tensor(rng.standard_normal(len(changed))) * 10 ** (-NOISE_SNR_DB / 20)
    return (changed / _compute_rms(changed) + noise) * _compute_rms(waveform)
