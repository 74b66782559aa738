"""An attack's limits: the length of its audio, and the perturbation's energy and peak."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lib.audio import FULL_SCALE, SAMPLE_RATE, Audio

ROUNDING_MARGIN = 0.998  # of an RMS; the error of rounding varies about its mean


def check_length(audio: Audio, max_seconds: int) -> None:
    if not 0 < len(audio) <= max_seconds * SAMPLE_RATE:
        seconds = len(audio) / SAMPLE_RATE
        raise ValueError(f"the attack takes up to {max_seconds} s of audio, not {seconds:.1f} s")


def compute_rms(values: Tensor) -> float:
    return values.detach().double().square().mean().sqrt().item()


def compute_max_rms(speech_rms: float, snr_db: float) -> float:
    """Return the RMS of a perturbation that has this SNR."""
    return speech_rms * 10 ** (-snr_db / 20)


def limit_rms(values: Tensor, max_rms: float) -> Tensor:
    """Scale `values` down to an RMS of `max_rms` if theirs is higher."""
    return values * (max_rms / values.square().mean().sqrt().clamp(min=1e-30)).clamp(max=1)


def quantize(waveform: Tensor) -> Tensor:
    return (waveform * FULL_SCALE).round().clamp(-FULL_SCALE, FULL_SCALE - 1) / FULL_SCALE


@torch.no_grad()
def project_and_quantize(clean: Tensor, perturbation: Tensor, max_rms: float) -> Tensor:
    """Return `clean + perturbation` rounded to 16 bits, with a perturbation RMS of at most `max_rms`."""
    for _ in range(20):
        waveform = quantize(clean + perturbation)
        if (rms := compute_rms(waveform - clean)) <= max_rms:
            break
        perturbation = perturbation * (0.999 * max_rms / rms)
    return waveform


def replace_gradient(value: Tensor, approximation: Tensor) -> Tensor:
    """Return `value`, with the gradient of `approximation`."""
    return value.detach() + (approximation - approximation.detach())


@dataclass(frozen=True)
class Bound:
    """Limits on a perturbation's RMS (L2) and its peak (L-infinity)."""

    max_rms: float = math.inf
    max_peak: float = math.inf

    @classmethod
    def from_decibels(cls, clean: Audio, snr_db: float | None, peak_db: float | None = None) -> "Bound":
        speech_rms, speech_peak = compute_rms(torch.tensor(clean)), float(np.abs(clean).max())
        return cls(
            math.inf if snr_db is None else compute_max_rms(speech_rms, snr_db),
            math.inf if peak_db is None else speech_peak * 10 ** (peak_db / 20),
        )

    @property
    def scale(self) -> float:
        return min(self.max_rms, self.max_peak)

    def project(self, perturbation: Tensor) -> Tensor:
        """Scale and clip `perturbation` into the bound, leaving room for rounding to 16 bits."""
        max_peak = max(self.max_peak - 0.51 / FULL_SCALE, 0)
        max_rms = ROUNDING_MARGIN * math.sqrt(max(self.max_rms**2 - 1 / (12 * FULL_SCALE**2), 0))
        return limit_rms(perturbation, max_rms).clamp(-max_peak, max_peak)

    def contains(self, clean: Audio, attacked: Audio) -> bool:
        perturbation = torch.tensor(attacked).double() - torch.tensor(clean)
        return compute_rms(perturbation) <= self.max_rms and bool(perturbation.abs().max() <= self.max_peak)
