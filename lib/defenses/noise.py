"""Dong et al.'s noises, and the transforms that they compare with, by name."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from lib import transforms
from lib.audio import Audio
from lib.transforms import Transform

LEVELS = (10, 30, 50, 70, 100, 200, 300, 400, 500)  # 16-bit units
KINDS = {"uniform": transforms.uniform_noise, "Gaussian": transforms.gaussian_noise}
NOISES: dict[str, Transform] = {
    f"{kind} {level}": partial(noise, level=level) for kind, noise in KINDS.items() for level in LEVELS
}
KWON: dict[str, Transform] = {
    "8-bit reduction": transforms.reduce_to_8_bits,
    "low-pass filter": transforms.low_pass,
    "silence removal": transforms.remove_silence,
}
YANG: dict[str, Transform] = {
    "down-sampling": transforms.down_sample,
    "smoothing": partial(transforms.median_smooth, window=7),  # k=4
    "Quan-256": partial(transforms.quantize, step=256),
    "Quan-512": partial(transforms.quantize, step=512),
}
BASELINES = KWON | YANG


def crop_first_half(audio: Audio) -> Audio:
    """What the temporal-dependency detector transcribes again."""
    return audio[: len(audio) // 2]


def apply_with_seed(noise: Transform, draw: int, audio: Audio, rng: np.random.Generator) -> Audio:
    """The same noise from another seed."""
    return noise(audio, rng=rng.spawn(draw)[-1])


def list_noise_names(levels: Sequence[int]) -> list[str]:
    return [f"{kind} {level}" for kind in KINDS for level in levels]
