import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from lib import files, runner
from lib.cli import main
from lib.report import Run
from lib.storage import read_table

NOTEBOOKS = runner.find_notebooks()
KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """An empty checkout, and a function that gives it a notebook."""
    for name in ("NOTEBOOKS", "FIGURES", "RESULTS"):
        monkeypatch.setattr(files, name, tmp_path / name.lower())
    monkeypatch.setattr(files, "ROOT", tmp_path)
    files.NOTEBOOKS.mkdir()

    def write(*sources):
        parameters = new_code_cell('output = ""\nrecompute = False', metadata={"tags": ["parameters"]})
        cells = [new_markdown_cell("# Title"), parameters, *map(new_code_cell, sources)]
        nbformat.write(new_notebook(cells=cells, metadata=KERNEL), files.NOTEBOOKS / "01_trial.ipynb")

    return write


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--profile", "fast"], "paper, reference, smoke"),
        (["99"], "01_perturbation_statistics"),
        (["-p", "stepz", "3"], "test_clips, steps"),
        (["-p", "steps", "many"], "steps takes a value like 150"),
        (["--profile", "smoke", "--publish"], "for the reference profile"),
        (["-p", "steps", "3", "--publish"], "for the reference profile"),
    ],
)
def test_a_wrong_argument_lists_what_is_valid(arguments, message, capsys):
    assert main(["run", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_parameters_take_the_type_of_their_default():
    pairs = [("recompute", "false"), ("steps", "7"), ("corpus", "2024")]
    assert runner.parse_overrides(pairs, NOTEBOOKS) == {"recompute": False, "steps": 7, "corpus": "2024"}
    for workers in (2, "tcp://127.0.0.1:8786"):
        assert runner.parse_overrides([("workers", str(workers))], NOTEBOOKS) == {"workers": workers}


def test_profiles_set_real_parameters_and_the_defaults_are_the_reference():
    declared = [runner.get_declared_parameters(notebook) for notebook in NOTEBOOKS]
    for profile in ("reference", "smoke", "paper"):
        assert set(runner.load_profile(profile)) <= set().union(*declared)
    for name, value in runner.load_profile("reference").items():
        assert all(defaults.get(name, value) == value for defaults in declared)


def test_help_does_not_load_pytorch():
    program = "import sys, lib.cli; lib.cli._build_parser().format_help(); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@pytest.mark.parametrize(
    ("source", "reason"), [("1 / 0", "ZeroDivisionError"), ("os._exit(1)", "Kernel died")]
)
def test_a_failed_cell_is_named_and_nothing_is_published(checkout, capsys, source, reason):
    checkout("import os", source, "print('never')")
    assert main(["run", "--publish"]) == 1
    error = capsys.readouterr().err
    assert f"01_trial.ipynb failed in cell 4:\n\n{source}" in error and reason in error
    assert not files.FIGURES.exists()


def test_a_users_own_python3_kernel_is_not_taken(checkout, tmp_path, monkeypatch, capsys):
    other = {"argv": ["false"], "display_name": "Another environment", "language": "python"}
    files.write_json(tmp_path / "jupyter/kernels/python3/kernel.json", other)
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    checkout("import sys; print(sys.prefix)")
    assert main(["run"]) == 0 and sys.prefix in capsys.readouterr().out


def test_two_runs_in_one_directory_run_in_sequence(checkout, tmp_path, caplog):
    checkout("print('ran')")
    with ThreadPoolExecutor(1) as other, files.lock_directory(tmp_path / "runs/reference"):
        second = other.submit(main, ["run"])
        while "Waiting for another run" not in caplog.text:
            assert not second.done()
            time.sleep(0.05)
        assert not (tmp_path / "runs/reference/01_trial.ipynb").exists()
    assert second.result() == 0


def test_verify_names_an_altered_table_and_exits_with_1(tmp_path, monkeypatch, capsys):
    directory = shutil.copytree(files.RESULTS / "common-voice", tmp_path / "common-voice")
    monkeypatch.setattr(files, "RESULTS", tmp_path)
    with (directory / "devastation.csv").open("a") as table:
        table.write("none")
    assert main(["verify"]) == 1 and "devastation.csv is not the file" in capsys.readouterr().err


def test_only_publish_touches_the_checkout_and_only_recompute_the_results(checkout, tmp_path):
    checkout(
        """
import pathlib, sys
from lib.files import write_json
from lib.tables import append_to_journal
figures = pathlib.Path(output, "figures", "01_trial")
write_json(figures / "captions.json", {"a": {"title": "Title", "caption": "Caption.", "image": "a.png"}})
for path in (figures / "a.png", figures / "left_over.png"):
    write_json(path, 0)
description = {"name": "none", "kind": "transcribe"}
append_to_journal(pathlib.Path(output, "results/corpus/b.csv"), description, [{"checksum": str(recompute)}])
print("kept"); print("progress", file=sys.stderr)"""
    )
    source = (files.NOTEBOOKS / "01_trial.ipynb").read_text()
    assert main(["run", "trial"]) == 0
    assert (tmp_path / "runs/reference/01_trial.ipynb").is_file() and not files.FIGURES.exists()
    assert (files.NOTEBOOKS / "01_trial.ipynb").read_text() == source

    assert main(["run", "1", "--publish"]) == 0
    published = nbformat.read(files.NOTEBOOKS / "01_trial.ipynb", 4)
    assert [output.text for output in published.cells[2].outputs] == ["kept\n"]
    assert str(tmp_path) not in nbformat.writes(published) and not files.RESULTS.exists()
    assert "![a](01_trial/a.png)\n\nCaption." in (files.FIGURES / "README.md").read_text()
    assert not (files.FIGURES / "01_trial/left_over.png").exists()

    assert main(["run", "--publish", "--recompute"]) == 0
    (checksum,) = read_table(files.RESULTS / "corpus/b.csv")["checksum"]
    assert checksum != "False"


def test_listed_words_stay_as_typed():
    assert runner.parse_overrides([("words", "[4821, 0042, No, 1:30]")], NOTEBOOKS) == {
        "words": ["4821", "0042", "No", "1:30"]
    }


def test_braces_in_the_output_path_are_literal(checkout, tmp_path):
    checkout("print(output)")
    assert main(["run", "--output", str(output := tmp_path / "{date}" / "{0")]) == 0
    assert (output / "01_trial.ipynb").is_file()


def test_documented_modules_need_only_import_lib():
    names = "lib.transforms.quantize, lib.targets.make_targets, lib.defenses.conditions.condition"
    program = f"import lib; {names}, lib.splits.DEVELOPMENT_SPEAKERS; print(hasattr(lib, 'absent'))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@pytest.mark.parametrize(("corpus", "expected"), [("test-clean", "reference"), ("~/mine.csv", "corpus-mine")])
def test_a_notebook_on_another_corpus_stays_out_of_the_reference_run(checkout, tmp_path, corpus, expected):
    assert Run("01_trial", "runs/reference", corpus).directory == tmp_path / "runs" / expected
    assert [path.name for path in (tmp_path / "runs").iterdir()] == [expected]


def test_an_unfinished_recompute_resumes_and_a_finished_one_starts_again(checkout, capsys):
    starts = []
    for ending, exit_code in (("1 / 0", 1), ("", 0), ("", 0)):
        checkout("print(recompute)", ending)
        assert main(["run", "--recompute"]) == exit_code
        starts.append(float(capsys.readouterr().out.split()[0]))
    assert starts[0] == starts[1] < starts[2]
