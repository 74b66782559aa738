"""Bootstrap intervals over utterances."""

import warnings
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from lib.seeds import make_rng

RESAMPLES = 2000
CONFIDENCE = 0.95


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def tabulate(estimates: Mapping[str, Mapping[str, Estimate]], outer: str, inner: str) -> pd.DataFrame:
    """A row for each estimate of a nested mapping, with its two keys in the columns named."""
    return pd.DataFrame(
        {outer: first, inner: second, **estimate._asdict()}
        for first, group in estimates.items()
        for second, estimate in group.items()
    )


def bootstrap(statistic: Callable[..., ArrayLike], *columns: ArrayLike) -> Estimate:
    """Return a statistic with its percentile interval. Resamples on which it is NaN are left out.

    Each column's first axis runs over the same utterances. `statistic` gets each column flattened, or rows
    of such resamples, and reduces the last axis.
    """
    arrays = [np.asarray(column, dtype=float) for column in columns]

    def compute_statistic(indices: np.ndarray, axis: int = -1) -> np.ndarray:
        rows = (array[indices.astype(int)].reshape(*indices.shape[:-1], -1) for array in arrays)
        return np.asarray(statistic(*rows))

    indices = np.arange(len(arrays[0]))
    value = float(compute_statistic(indices)) if indices.size else np.nan
    if indices.size < 2 or np.isnan(value):
        return Estimate(value, np.nan, np.nan)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of NaN resamples
        options = {"n_resamples": RESAMPLES, "method": "percentile", "rng": make_rng("bootstrap")}
        values = stats.bootstrap([indices], compute_statistic, **options).bootstrap_distribution
    low, high = np.nanquantile(values, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Estimate(value, float(low), float(high))


def estimate_proportion(outcomes: ArrayLike) -> Estimate:
    """Return the fraction that are true, with Wilson's interval, which has width at 0 and 1 too."""
    flags = np.asarray(outcomes, dtype=bool)
    test = stats.binomtest(int(flags.sum()), len(flags))
    return Estimate(test.statistic, *test.proportion_ci(CONFIDENCE, method="wilson"))


def compute_error_rate(errors: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return errors pooled over utterances, as a fraction of their pooled length."""
    return errors.sum(-1) / lengths.sum(-1)


def compute_median(values: np.ndarray) -> np.ndarray:
    """Return the median of the values that are not NaN."""
    return np.ma.filled(np.ma.median(np.ma.masked_where(np.isnan(values), values), axis=-1), np.nan)


def compute_rank_correlation(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return Spearman's rho over the pairs that have no NaN."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # too few or constant values
        return stats.spearmanrho(x, y, axis=-1, nan_policy="omit").statistic


def compute_auc(clean: np.ndarray, attacked: np.ndarray) -> np.ndarray:
    """Return the chance that an attacked clip outscores a clean one, ties counting half. NaN is omitted."""
    pair_count = np.sum(~np.isnan(clean), axis=-1) * np.sum(~np.isnan(attacked), axis=-1)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # too few or constant values
        test = stats.mannwhitneyu(attacked, clean, axis=-1, method="asymptotic", nan_policy="omit")
        return test.statistic / pair_count
