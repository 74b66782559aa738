import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lib import segmentation
from lib.audio import SAMPLE_RATE

spans = st.lists(st.tuples(st.integers(0, 300), st.integers(0, 300)), max_size=6)


@given(spans)
def test_merge_spans_keeps_the_same_samples_in_order(given_spans):
    indices = [index for span in segmentation.merge_spans(given_spans) for index in range(*span)]
    assert indices == sorted({index for span in given_spans for index in range(*span)})


@given(spans, st.integers(0, 300), st.integers(0, 300))
def test_map_to_source_inverts_concatenation(given_spans, start, end):
    source, segments = np.arange(300), segmentation.merge_spans(given_spans)
    parts = list(segmentation.map_to_source((start, end), segments))
    expected = segmentation.concatenate_spans(source, segments)[start:end]
    assert np.array_equal(segmentation.concatenate_spans(source, parts), expected)


@pytest.mark.parametrize("noise_level", [0, 1e-4])
@pytest.mark.parametrize("gain_db", [0, -30])
def test_quiet_speech_is_found_and_levelled_and_pauses_are_not(speech, noise_level, gain_db):
    pause = np.zeros(2 * SAMPLE_RATE)
    audio = np.concatenate([speech, pause, speech * 10 ** (gain_db / 20), pause])
    audio = (audio + np.random.default_rng(0).normal(0, noise_level, len(audio))).astype(np.float32)
    first, second = segmentation.find_utterances(audio)
    assert np.allclose(np.subtract(second, first), len(speech) + len(pause), atol=SAMPLE_RATE // 5)
    loud, quiet = (segmentation.level_speech(audio)[slice(*span)].std() for span in (first, second))
    assert quiet == pytest.approx(loud, rel=0.2)


@given(st.integers(SAMPLE_RATE // 2, 20 * SAMPLE_RATE), st.booleans())
def test_digital_silence_does_not_count_as_speech(sample_count, is_before):
    audio = np.sin(np.arange(1, 20_000, dtype=np.float32))
    padded = np.pad(audio, (sample_count, 0) if is_before else (0, sample_count))
    assert np.array_equal(segmentation.remove_digital_silence(padded), audio)
    assert segmentation.count_speech_samples(padded) == len(audio)
