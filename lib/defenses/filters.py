"""INOR's filters at each of their settings, under the names that tables and stored results give them."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import permutations, product

from lib.transforms import Transform, median_smooth, quantize, wavelet_denoise

type Filters = dict[str, Transform]

THEN = " then "  # joins the names of a pair


def _make_wavelet_filters(orders: Iterable[int]) -> Filters:
    return {
        f"n={level} db{order}": partial(wavelet_denoise, wavelet=f"db{order}", level=level)
        for level in range(1, 6)
        for order in orders
    }


QUANTIZATION: Filters = {f"q={q}": partial(quantize, step=2**q) for q in range(1, 11)}
MEDIAN: Filters = {f"k={k}": partial(median_smooth, window=2 * k - 1) for k in range(3, 11)}
SINGLES = {
    "quantization": QUANTIZATION,
    "median": MEDIAN,
    "wavelet": _make_wavelet_filters(range(1, 6)),
}  # Tables 2-4
IN_PAIRS = SINGLES | {"wavelet": _make_wavelet_filters(range(1, 7))}  # the paper's best pair has db6
# Table 3's other reading, in which k is the window itself.
WINDOWS: Filters = {f"window={k}": partial(median_smooth, window=k) for k in range(3, 11)}


def swap_order(pair: str) -> str:
    """The same two filters in the other order."""
    return THEN.join(reversed(pair.split(THEN)))


def thin_grid(settings: Iterable[str], count: int) -> list[str]:
    """Return `count` evenly spread settings, or with 0 all."""
    names = list(settings)
    return names[:: max(len(names) // count, 1)][:count] if count else names


def list_pair_grids(count: int = 0) -> dict[str, list[str]]:
    """Return the settings of each ordered pair of families, with each family thinned to `count`."""
    return {
        THEN.join(families): list(
            map(THEN.join, product(*(thin_grid(IN_PAIRS[each], count) for each in families)))
        )
        for families in permutations(IN_PAIRS, 2)
    }


def list_reversible_pairs(names: Iterable[str]) -> list[str]:
    """Return the pairs among `names` in one order of each two families: quantization, median, wavelet."""
    return [name for name in names if name.startswith(("q", "k")) and THEN in name and THEN + "q" not in name]


def list_variants(names: Sequence[str]) -> list[str]:
    """Return `names`, each filter of their pairs alone, and the reversible pairs in the other order."""
    parts = [part for name in names for part in name.split(THEN)]
    return [*names, *parts, *map(swap_order, list_reversible_pairs(names))]
