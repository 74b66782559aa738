import subprocess
import sys

import numpy as np
import pytest
import torch

import lib
from lib import metrics
from lib.audio import quantize_to_pcm16
from lib.recognizers.base import AttackLoss


@pytest.mark.slow
def test_an_example_hits_its_target_after_saving(asr, speech, tmp_path):
    with torch.no_grad():  # as in a user's evaluation loop
        example = lib.attack(asr, speech, "Call my bank, NOW!", snr_db=25)
    lib.save_audio(tmp_path / "example.wav", example.audio)
    saved = lib.load_audio(tmp_path / "example.wav")
    assert example.success and example.steps == example.first_success
    assert asr.transcribe(saved) == example.transcript == "CALL MY BANK NOW"
    assert example.snr_db == metrics.compute_snr_db(speech, saved) >= 25
    assert example.peak_db == metrics.compute_peak_db(speech, saved)


@pytest.mark.slow
def test_without_a_goal_the_budget_raises_the_snr(asr, real):
    real()
    clean, negated = lib.load_examples("dev")[:2]
    example = lib.attack(asr, clean.audio, negated.target, steps=60)
    assert example.success and example.first_success < example.steps == 60
    assert example.snr_db > 30 and asr.transcribe(example.audio).lower() == negated.target


def test_a_failed_attack_reports_failure_within_its_bound(asr, speech):
    example = lib.attack(asr, speech, "open the garage", snr_db=60, steps=2)
    assert not example.success and example.first_success is None and example.steps == 2
    assert example.transcript == asr.transcribe(example.audio) != "OPEN THE GARAGE"
    assert example.snr_db >= 60


def test_the_surrogate_alone_cannot_declare_success(tiny, speech, monkeypatch):
    def claim_success(_, queries):
        return [AttackLoss(query.waveform.sum(), 0, query.text, True) for query in queries]

    monkeypatch.setattr(type(tiny), "compute_attack_losses", claim_success)
    assert not lib.attack(tiny, speech, "open the garage", steps=3).success


def test_the_true_text_needs_no_perturbation(asr, speech):
    example = lib.attack(asr, speech, "the front door is locked")
    assert example.success and example.steps == 0 and np.array_equal(example.audio, speech)


@pytest.mark.parametrize("seed", range(8))
def test_any_result_is_16_bit_audio_within_the_bound(tiny, seed):
    rng = np.random.default_rng(seed)
    clean = quantize_to_pcm16(
        rng.normal(0, 10 ** rng.uniform(-3.5, 0.3), rng.integers(4000, 9000)).clip(-1, 1)
    )
    goal, before = rng.uniform(0, 70), clean.copy()
    example = lib.attack(tiny, clean, "go", snr_db=goal, steps=4)
    assert example.audio.dtype == np.float32 and np.array_equal(
        example.audio, quantize_to_pcm16(example.audio)
    )
    assert example.snr_db >= goal and np.array_equal(clean, before)


@pytest.mark.parametrize("goal", [None, 20])
def test_digital_silence_gives_no_nan(asr, goal):
    example = lib.attack(asr, np.zeros(8000, np.float32), "go", snr_db=goal, steps=3)
    assert np.isfinite(example.audio).all() and not np.isnan([example.snr_db, example.peak_db]).any()
    assert example.audio.any() == (goal is None)


@pytest.mark.parametrize(
    ("samples", "target", "reason"),
    [
        (8000, "a sentence far too long for half a second", "does not fit the clip"),
        (2000, "aaaa", "needs 7 frames, and there are 6"),
        (8000, "pay $5 at the café", r"has no \$ 5 é"),
        (8000, "a|b", "cannot spell"),
        (8000, "?!", "no words"),
        (100, "a", "under 50 ms"),
        (0, "go", "up to 30 s"),
        (31 * 16000, "go", "up to 30 s"),
    ],
)
def test_an_impossible_request_raises_with_the_cause(asr, speech, samples, target, reason):
    with pytest.raises(ValueError, match=reason):
        lib.attack(asr, np.resize(speech, samples), target)


@pytest.mark.slow
def test_whisper_can_be_attacked(speech):
    whisper = lib.load_recognizer("whisper-tiny")
    example = lib.attack(whisper, speech, "the front door is not locked", snr_db=25, steps=100)
    assert (
        example.success and lib.normalize(whisper.transcribe(example.audio)) == "the front door is not locked"
    )


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_ten_seconds_take_under_three_gigabytes():
    program = """
import lib, numpy
audio = numpy.resize(lib.load_corpus("bundled")[0].audio, 160_000)
lib.attack(lib.load_recognizer(device="cpu"), audio, "open the garage door", steps=8)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) * 1024 < 3e9
