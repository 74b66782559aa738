from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lib
from lib import metrics
from lib.audio import SAMPLE_RATE
from lib.corruptions import add_pink_noise, add_reverberation
from lib.defenses import consensus
from lib.defenses.augmentation import DELAY, SPEED, augment_waveform
from lib.defenses.consensus import Hypothesis, list_single_edits, select_hypothesis
from lib.segmentation import split_at_pauses

SEGMENT_SAMPLES = consensus.DEFAULT_CONFIG.segment_samples
sentences = st.lists(st.sampled_from(["a", "b", "not"]), max_size=6).map(" ".join)


def make_view(text, objections):
    return Hypothesis(text, lambda other: 0 if other == text else objections.get(other, 100))


def test_select_hypothesis_minimizes_total_nll():
    unsure = make_view("a cap", {"a cat": 1})
    assert (
        select_hypothesis(make_view("a cab", {}), [unsure, unsure, make_view("a cat", {"a cap": 9})])[0]
        == "a cat"
    )


def test_original_audio_breaks_ties_and_cannot_overrule_the_views():
    plain = make_view("it is not", {"it is": 1e6})
    assert select_hypothesis(plain, [make_view("it is", {"it is not": 2})] * 5) == (
        "it is not",
        2,
        range(2, 3),
    )
    assert select_hypothesis(plain, [make_view("it is", {"it is not": 30})] * 5) == ("it is", 30, range(2, 3))


def test_score_is_the_maximum_over_spans():
    plain = consensus._make_distance_hypothesis("tha cat sat on tha mat")
    assert (
        select_hypothesis(plain, [consensus._make_distance_hypothesis("the cat sat on the mat")] * 3)[1] == 1
    )


@given(sentences, sentences)
def test_there_are_single_edits_just_when_texts_differ(text, other):
    edits = list(list_single_edits(text, other))
    assert bool(edits) == (text != other) and text not in edits
    assert len(edits) != 1 or edits == [other]


