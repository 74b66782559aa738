from functools import partial

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from lib.statistics import (
    bootstrap,
    compute_auc,
    compute_error_rate,
    compute_median,
    compute_rank_correlation,
    estimate_proportion,
)


@pytest.mark.parametrize("seed", range(5))
def test_rank_statistics_agree_with_the_libraries_despite_ties_and_gaps(seed):
    x, y = np.random.default_rng(seed).integers(0, 6, (2, 30)).astype(float)
    gappy = np.append(x, np.nan), np.append(y, 1.0)
    assert compute_rank_correlation(*gappy) == pytest.approx(stats.spearmanr(x, y).statistic)
    assert compute_auc(gappy[0], y) == pytest.approx(roc_auc_score([0] * 30 + [1] * 30, np.append(x, y)))


def test_the_bootstrap_of_a_mean_matches_its_standard_error():
    values = np.random.default_rng(0).normal(size=400)
    estimate = bootstrap(partial(np.mean, axis=-1), values)
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * stats.sem(values), rel=0.1)
    assert estimate == bootstrap(partial(np.mean, axis=-1), values)


def test_the_bootstrap_keeps_columns_paired():
    lengths = np.arange(1, 30)
    assert bootstrap(compute_error_rate, lengths / 2, lengths) == (0.5, 0.5, 0.5)


def test_too_little_data_gives_no_interval():
    assert np.isnan(bootstrap(compute_median, [np.nan, np.nan])).all()
    assert np.isnan(bootstrap(compute_median, [3.0]).low)
    assert f"{estimate_proportion([True] * 40):.2f}" == "1.00 [0.91, 1.00]"
