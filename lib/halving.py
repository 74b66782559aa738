"""Search a large grid by successive halving."""

import math
from collections.abc import Callable, Mapping, Sequence

import pandas as pd

from lib.examples import Example
from lib.rates import GOALS, rank_conditions, select_best

FACTOR = 3  # by which each round thins the field


def list_round_sizes(utterances: int) -> list[int]:
    """How many utterances each round uses: twice as many as the last, and in the end all."""
    return [2**power for power in range(utterances.bit_length() - 1)] + [utterances]


def select_survivors(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of the conditions that were measured on every clip."""
    return rows[rows.groupby("condition")["clip"].transform("nunique") == rows["clip"].nunique()]


def run_successive_halving(
    names: Sequence[str],
    clips: Sequence[str],
    measure: Callable[[Sequence[str], Sequence[str]], pd.DataFrame],
) -> pd.DataFrame:
    """The rows that successive halving asks `measure(names, clips)` for.

    After each round the goals take turns to keep their next best condition, until one in `FACTOR` is kept.
    """
    parts: list[pd.DataFrame] = []
    done = 0
    for size in list_round_sizes(len(clips)):
        if parts:
            so_far = pd.concat(parts)
            turns = zip(*rank_conditions(so_far[so_far["condition"].isin(names)]).values(), strict=True)
            in_turn = list(dict.fromkeys(name for turn in turns for name in turn))
            names = in_turn[: max(math.ceil(len(names) / FACTOR), len(GOALS))]
        parts.append(measure(names, clips[done:size]))
        done = size
    return pd.concat(parts, ignore_index=True)


def search_grids(
    grids: Mapping[str, Sequence[str]],
    examples: Sequence[Example],
    measure: Callable[[Sequence[str], Sequence[Example]], pd.DataFrame],
    use_halving: bool = True,
) -> tuple[pd.DataFrame, dict[str, dict[str, str]]]:
    """Search each grid of conditions on `examples`, by successive halving or else in full.

    Returns the rows measured, with their grid's name in `pair`, and each grid's best condition for each goal.
    """

    def measure_clips(names: Sequence[str], clips: Sequence[str]) -> pd.DataFrame:
        return measure(names, [example for example in examples if example.clip in clips])

    clips = list(dict.fromkeys(example.clip for example in examples))
    rows = {
        name: run_successive_halving(grid, clips, measure_clips)
        if use_halving
        else measure_clips(grid, clips)
        for name, grid in grids.items()
    }
    finalists = {name: select_best(select_survivors(each)) for name, each in rows.items()}
    return pd.concat((each.assign(pair=name) for name, each in rows.items()), ignore_index=True), finalists
