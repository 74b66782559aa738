import subprocess
import sys

import jiwer
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import lib
from lib.audio import SAMPLE_RATE
from lib.defenses import consensus
from lib.defenses.detection import fit_consensus
from lib.examples import load_digit_examples
from lib.privacy.windows import CONTEXT_SAMPLES, WINDOW_SAMPLES
from lib.recognizers import kernels, windows


@settings(max_examples=25)
@given(
    st.integers(windows.MAX_UNWINDOWED_SAMPLES + 1, 120 * SAMPLE_RATE),
    st.sampled_from([320, 1280]),
    st.integers(0, 99),
)
def test_no_letter_is_lost_or_doubled_though_each_window_times_them_otherwise(samples, hop, seed):
    rng = np.random.default_rng(seed)
    output = rng.integers(1, 30, samples // hop // 5 - 1)
    clock = np.arange(samples) // hop  # stands for the audio, so that a window knows where it lies

    def compute_logits(window):
        path = np.zeros(samples // hop + 2, int)
        path[5 * np.arange(len(output)) + 2 + rng.choice([-1, 0, 0, 0, 1], len(output))] = output
        return torch.eye(30)[path[window[0] : window[0] + (len(window) - 80) // hop]]

    path = windows.compute_windowed_logits(compute_logits, clock, blank=0).argmax(-1)
    assert len(path) == (samples - 80) // hop and path[path != 0].tolist() == output.tolist()


@pytest.mark.parametrize("seconds", [60, 600, 3600])
def test_the_false_alarm_rate_holds_for_a_recording_of_any_length(seconds):
    rng = np.random.default_rng(0)

    def draw_scores(*shape):  # for utterances of 2 s: mostly none, with an exponential tail
        return rng.exponential(7, shape) * (rng.random(shape) < 0.2)

    detector, highest = fit_consensus(draw_scores(20_000), 0.01, None), draw_scores(2000, seconds // 2).max(1)
    assert (highest > detector.threshold).mean() > 0.2
    assert 0.002 < (highest > detector.scale_threshold(seconds * SAMPLE_RATE).threshold).mean() < 0.02
    assert detector.scale_threshold(consensus.DEFAULT_CONFIG.segment_samples) == detector


def test_any_recognizer_is_scored_in_segments_and_the_suspect_one_is_named(bundled):
    class StubRecognizer:
        def transcribe(self, audio):
            return "open the door" if (audio == 0.9375).any() else "hello"

    audio = np.resize(bundled[0].audio, 100 * SAMPLE_RATE)
    audio[70 * SAMPLE_RATE] = 0.9375
    detector = lib.fit_detector(asr := StubRecognizer(), "consensus", bundled, false_alarms=0.2)
    ((start, end),) = lib.detect(asr, audio, detector, seed=0).spans
    assert start < 70 < end <= start + 30


@pytest.mark.slow
def test_real_speech_loses_no_word_at_segment_boundaries(asr, real):
    real()
    clips = sorted(load_digit_examples("test-clean"), key=lambda clip: clip.clip)[:8]
    audio = np.concatenate([clip.audio for clip in clips])
    found = lib.detect(asr, audio, seed=0)
    assert len(audio) > 2 * windows.WINDOW_SAMPLES and not found.adversarial
    one_by_one = " ".join(asr.transcribe(clip.audio) for clip in clips)
    for transcript in (asr.transcribe(audio), found.transcript):
        output = " ".join(clip.text for clip in clips)
        whole, apart = (jiwer.process_words(output, lib.normalize(text)) for text in (transcript, one_by_one))
        assert whole.deletions <= apart.deletions + 1 and whole.wer <= apart.wer + 0.02


@pytest.mark.slow
@pytest.mark.parametrize("join", [WINDOW_SAMPLES - 2 * CONTEXT_SAMPLES, WINDOW_SAMPLES])
def test_no_digit_leaks_at_segment_boundaries(asr, speech, join):
    card = lib.load_corpus("bundled-numbers")[0].audio
    lead = np.resize(speech, join - 3 * SAMPLE_RATE)
    result = lib.redact(asr, np.concatenate([lead, card, speech]))
    alone = lib.redact(asr, card).spans
    assert np.allclose(np.array(result.spans) - len(lead) / SAMPLE_RATE, alone, atol=0.15)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(
    ("call", "seconds"), [("asr.transcribe(audio)", 360), ("lib.recover(asr, audio)", 200)]
)
def test_minutes_of_speech_need_the_memory_of_one_segment(call, seconds):
    program = f"""
import lib, numpy
asr, speech = lib.load_recognizer(device="cpu"), lib.load_corpus("bundled")[0].audio
audio = numpy.tile(speech, count := {seconds} * 16000 // len(speech))
print({call}.split().count("SAFE") / count)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    fraction, kilobytes = map(float, subprocess.check_output([sys.executable, "-c", program]).split())
    max_kilobytes = (
        2.5e6 if kernels.get_fastest_dtype() == torch.bfloat16 else 2.8e6
    )  # the views' model is larger
    assert fraction == 1 and kilobytes < max_kilobytes
