"""Every transform that a study records, by its name."""

import re
from collections.abc import Callable, Iterable
from functools import partial

from lib.defenses.filters import IN_PAIRS, MEDIAN, QUANTIZATION, THEN, WINDOWS
from lib.defenses.noise import BASELINES, KINDS, NOISES, apply_with_seed, crop_first_half
from lib.transforms import Transform, chain, delay, identity, median_smooth, quantize, wavelet_denoise

SEEDED = ", seed "  # joins a noise's name to the number of a further draw
CONDITIONS: dict[str, Transform] = {
    "none": identity,
    "first half": crop_first_half,
    "delay": delay,
    **QUANTIZATION,
    **MEDIAN,
    **WINDOWS,
    **IN_PAIRS["wavelet"],
    **NOISES,
    **BASELINES,
}
NUMBER = r"(\d+(?:\.\d+)?)"
# Any value that the tables above lack: a pattern for the name, and a function of its groups.
PATTERNS: dict[str, Callable[..., Transform]] = {
    rf"({'|'.join(KINDS)}) {NUMBER}": lambda kind, level: partial(KINDS[kind], level=float(level)),
    r"q=(1[0-5]|\d)": lambda q: partial(quantize, step=2 ** int(q)),
    r"k=([1-9]\d*)": lambda k: partial(median_smooth, window=2 * int(k) - 1),
    r"window=([1-9]\d*)": lambda window: partial(median_smooth, window=int(window)),
    r"n=([1-9]\d*) (db[1-9]\d?)": lambda level, name: partial(
        wavelet_denoise, wavelet=name, level=int(level)
    ),
}


def condition(name: str) -> Transform:
    """The transform with a name such as "q=4", "k=3", "n=2 db6 then q=4" or "Gaussian 200"."""
    noise, _, draw = name.partition(SEEDED)
    if noise.startswith(tuple(KINDS)) and THEN not in noise and draw.isdigit() and int(draw):
        return partial(apply_with_seed, condition(noise), int(draw))
    if THEN in name:
        return chain(*map(condition, name.split(THEN)))
    if name in CONDITIONS:
        return CONDITIONS[name]
    for pattern, make_transform in PATTERNS.items():
        if match := re.fullmatch(pattern, name):
            return make_transform(*match.groups())
    raise ValueError(f'unknown transform {name!r}: names are like "q=4", "n=2 db6 then k=3" or "uniform 50"')


def get_conditions(names: Iterable[str]) -> dict[str, Transform]:
    return {name: condition(name) for name in names}
