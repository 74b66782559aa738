"""Stored results and the cache under corruption, a full disk, a kill and concurrent runs."""

import errno
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lib
from lib import cache, files
from lib.attack_sets import attack_corpus
from lib.storage import ChecksumError, read_metadata, write_metadata
from lib.store import Store, read_experiment
from lib.tables import append_to_journal, read_journal, write_experiment
from lib.training.checkpoints import Checkpoint
from lib.verification import check_files

DESCRIPTION = {"name": "none", "kind": "defend"}
damages = st.tuples(st.floats(0, 0.999), st.integers(0, 8))


def damage(path, fraction, bit):
    """Flip a bit so far into the file, or with bit 8 cut it off there."""
    contents = bytearray(path.read_bytes())
    index = int(fraction * len(contents))
    contents[index:] = b"" if bit == 8 else bytes([contents[index] ^ 1 << bit]) + contents[index + 1 :]
    path.write_bytes(contents)


@pytest.fixture
def fill_disk(monkeypatch):
    """After so many more files, every write goes to a device that is full."""
    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    write = Path.write_bytes

    def fill(room):
        left = iter(range(room))
        monkeypatch.setattr(
            Path,
            "write_bytes",
            lambda path, data: write(path if next(left, -1) >= 0 else Path("/dev/full"), data),
        )

    return fill


@given(damages)
def test_a_damaged_cache_entry_is_never_returned(how):
    cache.write_entry("key", b'"old"')
    assert cache.get_or_compute("key", lambda: "new") == "old"
    damage(cache._get_path("key"), *how)
    assert (
        cache.get_or_compute_array("key", lambda: np.ones(9)).all()
        and cache.get_or_compute_array("key", None).all()
    )


def test_a_damaged_checkpoint_restarts_training():
    Checkpoint("trial", [torch.nn.Linear(9, 9)]).save({"step": 1})
    assert Checkpoint("trial", [torch.nn.Linear(9, 9)]).curve == [{"step": 1}]
    damage(cache._get_path("trial"), 0.5, 0)
    assert Checkpoint("trial", [torch.nn.Linear(9, 9)]).curve == []


@given(damages, st.sampled_from([".json", ".csv"]))
def test_damaged_metadata_is_never_returned(tmp_path_factory, how, suffix):
    path = tmp_path_factory.getbasetemp() / "checked.json"
    path.with_suffix(".csv").write_text("errors\n12\n")
    write_metadata(path, {"snr_db": 31.25}, of=".csv")
    whole = read_metadata(path)
    damage(path.with_suffix(suffix), *how)
    try:
        found = read_metadata(path)
    except ValueError as error:
        assert "checked" in str(error)
    else:  # only the layout was hit, or the seal's own name
        assert suffix == ".json" and whole.items() <= found.items()


def test_every_committed_file_has_a_valid_checksum():
    assert check_files(files.RESULTS, files.BUNDLED, files.WEIGHTS) == []
    assert all("seal" in files.read_json(path) for path in files.RESULTS.rglob("*.json"))


def test_a_table_from_one_run_is_refused_under_the_metadata_of_another(tmp_path):
    for name in "ab":
        append_to_journal(path := tmp_path / f"{name}.csv", DESCRIPTION, [{"checksum": name}])
        write_experiment(path, read_journal(path))
        path.with_suffix(".journal").unlink()
    (tmp_path / "b.csv").replace(tmp_path / "a.csv")
    with pytest.raises(ChecksumError, match=r"a\.csv"):
        read_experiment(tmp_path / "a.csv")


@given(damages)
def test_a_damaged_journal_loses_only_the_damaged_batches(tmp_path_factory, how):
    path, expected = tmp_path_factory.mktemp("journal") / "a.csv", {"a": 1.25, "b": 2.5, "c": 5.0}
    for name in "ab":
        append_to_journal(path, DESCRIPTION, [{"checksum": name, "score": expected[name]}])
    damage(path.with_suffix(".journal"), *how)
    append_to_journal(path, DESCRIPTION, [{"checksum": "c", "score": expected["c"]}])
    (rows,) = read_experiment(path).rows.values()
    scores = {row["checksum"]: row["score"] for row in rows.values()}
    assert "c" in scores and scores.items() <= expected.items()


def test_concurrent_runs_agree_and_only_a_damaged_attack_is_made_again(tiny, tmp_path):
    def run(store):
        return attack_corpus(tiny, "bundled", {"test": 1}, 2, store, 1)

    with ThreadPoolExecutor(2) as runs:
        first, second = runs.map(run, [Store(tmp_path), Store(tmp_path)])
    damage(first[1].path, 0.5, 0)
    damage(tmp_path / "attacks.csv", 0.5, 8)
    assert first == second == run(store := Store(tmp_path))
    assert store.describe_counts() == "attacks: 2 rows loaded, 1 measured."
    assert all(example.audio.any() for example in first)


def test_a_full_disk_keeps_the_old_file_and_names_it(tmp_path, speech, fill_disk):
    lib.save_audio(path := tmp_path / "a.flac", speech)
    fill_disk(0)
    with pytest.raises(OSError, match=r"No space.*a\.flac"):
        lib.save_audio(path, speech / 2)
    assert list(tmp_path.iterdir()) == [path] and np.array_equal(lib.load_audio(path), speech)


def test_a_full_disk_stops_a_study_at_once_and_it_resumes(bundled, fill_disk):
    class Counter:
        identity, calls = "counter on a full disk", 0

        def transcribe(self, audio):
            self.calls += 1
            return "some words"

    fill_disk(3)
    with pytest.raises(OSError, match="MISHEARD_CACHE") as error:
        lib.evaluate(counter := Counter(), bundled[:8])
    assert error.value.errno == errno.ENOSPC and counter.calls == 4
    fill_disk(99)
    assert len(lib.evaluate(counter, bundled[:8], per_clip=True)) == 8 and counter.calls == 9


def test_a_cache_that_cannot_be_written_costs_no_result(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MISHEARD_CACHE", str(tmp_path / "file"))
    assert cache.get_or_compute("key", lambda: 7) == 7


def test_writers_killed_in_the_middle_leave_a_complete_file(tmp_path):
    path, size = tmp_path / "big", 20_000_000
    program = "import pathlib, lib.files\nwhile True: lib.files.write_file(pathlib.Path({!r}), b'{}' * {})"
    writers = [subprocess.Popen([sys.executable, "-c", program.format(str(path), c, size)]) for c in "ab"]
    while not (path.exists() and any(tmp_path.glob(".*.partial"))) and writers[0].poll() is None:
        time.sleep(0.001)
    for writer in writers:
        writer.kill()
        writer.wait()
    assert path.read_bytes() in (b"a" * size, b"b" * size)
