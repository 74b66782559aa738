import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import lib
from lib.audio import quantize_to_pcm16
from lib.cli import main
from lib.examples import load_digit_examples, load_training_examples
from lib.experiment import run_experiment
from lib.files import RESULTS
from lib.privacy import frontend, generator
from lib.privacy.unet import SkipBlock, UNet
from lib.redaction_operations import GENERATOR_OPERATION
from lib.storage import read_table
from lib.store import Store
from lib.text import DIGITS, tokenize_words
from lib.training import generator as training
from lib.training.generator import remove_words, train_generator
from lib.training.recipes import RECIPES


@pytest.fixture(scope="module")
def card():
    return quantize_to_pcm16(lib.load_corpus("bundled-numbers")[0].audio)


def test_the_network_has_the_papers_shape_and_starts_silent():
    network = UNet(768, 512, width=2)
    kinds = [type(module) for module in network.modules()]
    assert len(network.encoder) == kinds.count(torch.nn.ConvTranspose2d) == 8
    assert kinds.count(SkipBlock) == 29 and kinds.count(torch.nn.Dropout) == 3
    features = torch.randn(2, 512, 768, generator=torch.Generator().manual_seed(0))
    assert not network(features).any()
    torch.nn.init.constant_(network.output.weight, 50)
    assert (delta := network(features)).shape == (2, 512, 512) and 0.9 < delta.abs().max() <= 1


@settings(max_examples=20)
@given(st.integers(1, 50_000), st.integers(0, 9))
def test_no_perturbation_gives_the_samples_back(length, seed):
    audio = quantize_to_pcm16(np.random.default_rng(seed).uniform(-0.5, 0.5, length))
    spectrogram = frontend.compute_spectrogram(audio, 256)
    waveform = spectrogram.wave(torch.zeros_like(spectrogram.normalized))
    assert np.array_equal(quantize_to_pcm16(waveform[:length].numpy()), audio)


def test_the_target_is_the_transcript_as_written_less_the_words():
    assert remove_words("He had 2 dogs, and One cat.", DIGITS) == "He had dogs, and cat."
    assert remove_words("ONE", DIGITS) == "" and remove_words("SOMEONE WON", DIGITS) == "SOMEONE WON"


def test_the_bundled_generators_were_trained_on_no_test_speaker():
    tested = set(read_table(RESULTS / "test-clean/digits.csv")["speaker"])
    bundled_model = [
        generator.load_generator(directory.name) for directory in generator.DEFAULT_DIRECTORY.iterdir()
    ]
    assert (
        len(bundled_model) == 4
        and sum(path.stat().st_size for path in generator.DEFAULT_DIRECTORY.glob("*/*")) < 25e6
    )
    for each in bundled_model:
        train, dev = map(set, each.metadata["speakers"].values())
        assert not train & dev and not (train | dev) & tested
        assert each.metadata["recipe"] == bundled_model[0].metadata["recipe"]
        assert pickle.loads(pickle.dumps(each)).identity == each.identity


@pytest.mark.slow
def test_the_generator_hides_digits_and_keeps_other_words(asr, card):
    result = lib.redact(asr, card, method="generator")
    before, after = (tokenize_words(asr.transcribe(audio)) for audio in (card, result.audio))
    assert sum(word in DIGITS for word in after) < sum(word in DIGITS for word in before) / 2
    assert "card" in after and result.spans


@pytest.mark.parametrize("length", [0, 1, 5000])
def test_silence_stays_silent(asr, length):
    result = lib.redact(asr, np.zeros(length, np.float32), method="generator")
    assert result.audio.shape == (length,) and not result.audio.any()


def test_segments_of_a_long_recording_are_concatenated_exactly(card, monkeypatch):
    bundled_model = generator.load_generator("wav2vec2-stft")
    silent = replace(bundled_model, network=UNet(512, 512, 2).eval())
    monkeypatch.setattr(generator, "SEGMENT_SAMPLES", 16_000)
    audio, spans = silent.perturb(card)
    assert np.array_equal(audio, card) and spans == []


def test_a_generator_is_refused_for_another_job(asr, tiny, card):
    with pytest.raises(ValueError, match="fitted to facebook"):
        lib.redact(tiny, card, method="generator")
    with pytest.raises(ValueError, match="no other list"):
        lib.redact(asr, card, words=["card"], method="generator")
    with pytest.raises(ValueError, match="unknown method"):
        lib.redact(asr, card, method="generater")


def test_training_resumes_to_the_same_weights(tiny, tmp_path, monkeypatch):
    clips = load_training_examples("bundled-numbers", count=1)
    recipe = replace(RECIPES["smoke"], warm_steps=1, steps=3)

    def train(name):
        train_generator(tiny, clips, tmp_path / name, recipe, features="stft", workers=1)
        return generator.load_generator(tmp_path / name)

    whole = train("whole")
    monkeypatch.setenv("MISHEARD_CACHE", str(tmp_path / "another cache"))
    step, calls = training._run_step, []

    def killed(*arguments):
        calls.append(None)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(training, "_run_step", killed)
    with pytest.raises(KeyboardInterrupt):
        train("resumed")
    resumed = train("resumed")
    assert len(calls) == 9 and resumed.identity == whole.identity
    assert resumed.metadata["curve"] == whole.metadata["curve"] and whole.network.output.weight.any()


@pytest.mark.slow
def test_the_command_trains_for_any_words(asr, card, tmp_path, capsys):
    options = ["--corpus", "bundled-numbers", "--profile", "smoke", "--features", "stft", "--workers", "1"]
    assert main(["train-generator", str(tmp_path), *options, "--words", "Number"]) == 0
    assert lib.redact(asr, card, ["number"], method=tmp_path).audio.shape == card.shape
    assert main(["train-generator", str(tmp_path), *options, "--words", "zebra"]) == 2
    assert "zebra" in capsys.readouterr().err


def test_distortion_is_loaded_only_for_the_same_weights(tmp_path):
    examples, store = load_digit_examples("bundled-numbers")[:1], Store(tmp_path / "results")
    measured_counts = []
    for source in ("wav2vec2-stft", "wav2vec2-stft", "whisper-tiny-stft"):
        shutil.copytree(generator.DEFAULT_DIRECTORY / source, tmp_path / "mine", dirs_exist_ok=True)
        model = generator.load_generator(tmp_path / "mine")
        run_experiment("redactions", model, {"mine": GENERATOR_OPERATION}, examples, store=store, workers=1)
        measured_counts.append(store.counts["redactions", "measured"])
    assert measured_counts == [1, 1, 2]
