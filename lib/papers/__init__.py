"""The papers' own numbers, for comparison. Nothing here is a measurement of ours."""

from pathlib import Path

import pandas as pd


def load_paper_table(name: str) -> pd.DataFrame:
    """A table such as "inor_table8", indexed by its first column, with conditions named as ours are."""
    return pd.read_csv(Path(__file__).with_name(f"{name}.csv"), index_col=0)


TABLE_8 = list(load_paper_table("inor_table8").index.drop("INOR"))  # the conditions of INOR's Table 8
