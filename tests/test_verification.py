import shutil

import numpy as np
import pytest

import lib
from lib import files
from lib.defenses.conditions import CONDITIONS
from lib.defenses.registry import get_named_defense
from lib.experiment import run_experiment
from lib.operations import make_defend_operations, make_transcribe_operations
from lib.store import Store, read_experiment
from lib.tables import write_experiment
from lib.verification import verify_experiment


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(files.RESULTS / "bundled", tmp_path / "bundled")


def store_experiment(directory, asr, operations, examples):
    run_experiment("study", asr, operations, examples, store=Store(directory), workers=1)
    (directory / "study.journal").unlink()
    return directory / "study.csv"


def edit_rows(path, edit):
    """Change the list of each operation's rows in place, and give the table a valid checksum again."""
    table = read_experiment(path)
    for operation_id, rows in table.rows.items():
        edit(edited := list(rows.values()))
        table.rows[operation_id] = dict(enumerate(edited))
    write_experiment(path, table)


@pytest.mark.parametrize("change", [None, "count", "transform"])
def test_verify_finds_changed_transcripts(tiny, bundled, directory, monkeypatch, change):
    path = store_experiment(directory, tiny, make_transcribe_operations(), bundled[:4])
    if change == "count":
        edit_rows(path, lambda rows: rows[1].update(char_errors=rows[1]["char_errors"] + 1))
    if change == "transform":
        monkeypatch.setitem(CONDITIONS, "none", np.negative)
    errors = " ".join(verify_experiment(path, models=[tiny], workers=1))
    assert bool(errors) == bool(change)
    assert ("set1: the error counts do not follow" in errors) == (change == "count")
    assert ("not the one that was stored" in errors) == ("now differ" in errors) == (change == "transform")


def test_verify_reads_no_cache(bundled, directory):
    class StubRecognizer:
        identity, transcript = "verified stub", "old"

        def transcribe(self, audio):
            return self.transcript

    lib.evaluate(asr := StubRecognizer(), bundled[:2])  # fills the transcript cache
    path = store_experiment(directory, asr, make_transcribe_operations(), bundled[:2])
    asr.transcript = "new"
    assert "2 of 2 rows now differ" in " ".join(verify_experiment(path, models=[asr]))


@pytest.mark.parametrize("column", [None, "score", "char_errors"])
def test_verify_finds_changed_defense_outputs(tiny, bundled, directory, column):
    defenses = {name: get_named_defense(name) for name in ("delay", "CTC entropy", "consensus")}
    path = store_experiment(directory, tiny, make_defend_operations(defenses), bundled[:2])
    edit_rows(path, lambda rows: [row.update({column: row[column] * 2 + 1}) for row in rows if column in row])
    assert bool(verify_experiment(path, models=[tiny], workers=1)) == bool(column)


def test_verify_finds_changed_attacks(asr, directory):
    def change_attacks(rows):
        lib.save_audio(rows[0]["path"], lib.load_audio(rows[0]["path"]) / 2)
        rows[1]["snr_db"] += 1
        rows[2]["success"] = False

    edit_rows(path := directory / "attacks.csv", lambda rows: rows.__delitem__(slice(3, None)))
    assert verify_experiment(path, models=[asr], workers=1) == []
    edit_rows(path, change_attacks)
    first, second, third = verify_experiment(path, models=[asr], workers=1)
    assert "not the perturbation" in first and "snr_db" in second and "success is True" in third
