"""Error rates from a study's rows, the conditions that they favour, and paired comparisons."""

from collections.abc import Iterable, Sequence

import pandas as pd

from lib.defenses.detection import get_comparison
from lib.seeds import compute_digest
from lib.statistics import Estimate, bootstrap, compute_error_rate
from lib.targets import ATTACKED_SETS, SETS

GOALS = (*ATTACKED_SETS, "average")  # what a filter can be best at
UNITS = {"wer": ["word_errors", "words"], "cer": ["char_errors", "chars"]}


def compute_error_rates(rows: pd.DataFrame, measure: str = "cer") -> pd.DataFrame:
    """Pooled "wer" or "cer", with a row per condition and a column per set, and the sets' "average"."""
    errors, lengths = UNITS[measure]
    totals = rows.groupby(["condition", "set"])[[errors, lengths]].sum()
    rates = (
        (totals[errors] / totals[lengths])
        .unstack()
        .reindex(pd.Index(rows["condition"].unique(), name="condition"))
    )
    return rates.assign(average=rates.mean(axis=1))


def make_error_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Both rates in INOR's layout: set0_wer, set0_cer, set1_wer and so on to average_cer."""
    rates = {measure: compute_error_rates(rows, measure) for measure in UNITS}
    return pd.DataFrame({f"{name}_{m}": rates[m][name] for name in rates["cer"] for m in UNITS})


def rank_conditions(rows: pd.DataFrame) -> dict[str, list[str]]:
    """For each goal, the conditions from best to worst: by CER, then the average CER, WER and a hash."""
    cer, wer = (compute_error_rates(rows, measure).round(12).to_dict() for measure in ("cer", "wer"))
    lots = {name: compute_digest(name) for name in cer["average"]}
    return {
        goal: sorted(lots, key=lambda n: (cer[goal][n], cer["average"][n], wer[goal][n], lots[n]))
        for goal in GOALS
    }


def select_best(rows: pd.DataFrame) -> dict[str, str]:
    return {goal: ranking[0] for goal, ranking in rank_conditions(rows).items()}


def _sum_by_clip(rows: pd.DataFrame, name: str, measure: str, sets: Sequence[str]) -> list[pd.Series]:
    """A condition's errors and lengths, each summed over an utterance's sets."""
    totals = rows[(rows["condition"] == name) & rows["set"].isin(sets)].groupby("clip")[UNITS[measure]].sum()
    return [totals[column] for column in totals]


def estimate_error_rate(
    rows: pd.DataFrame, name: str, measure: str = "cer", sets: Sequence[str] = SETS
) -> Estimate:
    return bootstrap(compute_error_rate, *_sum_by_clip(rows, name, measure, sets))


def estimate_difference(
    rows: pd.DataFrame, name: str, other: str, measure: str = "cer", sets: Sequence[str] = SETS
) -> Estimate:
    """One condition's rate less another's, paired by utterance."""
    (errors, lengths), (others, _) = (_sum_by_clip(rows, each, measure, sets) for each in (name, other))
    return bootstrap(compute_error_rate, errors - others, lengths)


def estimate_reduction(rows: pd.DataFrame, name: str, measure: str = "cer") -> Estimate:
    """Return the fraction of the errors under "none" that a condition removes, paired by utterance."""
    (errors, _), (before, _) = (_sum_by_clip(rows, each, measure, SETS) for each in (name, "none"))
    return bootstrap(compute_error_rate, before - errors, before)


def select_rows(rows: pd.DataFrame, split: str, conditions: Iterable[str]) -> pd.DataFrame:
    """Return a split's rows for these conditions, in their order."""
    return pd.DataFrame({"condition": list(dict.fromkeys(conditions))}).merge(rows[rows["split"] == split])


def add_change_rates(rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with `change`: each transcript's distance from that of the same audio under "none"."""
    before = rows[rows["condition"] == "none"].set_index(["clip", "set"])["transcript"].rename("before")
    rows = rows.join(before, on=["clip", "set"])
    pairs = zip(rows["condition"], rows.pop("before"), rows["transcript"], strict=True)
    return rows.assign(change=[get_comparison(name)(first, second) for name, first, second in pairs])


def compute_detection_metrics(rows: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """Return metrics per attacked set and for "all", flagging a `change` above `threshold`.

    Clean and attacked clips weigh the same.
    """
    is_flagged, is_clean = rows["change"] > threshold, rows["set"] == "set0"
    recall = is_flagged[~is_clean].groupby(rows["set"]).mean()
    recall["all"] = is_flagged[~is_clean].mean()
    false_alarms = is_flagged[is_clean].mean()
    return pd.DataFrame(
        {
            "accuracy": (recall + 1 - false_alarms) / 2,
            "precision": recall / (recall + false_alarms),
            "recall": recall,
            "F1": 2 * recall / (1 + recall + false_alarms),
            "false_alarms": false_alarms,
        }
    )
