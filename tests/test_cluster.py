"""A real Dask scheduler and two worker processes, on loopback."""

import os
import signal
import subprocess
import sys
import time

import nbformat
import pandas as pd
import pytest

import lib
from lib import cluster, files, runner
from lib.attack_sets import attack_corpus
from lib.cli import main
from lib.parallel import count_workers, run_jobs
from lib.storage import read_table
from lib.store import Store

pytestmark = pytest.mark.slow
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """Its workers have a cache of their own, so that they cannot copy a local run's answers."""
    directory = tmp_path_factory.mktemp("cluster")
    options = {
        "env": os.environ | {"MISHEARD_CACHE": str(directory)},
        "cwd": directory,
        "start_new_session": True,
    }

    def dask(*arguments):
        shared = "--scheduler-file", directory / "scheduler.json", *LOOPBACK
        return subprocess.Popen([sys.executable, "-m", "dask", *arguments, *shared], **options)

    processes = [dask("scheduler", "--port", "0"), dask("worker", "--nworkers", "2", "--nthreads", "2")]
    try:
        while (
            not (directory / "scheduler.json").exists() or not (directory / "scheduler.json").stat().st_size
        ):
            assert processes[0].poll() is None
            time.sleep(0.1)
        while count_workers(found := files.read_json(directory / "scheduler.json")["address"]) < 4:
            assert processes[1].poll() is None
            time.sleep(0.1)
        yield found
    finally:
        for process in processes:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def test_jobs_run_on_both_workers_however_many_there_are(address, monkeypatch):
    monkeypatch.setattr(cluster, "MAX_PENDING_CALLS", 8)
    found = dict(run_jobs(lambda: time.sleep(0.05) or os.getpid(), [()] * 50, "trial", address))
    assert sorted(found) == list(range(50)) and len(set(found.values()) - {os.getpid()}) == 2


def test_the_attack_corpus_equals_the_local_one(tiny, address, tmp_path):
    here, there = (
        attack_corpus(tiny, "bundled", {"test": 2}, 5, Store(tmp_path / name), workers)
        for name, workers in {"here": 1, "there": address}.items()
    )
    assert here == there and [each.details for each in here] == [each.details for each in there]


def test_the_table_equals_the_local_one_though_a_worker_is_killed_midway(tiny, bundled, address, tmp_path):
    client = os.getpid()

    def noisy(audio, rng):
        if os.getpid() != client:
            with (tmp_path / "calls").open("ab", buffering=0) as calls:
                calls.write(b".")
                if calls.tell() == 10:
                    os.kill(os.getpid(), signal.SIGKILL)
        return audio + rng.normal(0, 0.01, len(audio))

    here, there = (
        lib.evaluate(tiny, bundled, transform=noisy, per_clip=True, workers=w) for w in (1, address)
    )
    pd.testing.assert_frame_equal(here, there)
    assert (tmp_path / "calls").stat().st_size > len(bundled)


def test_a_transform_from_a_notebook_cell_runs_there_and_costs_only_its_row(
    asr, real, address, tmp_path, monkeypatch, capsys
):
    real()
    (source,) = runner.find_notebooks(["02"])
    notebook = nbformat.read(source, 4)
    (cell,) = (cell for cell in notebook.cells if cell.source == "own_filters = {}")
    cell.source = f"""import os
def mine(audio):
    open({str(tmp_path / "in ")!r} + str(os.getpid()), "w").close()
    return audio // 2**-7 * 2**-7
own_filters = {{"$mine_": mine}}"""
    nbformat.write(notebook, tmp_path / source.name)
    monkeypatch.setattr(files, "NOTEBOOKS", tmp_path)
    assert (
        main(["run", "-p", "test_clips", "2", "--scheduler", address, "--output", str(tmp_path / "run")]) == 0
    )
    assert "own_filters: 0 rows loaded, 8 measured" in capsys.readouterr().out
    assert len(list(tmp_path.glob("in *"))) > 1
    there = read_table(tmp_path / "run/results/test-clean/own_filters.csv")
    examples = lib.load_examples("test")[:8]
    here = lib.evaluate(asr, examples, transform=lambda a: a // 2**-7 * 2**-7, per_clip=True, workers=1)
    here, there = (
        each.set_index("checksum").sort_index() for each in (here.drop(columns="is_target"), there)
    )
    pd.testing.assert_frame_equal(here, there[here.columns], check_dtype=False)


def test_a_worker_with_other_code_is_refused_and_an_error_comes_back(address, monkeypatch):
    with pytest.raises(ZeroDivisionError):
        list(run_jobs(divmod, [(1, 0)], "trial", address))
    monkeypatch.setattr(cluster, "SOURCE", "another release")
    with pytest.raises(ValueError, match="other code"):
        list(run_jobs(divmod, [(1, 1)], "trial", address))
