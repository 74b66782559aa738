"""`format1` is a run directory that release 0.1.0 wrote, on bundled speech."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lib
from lib import files
from lib.defenses.registry import get_named_defense
from lib.examples import Example
from lib.experiment import run_experiment
from lib.operations import make_defend_operations, make_time_operations, make_transcribe_operations
from lib.privacy.generator import DEFAULT_DIRECTORY, METADATA_FILE, load_generator
from lib.report import Run
from lib.storage import read_table
from lib.store import Store, list_experiments, read_experiment
from lib.tables import write_experiment

FORMAT_1 = Path(__file__).with_name("format1")
TABLES = FORMAT_1 / "results/bundled"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr("lib.report.get_results_directory", lambda _corpus: None)
    return Run("01_trial", str(shutil.copytree(FORMAT_1, tmp_path / "run")), "bundled", workers=1)


def test_load_examples_opens_format_1_attacks(bundled):
    clean, attack = lib.load_examples(FORMAT_1)
    stored = files.read_json(next(TABLES.glob("attacks/*.json")))
    (expected,) = (each for each in bundled if (each.clip, each.set) == (stored["clip"], "set1"))
    assert attack == expected and np.array_equal(attack.audio, expected.audio) and clean.set == "set0"
    for name in ("target", "success", "snr_db", "first_success", "recognizer", "step_budget", "checksum"):
        assert attack.details[name] == stored[name]


def test_a_run_loads_its_format_1_rows_and_keeps_them_when_it_adds_more(asr, bundled, run):
    names, examples = ["none", "n=2 db2 then q=4"], bundled[8:10]
    defenses = {name: get_named_defense(name) for name in ("delay", "CTC entropy")}
    operations = make_defend_operations(defenses)
    tables = {
        "filters": run.transcribe("filters", asr, names, examples),
        "defenses": run.measure("defenses", asr, operations, examples).table,
    }
    timing = {"delay": make_time_operations(defenses, operations)["delay"]}
    cost = run.measure("costs", asr, timing, bundled[:1]).table.at[0, "cost"]
    assert cost == files.read_json(TABLES / "costs.json")["defenses"]["delay"]["cost"]
    assert not any(run.get_store().counts[name, "measured"] for name in (*tables, "costs"))
    for name, table in tables.items():
        expected = read_table(TABLES / f"{name}.csv")
        table = table[expected.columns].fillna({"transcript": ""}).astype(expected.dtypes)
        pd.testing.assert_frame_equal(table, expected)

    run.transcribe("filters", asr, names[:1], bundled[:1])
    assert len(read_table(run.get_store().get_path("filters"))) == 5


@pytest.mark.parametrize("path", list_experiments(TABLES), ids=lambda path: path.stem)
def test_every_format_1_table_converts_to_format_2(path, tmp_path):
    table = read_experiment(path)
    write_experiment(tmp_path / path.name, table)
    assert table.rows and read_experiment(tmp_path / path.name) == table


def test_format_1_spans_are_kept():
    (rows,) = read_experiment(TABLES / "spans.csv").rows.values()
    (expected,) = files.read_json(TABLES / "spans.json")["clips"].values()
    assert [row["spans"] for row in rows.values()] == [expected["spans"]]


def test_format_1_weights_load_unchanged(spotter):
    directory = DEFAULT_DIRECTORY / "wav2vec2-stft"
    paths = files.WEIGHTS / "spotter.json", directory / METADATA_FILE
    assert [files.read_json(path)["format"] for path in paths] == [1, 1]
    assert spotter.words and load_generator(directory).metadata["curve"]


def test_a_format_1_copy_of_reference_rows_needs_no_true_text(asr, bundled, run, tmp_path, monkeypatch):
    measure = partial(run_experiment, "filters", asr, make_transcribe_operations(), bundled[8:10], workers=1)
    expected = measure(store=Store(tmp_path / "reference")).table
    monkeypatch.setattr(Example, "has_local_text", False)
    monkeypatch.setattr(Example, "texts", None)
    table = measure(store=Store(run.get_store().directory, tmp_path / "reference")).table
    pd.testing.assert_frame_equal(table, expected)