@given(st.integers(1, 80 * SAMPLE_RATE), st.integers(0, 99))
def test_segments_cover_the_audio_within_their_length_limits(samples, seed):
    audio = np.resize(np.random.default_rng(seed).uniform(-1, 1, 50_021).astype(np.float32), samples)
    spans = split_at_pauses(audio, SEGMENT_SAMPLES)
    cuts = [spans[0][0], *(end for _, end in spans)]
    assert (cuts[0], cuts[-1]) == (0, samples)
    assert all(min(samples, SEGMENT_SAMPLES // 3) <= b - a <= SEGMENT_SAMPLES for a, b in pairwise(cuts))


@pytest.mark.parametrize("seed", range(5))
def test_a_view_keeps_the_level_and_about_the_length_and_has_a_gradient(speech, seed):
    waveform = torch.tensor(speech, requires_grad=True)
    transcript = augment_waveform(waveform, np.random.default_rng(seed))
    assert abs(np.log(len(transcript) / (len(speech) + DELAY))) <= SPEED
    assert transcript.std().item() == pytest.approx(speech.std(), rel=0.02)
    assert torch.autograd.grad(transcript[5000], waveform)[0].abs().max() > 0.01


def test_corruptions_have_their_stated_strength(speech):
    assert metrics.compute_snr_db(speech, add_pink_noise(speech, np.random.default_rng(0))) == pytest.approx(
        15, abs=1e-3
    )
    response = add_reverberation(np.eye(1, 8000, dtype=np.float32)[0], np.random.default_rng(0))
    assert 20 * np.log10(response[0] / np.linalg.norm(response[1:])) == pytest.approx(3, abs=1e-3)


def test_the_defaults_recover_and_detect_an_added_not(asr, bundled):
    clean, attacked = bundled[8:10]
    found, benign = (lib.detect(asr, example.audio, seed=0) for example in (attacked, clean))
    assert lib.recover(asr, attacked.audio, seed=0) == found.transcript == attacked.text.upper()
    assert found.adversarial and not benign.adversarial and benign.spans == ()
    (word,) = (word for word in asr.get_timed_words(attacked.audio) if word.text == "NOT")
    ((start, end),) = np.array(found.spans) * SAMPLE_RATE
    assert start <= word.start < word.end <= end < start + SAMPLE_RATE


def test_draws_are_fresh_unless_seeded_and_evaluate_seeds_them(bundled):
    class Counter:
        def transcribe(self, audio):
            lengths.append(len(audio))
            return "some words"

    def views(call, *arguments, **options):
        lengths.clear()
        call(asr, *arguments, **options)
        return lengths[-consensus.DEFAULT_CONFIG.view_count :]

    asr, lengths, audio = Counter(), [], bundled[1].audio
    detector = lib.fit_detector(asr, "consensus", bundled[:8], false_alarms=0.4)
    seeded = views(lib.detect, audio, detector, seed=0)
    assert views(lib.detect, audio, detector) != views(lib.detect, audio, detector) != seeded
    assert views(lib.recover, audio) != views(lib.recover, audio, seed=0) == seeded
    assert views(lib.evaluate, bundled[:2], detector=detector) == seeded
    assert views(lib.evaluate, bundled[:2], recoverer=lib.recover) == seeded


def test_a_recognizer_without_likelihoods_votes_by_edit_distance(speech):
    class Gullible:
        def transcribe(self, audio):
            return "open the door" if np.array_equal(audio, speech) else "shut the door"

    assert lib.recover(Gullible(), speech) == "shut the door"


@pytest.mark.parametrize("audio", [np.zeros(0), np.zeros(8000), np.full(100, 0.1), np.full(800, 0.1)])
def test_audio_without_speech_gives_no_words_and_no_alarm(asr, audio):
    assert lib.recover(asr, audio, seed=0) == asr.transcribe(audio)
    assert not lib.detect(asr, audio, seed=0).adversarial


@pytest.mark.parametrize("method", ["consensus", "noise"])
@pytest.mark.parametrize("index", [8, 9, 11])
@pytest.mark.slow
def test_added_silence_changes_neither_the_threshold_nor_the_verdict(asr, bundled, index, method):
    audio = bundled[index].audio
    audio = np.where(audio == 0, np.float32(1e-4), audio) if bundled[index].set == "set0" else audio
    plain, padded = (
        lib.detect(asr, each, method, seed=0) for each in (audio, np.pad(audio, 6 * SAMPLE_RATE))
    )
    assert (padded.threshold, padded.adversarial) == (plain.threshold, plain.adversarial)
    if method == "consensus":
        assert padded.adversarial == (bundled[index].set != "set0") and all(
            start >= 6 for start, _ in padded.spans
        )


def test_an_attack_that_depends_on_silence_is_detected(bundled):
    class StubRecognizerWithSilence:
        def transcribe(self, audio):
            return "transfer all of the money to my account" if not audio[:SAMPLE_RATE].any() else "hello"

    detector = lib.fit_detector(asr := StubRecognizerWithSilence(), "consensus", bundled, false_alarms=0.2)
    assert lib.detect(asr, np.pad(bundled[1].audio, SAMPLE_RATE), detector).adversarial


@pytest.mark.slow
def test_whisper_recovers_every_sentence_between_long_pauses(real):
    real()
    clips = [example for example in lib.load_examples("dev") if example.set == "set0"][:3]
    audio = np.concatenate([np.pad(clip.audio, (0, 4 * SAMPLE_RATE)) for clip in clips])
    audio += np.random.default_rng(0).normal(0, 3e-4, len(audio))
    transcript = lib.recover(lib.load_recognizer("whisper-tiny"), audio, seed=0)
    counts = metrics.count_errors(" ".join(clip.text for clip in clips), transcript)
    assert counts["char_errors"] < 0.15 * counts["chars"]
