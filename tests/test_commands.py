from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lib
from lib.attack_sets import MUTATIONS
from lib.attacks import genetic
from lib.audio import quantize_to_pcm16
from lib.examples import get_results_directory, load_clean_examples, load_stored_examples
from lib.files import WEIGHTS
from lib.recognizers.spotter import FILE, load_training_metadata
from lib.splits import list_commands
from lib.storage import read_table
from lib.training import spotter as training


@pytest.fixture(scope="module")
def commands():
    return {clip.id.removeprefix("synthetic-"): clip for clip in lib.load_corpus("bundled-commands")}


@pytest.fixture(scope="module")
def stop(commands):
    return commands["john-stop"].audio


class ScoresOnly:
    """The spotter as a black box, which notes the size of each batch."""

    def __init__(self, spotter):
        self.label, self.verify_target, self.transcribe = (
            spotter.label,
            spotter.verify_target,
            spotter.transcribe,
        )
        self.batches = []
        self.scores = lambda clips: self.batches.append(len(clips)) or spotter.scores(clips)


def test_the_spotter_is_a_recognizer_like_the_others(spotter, commands, stop):
    assert np.mean([spotter.transcribe(clip.audio) == clip.text for clip in commands.values()]) >= 0.7
    waveform = torch.tensor(stop)
    assert spotter.loss(waveform, "Stop!") < spotter.loss(waveform, "go")
    assert lib.attack(spotter, stop, "left", snr_db=25).success
    assert (WEIGHTS / FILE).stat().st_size < 5e6
    with pytest.raises(ValueError, match="cannot say 'banana'"):
        lib.attack(spotter, stop, "banana")


def test_the_spotter_classifies_the_loudest_second_and_nothing_in_silence(spotter, stop):
    assert spotter.transcribe(np.pad(stop, (40000, 23456))) == "stop"
    assert spotter.transcribe(np.zeros(16000, np.float32)) == spotter.transcribe(stop[:0]) == ""


def test_a_batch_scores_as_its_members_do(spotter, commands):
    clips = np.stack([clip.audio[:11000] for clip in commands.values()])
    assert spotter.scores(clips) == pytest.approx(
        np.concatenate([spotter.scores([c]) for c in clips]), abs=1e-5
    )


def test_the_spotter_reaches_nine_in_ten_on_unseen_speakers(spotter, real):
    real("speech_commands")
    test = [example for example in load_clean_examples("speech-commands") if example.split == "test"]
    assert {example.speaker for example in test}.isdisjoint(load_training_metadata(spotter)["speakers"])
    assert np.mean([spotter.transcribe(example.audio) == example.text for example in test]) >= 0.9


def test_killed_training_resumes_to_the_same_weights(tmp_path, monkeypatch):
    examples = [
        e if e.split == "dev" else replace(e, split="train") for e in load_clean_examples("bundled-commands")
    ]
    monkeypatch.setenv("MISHEARD_CACHE", str(tmp_path / "first"))
    training.train_spotter(examples, tmp_path / "whole", epochs=3)
    monkeypatch.setenv("MISHEARD_CACHE", str(tmp_path / "second"))
    augment, calls = training.augment, []

    def killed_once(waveforms):
        calls.append(len(waveforms))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return augment(waveforms)

    monkeypatch.setattr(training, "augment", killed_once)
    with pytest.raises(KeyboardInterrupt):
        training.train_spotter(examples, tmp_path / "resumed", epochs=3)
    training.train_spotter(examples, tmp_path / "resumed", epochs=3)
    whole, resumed = (lib.load_recognizer(tmp_path / name) for name in ("whole", "resumed"))
    assert calls == [20] * 4 and whole.identity == resumed.identity
    assert len(load_training_metadata(resumed)["curve"]) == 3


@given(st.integers(0, 999), st.sampled_from([1, 256, 4096]), st.sampled_from([-32768, 0, 32767]))
def test_mutation_is_rare_bounded_and_never_wraps(seed, size, level):
    members, config = np.full((20, 16000), level, np.int16), genetic.GeneticConfig(mutation=size)
    moved = genetic.mutate(members, config, np.random.default_rng(seed)).astype(int) - level
    assert 0 < np.count_nonzero(moved) < 230 and np.abs(moved).max() <= size and (members == level).all()


@given(st.integers(0, 999))
def test_a_child_takes_each_sample_from_a_parent(seed):
    rng = np.random.default_rng(seed)
    first_parents, second_parents = rng.integers(-32768, 32768, (2, 3, 2000), dtype=np.int16)
    children = genetic.apply_crossover(first_parents, second_parents, rng)
    assert ((children == first_parents) | (children == second_parents)).all() and 0.45 < (
        children == first_parents
    ).mean() < 0.55


def test_the_genetic_attack_needs_only_scores_and_survives_saving(spotter, stop, tmp_path):
    example = lib.genetic_attack(box := ScoresOnly(spotter), stop, "Up")
    lib.save_audio(tmp_path / "up.wav", example.audio)
    assert example.success and spotter.transcribe(lib.load_audio(tmp_path / "up.wav")) == "up"
    assert box.batches == [20] + [18] * example.steps and example.first_success == example.steps
    assert np.array_equal(lib.genetic_attack(spotter, stop, "up").audio, example.audio)


def test_a_failed_genetic_attack_reports_failure(spotter, stop):
    example = lib.genetic_attack(spotter, stop, "yes", mutation=1, generations=3)
    assert (example.success, example.transcript, example.steps, example.first_success) == (
        False,
        "stop",
        3,
        None,
    )
    assert np.array_equal(example.audio, quantize_to_pcm16(example.audio))


def test_the_genetic_attack_refuses_what_it_cannot_do(spotter, tiny, stop):
    with pytest.raises(TypeError, match="spotter"):
        lib.genetic_attack(tiny, stop, "up")
    for audio, options in ((stop[:0], {}), (np.tile(stop, 11), {}), (stop, {"mutation": 0})):
        with pytest.raises(ValueError, match=r"up to 10 s|mutation is"):
            lib.genetic_attack(spotter, audio, "up", **options)


def test_commands_are_split_by_speaker_whatever_their_order(commands):
    clips = list(commands.values())
    assert list_commands(clips).equals(list_commands(clips[::-1]))
    listed = read_table(get_results_directory("speech-commands") / "clips.csv")
    assert (listed.groupby("speaker")["split"].nunique() == 1).all()


def test_the_stored_attacks_cover_every_pair_three_times_and_hit(spotter, real):
    attacks = [example for example in load_stored_examples("speech-commands") if example.path]
    pairs = [(e.set, e.clip.split("/")[0], e.target) for e in attacks if e.split == "test"]
    expected = [(s, a, b) for s in MUTATIONS for a in spotter.words for b in spotter.words if a != b]
    assert sorted(pairs) == sorted(expected * 3)
    real("speech_commands")
    assert all((spotter.transcribe(e.audio) == e.target) == e.success for e in attacks[::7])
