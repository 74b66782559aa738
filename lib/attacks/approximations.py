"""INOR's filters in torch. They lend their gradient to the real ones, which the identity's misleads."""

import math
from collections.abc import Callable

import pywt
import torch
from torch import Tensor
from torch.nn.functional import conv1d, conv_transpose1d, pad

from lib import transforms
from lib.attacks.bounds import replace_gradient


def _compute_median(values: Tensor) -> Tensor:
    """With the gradient of the middle half's mean, so that an attack can learn to lower the threshold."""
    ordered = values.sort().values
    middle = ordered[len(values) // 4 : len(values) - len(values) // 4].mean()
    return replace_gradient(values.median(), middle)


def wavelet_denoise(waveform: Tensor, wavelet: str, level: int, mode: str = "soft") -> Tensor:
    """Equal to the filter, but for the few samples at each end."""
    bank = waveform.new_tensor(pywt.Wavelet(wavelet).filter_bank)[:, None]
    analysis, synthesis, margin = bank[:2].flip(2), bank[2:], bank.shape[2] - 2
    approximation, levels = waveform, []
    for _ in range(level):
        size = len(approximation)
        approximation, detail = conv1d(pad(approximation, (margin, margin + 1))[None], analysis, stride=2)
        levels.append((detail, size))
    threshold = (
        math.sqrt(2 * math.log(len(waveform)))
        * _compute_median(levels[0][0].abs())
        / transforms.GAUSSIAN_MEDIAN
    )
    for detail, size in reversed(levels):
        kept = (detail.abs() > threshold) * (detail - (threshold * detail.sign() if mode == "soft" else 0))
        approximation = conv_transpose1d(torch.stack([approximation, kept]), synthesis, stride=2)[0]
        approximation = approximation[margin : margin + size]
    return approximation


def median_smooth(waveform: Tensor, window: int) -> Tensor:
    return pad(waveform, (window // 2, (window - 1) // 2)).unfold(0, window, 1).quantile(0.5, dim=1)


APPROXIMATIONS: dict[object, Callable[..., Tensor]] = {
    transforms.wavelet_denoise: wavelet_denoise,
    transforms.median_smooth: median_smooth,
}
