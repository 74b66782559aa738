import os
import shutil
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
import torch

import lib
from lib import files
from lib.attack_sets import attack_corpus
from lib.cli import main
from lib.examples import make_attack_table
from lib.splits import list_clips
from lib.store import Store
from lib.tables import read_journal

SIZES = {"dev": 1, "test": 3}
STEPS = 15


def make_table(asr, store, workers, sizes=SIZES, steps=STEPS):
    examples = attack_corpus(asr, "bundled", sizes, steps, store, workers)
    return make_attack_table(examples).assign(
        checksum=[example.checksum for example in examples if example.path]
    )


@pytest.fixture(scope="module")
def uninterrupted(tiny, tmp_path_factory):
    return make_table(tiny, Store(tmp_path_factory.mktemp("run")), workers=1)


def test_one_worker_and_two_give_the_same_table(tiny, uninterrupted, tmp_path):
    pd.testing.assert_frame_equal(
        make_table(tiny, Store(tmp_path), workers=2), uninterrupted, check_exact=True
    )


def test_a_killed_study_resumes_to_the_same_table(tiny, uninterrupted, tmp_path):
    def count_finished():
        return sum(map(len, read_journal(tmp_path / "attacks.csv").rows.values()))

    program = f"""
import lib, pathlib
asr = lib.load_recognizer({tiny.source[0]!r}, device="cpu")
store = lib.store.Store(pathlib.Path({str(tmp_path)!r}))
lib.attack_sets.attack_corpus(asr, "bundled", {SIZES}, {STEPS}, store, 1)
"""
    process = subprocess.Popen([sys.executable, "-c", program])
    while count_finished() < 2 and process.poll() is None:
        time.sleep(0.005)
    os.kill(process.pid, signal.SIGKILL)
    process.wait()
    assert 2 <= (finished_count := count_finished()) < len(uninterrupted)
    table = make_table(tiny, store := Store(tmp_path), workers=1)
    pd.testing.assert_frame_equal(table, uninterrupted, check_exact=True)
    assert store.counts["attacks", "loaded"] == finished_count


def test_a_larger_study_loads_the_attacks_of_the_same_budget(tiny, tmp_path):
    for clip_count, steps, loaded, measured in ((1, 1, 0, 3), (2, 1, 3, 3), (2, 2, 0, 6)):
        make_table(tiny, store := Store(tmp_path), 1, sizes={"test": clip_count}, steps=steps)
        assert store.describe_counts() == f"attacks: {loaded} rows loaded, {measured} measured."


def test_a_long_study_logs_one_forecast(tiny, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("lib.experiment.FORECAST_SECONDS", 0)
    make_table(tiny, Store(tmp_path), 1, sizes={"test": 1}, steps=1)
    assert caplog.text.count("attacks will take about") == 1


def test_a_users_manifest_is_attacked_and_an_edited_text_is_attacked_again(tiny, speech, tmp_path):
    lib.save_audio(tmp_path / "mine" / "a.wav", speech)
    for text in ("it is locked", "it was open"):
        (tmp_path / "mine" / "manifest.csv").write_text(f"path,text\na.wav,{text}\n")
        examples = attack_corpus(tiny, str(tmp_path / "mine"), {"test": 1}, 1, Store(tmp_path), 1)
        assert examples[1].text == text and examples[1].target.replace(" not", "") == text
        assert examples[1].audio.shape == speech.shape
    with pytest.raises(ValueError, match="asked for 2 test clips, and the corpus has 1"):
        attack_corpus(tiny, str(tmp_path / "mine"), {"test": 2}, 1, Store(tmp_path), 1)


def test_numerals_and_signs_in_a_manifest_are_attacked_and_scored_either_way(tiny, speech, tmp_path):
    class StubRecognizer:
        def transcribe(self, audio):
            return output

    lib.save_audio(tmp_path / "a.wav", speech)
    (tmp_path / "manifest.csv").write_text('path,text\na.wav,"It is $5, José!"\n')
    examples = attack_corpus(tiny, str(tmp_path), {"test": 1}, 0, Store(tmp_path), 1)
    assert examples[1].target == "it is not five dollars jose"
    for output in ("IT IS FIVE DOLLARS JOSE", "It is $5, José."):
        assert lib.evaluate(StubRecognizer(), examples[:1]).at["set0", "cer"] == 0, output


def test_attack_corpus_command_replaces_stored_attacks_only_on_request(tiny, tmp_path, monkeypatch, capsys):
    shutil.copytree(files.RESULTS / "bundled", tmp_path / "bundled")
    monkeypatch.setattr(files, "RESULTS", tmp_path)
    monkeypatch.setattr("lib.cli._load_model", lambda _name: tiny)
    monkeypatch.setattr("lib.runner.load_profile", lambda _name: {"steps": 0})
    for options, measured in (([], 18), ([], 0), (["--replace"], 18)):
        assert main(["attack-corpus", "bundled", "--workers", "1", *options]) == 0
        assert f" {measured} measured" in capsys.readouterr().out
    assert [each.model for each in lib.load_examples("bundled") if each.attack] == [tiny.identity] * 18
    assert len(list(tmp_path.glob("bundled/attacks/*.flac"))) == 18 and not list(tmp_path.rglob("*.journal"))


def test_a_clip_list_ignores_order_and_splits_by_speaker():
    clips = lib.load_corpus("bundled")
    listed = list_clips(clips)
    pd.testing.assert_frame_equal(listed, list_clips(clips[::-1]))
    assert (listed.groupby("speaker")["split"].nunique() == 1).all() and set(listed["split"]) == {
        "dev",
        "test",
    }


@pytest.mark.slow
def test_wav2vec2_gives_one_table_after_an_attack_on_several_threads(asr, speech, tmp_path):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    lib.attack(asr, speech, "go", steps=1)  # as a notebook's worked example does
    torch.set_num_threads(threads)
    one, two = (make_table(asr, Store(tmp_path / str(n)), n, sizes={"test": 1}, steps=4) for n in (1, 2))
    pd.testing.assert_frame_equal(one, two, check_exact=True)
