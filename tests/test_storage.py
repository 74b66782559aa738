import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lib import files
from lib.storage import FORMAT, read_metadata, read_table, write_table
from lib.store import read_experiment
from lib.tables import Table, write_experiment

cells = st.sampled_from(["", "null", "007", "=1+1", "'", "-x"]) | st.text("a'=@, \"\n")


@given(st.lists(cells, min_size=1, max_size=5))
def test_text_survives_a_table_and_is_never_a_formula(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "table.csv"
    write_table(path, pd.DataFrame({"transcript": texts, "snr_db": -1.5}))
    assert read_table(path).to_dict("list") == {"transcript": texts, "snr_db": [-1.5] * len(texts)}
    assert not any(
        cell.startswith(tuple("=+-@")) for cell in pd.read_csv(path, dtype=str)["transcript"].dropna()
    )


def test_headers_and_text_among_other_values_are_no_formulas_either(tmp_path):
    write_table(tmp_path / "a.csv", pd.DataFrame({"=name": ["@x", None, True, -2]}))
    assert (tmp_path / "a.csv").read_text().split() == ["'=name", "'@x", '""', "True", "-2"]


def test_metadata_without_a_checksum_is_read(tmp_path):
    files.write_json(tmp_path / "a.json", stored := {"format": 1, "snr_db": 31.5, "libraries": {}})
    assert read_metadata(tmp_path / "a.json") == stored


def test_a_newer_format_is_refused(tmp_path):
    files.write_json(tmp_path / "a.json", {"format": FORMAT + 1})
    with pytest.raises(ValueError, match="upgrade"):
        read_metadata(tmp_path / "a.json")


outputs = st.fixed_dictionaries(
    {},
    optional={
        "transcript": cells,
        "score": st.floats(allow_nan=False),
        "steps": st.none() | st.integers(-9, 9),
        "success": st.booleans(),
        "spans": st.lists(st.lists(st.integers(0, 99), min_size=2, max_size=2), max_size=2),
    },
)


@given(st.lists(outputs, min_size=1, max_size=4))
def test_experiment_rows_survive_a_round_trip(tmp_path_factory, rows):
    path, table = tmp_path_factory.getbasetemp() / "experiment.csv", Table()
    table.add({"name": "none"}, (row | {"checksum": f"0{index}"} for index, row in enumerate(rows)))
    write_experiment(path, table)
    assert read_experiment(path) == table
