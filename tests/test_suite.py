from dataclasses import replace

import numpy as np
import pytest

import lib
from lib.verification import verify_experiment


@pytest.fixture
def manifest(tmp_path, bundled):
    lib.save_audio(tmp_path / "mine/a.wav", bundled[0].audio)
    lib.save_audio(tmp_path / "mine/b.wav", np.resize(bundled[4].audio, 70_000))
    (tmp_path / "mine/manifest.csv").write_text("path,text\na.wav,The door is locked\nb.wav,Hello there\n")
    return tmp_path / "mine"


def test_make_examples_stores_resumes_loads_and_verifies(tiny, manifest, tmp_path, monkeypatch):
    options = {
        "snr_db": [30, 20],
        "sets": ["set1", "untargeted"],
        "steps": 2,
        "output": tmp_path / "run",
        "workers": 1,
    }
    made = lib.make_examples(tiny, manifest, **options)
    assert sum(example.set == "untargeted" for example in made) == 4
    assert [example.target for example in made if example.set == "set1"] == ["the door is not locked"] * 2
    assert all(example.details["snr_db"] >= example.snr_limit_db for example in made if example.attack)
    assert set(lib.load_examples(tmp_path / "run")) == {replace(each, source=None) for each in made}
    assert len(lib.load_examples(tmp_path / "run", snr_db=20)) == 5
    assert verify_experiment(tmp_path / "run/results/mine/suite.csv", models=[tiny], workers=1) == []
    monkeypatch.setattr("lib.operations.run_requests", None)
    assert lib.make_examples(tiny, manifest, **options) == made


def test_a_muting_example_starts_before_its_clip(tiny, bundled, tmp_path):
    prefix = lib.train_universal_perturbation(tiny, "bundled", method="muting", steps=1)
    lib.make_examples(tiny, bundled[:4], method=prefix, output=tmp_path, workers=1)
    clean, muted = lib.load_examples(tmp_path, attack="muting")
    assert np.array_equal(muted.audio, prefix(clean.audio))


def test_evaluate_keeps_each_strength_apart(tiny, tmp_path):
    examples = lib.make_examples(
        tiny, "bundled", snr_db=[30, 20], sets=["set3"], count=2, steps=1, output=tmp_path, workers=1
    )
    names = ["set3, pgd at 20 dB", "set3, pgd at 30 dB"]
    assert list(lib.evaluate(tiny, examples, workers=1).index) == ["set0", *names]
    assert list(lib.evaluate(tiny, examples, detector=lambda asr, audio: audio.std(), workers=1).index) == [
        *names,
        "all",
    ]


def test_evaluate_takes_attack_results(tiny, speech):
    results = [lib.attack(tiny, speech, target, snr_db=20, steps=2) for target in ("go", "no", None)]
    table = lib.evaluate(tiny, results, workers=1)
    assert table["clips"].to_dict() == {"set0": 1, "targeted": 2, "untargeted": 1}
    assert table.at["targeted", "target_rate"] == 0 and np.isnan(table.at["untargeted", "target_rate"])
    scores = lib.evaluate(tiny, results, detector=lambda asr, audio: (audio != speech).mean(), workers=1)
    assert (scores["auc"] == 1).all() and len(lib.evaluate(tiny, results[0], workers=1)) == 2


def test_evaluate_takes_a_plain_corpus(asr, manifest):
    table = lib.evaluate(asr, lib.load_corpus("bundled")[:2], workers=1)
    assert list(table.index) == ["set0"] and table.at["set0", "wer"] == 0
    assert lib.evaluate(asr, manifest, workers=1).at["set0", "clips"] == 2
    with pytest.raises(TypeError, match="holds a ndarray"):
        lib.evaluate(asr, [np.zeros(9)])


def test_a_filter_that_matches_nothing_lists_what_there_is():
    with pytest.raises(ValueError, match="carlini-wagner on facebook/wav2vec2-base-960h, test-clean"):
        lib.load_examples("test", attack="pgd", snr_db=7)
