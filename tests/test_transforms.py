from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lib.audio import FULL_SCALE
from lib.defenses.conditions import condition
from lib.defenses.noise import BASELINES
from lib.metrics import compute_snr_db
from lib.transforms import apply_transform, chain, median_smooth, quantize, wavelet_denoise

FILTERS = [
    partial(quantize, step=16),
    partial(median_smooth, window=4),
    partial(median_smooth, window=5),
    partial(wavelet_denoise, wavelet="db6", level=5),
    partial(wavelet_denoise, wavelet="db2", level=2, mode="hard"),
]


def convert_units(*values):
    return np.array(values, np.float32) / FULL_SCALE


def test_quantization_has_known_answers():
    assert np.array_equal(quantize(convert_units(7, 9, -23, -25), 16), convert_units(0, 16, -16, -32))


@pytest.mark.parametrize(
    ("window", "expected"),
    [(1, (4, 3, 5, 2, 8, 9, 1)), (3, (3, 4, 3, 5, 8, 8, 1)), (4, (1.5, 3.5, 3.5, 4, 6.5, 5, 4.5))],
)
def test_the_median_has_known_answers(window, expected):
    assert np.array_equal(median_smooth(convert_units(4, 3, 5, 2, 8, 9, 1), window), convert_units(*expected))


@pytest.mark.parametrize(("mode", "kept"), [("hard", 10), ("soft", 10 - np.sqrt(2 * np.log(8)) / 0.6745)])
def test_haar_denoising_has_known_answers(mode, kept):
    # Each pair is its mean plus and minus a detail: 1, 1, 1 and 10.
    denoised = wavelet_denoise(convert_units(3, 1, 5, 3, 1, -1, 10, -10), "db1", 1, mode)
    assert denoised * FULL_SCALE == pytest.approx([2, 2, 4, 4, 0, 0, kept, -kept], abs=1e-4)


@pytest.mark.parametrize("transform", FILTERS)
@pytest.mark.parametrize("length", [0, 1, 2, 7, 1001])
def test_length_and_silence_are_kept(transform, length):
    noise = np.random.default_rng(length).uniform(-0.1, 0.1, length).astype(np.float32)
    assert transform(noise).shape == (length,) and transform(noise).dtype == np.float32
    assert np.array_equal(transform(0 * noise), 0 * noise)


@pytest.mark.parametrize("transform", FILTERS)
def test_speech_keeps_its_scale_and_its_digital_silence(transform, speech):
    filtered = transform(speech)
    assert 5 < compute_snr_db(speech, filtered) < np.inf and not filtered[:1000].any()


def test_both_filters_of_a_chain_act_in_order(speech):
    first, second = FILTERS[2], FILTERS[3]
    chained = chain(first, second)(speech)
    assert np.array_equal(chained, second(first(speech)))
    assert not any(np.array_equal(chained, other(speech)) for other in (first, second, chain(second, first)))


def make_tone(hertz, seconds=0.5):
    return (0.3 * np.sin(2 * np.pi * hertz * np.arange(int(16000 * seconds)) / 16000)).astype(np.float32)


def measure_gain(transform, hertz):
    return transform(make_tone(hertz))[500:-500].std() / make_tone(hertz)[500:-500].std()


@pytest.mark.parametrize(("name", "deviation"), [("uniform 300", 300 / 3**0.5), ("Gaussian 300", 300)])
def test_noise_has_its_level_and_follows_its_seed(name, deviation):
    silence = np.zeros(50000, np.float32)
    first, again, other = (apply_transform(condition(name), silence, seed) * 32768 for seed in (0, 0, 1))
    redrawn = apply_transform(condition(f"{name}, seed 1"), silence, 0) * 32768
    assert [first.std(), redrawn.std()] == pytest.approx([deviation] * 2, rel=0.02) and abs(first.mean()) < 5
    assert (np.abs(first).max() <= 300) == name.startswith("uniform")
    assert np.array_equal(first, again) and np.abs(np.corrcoef([first, other, redrawn])[0, 1:]).max() < 0.02


def test_a_chain_passes_its_generator_on():
    alone, chained = (
        apply_transform(condition(name), make_tone(440), 3) for name in ("uniform 50", "none then uniform 50")
    )
    assert np.array_equal(alone, chained)


def test_8_bit_reduction_drops_the_low_byte_where_quan_256_rounds():
    audio = np.array([255, 256, -1, -32768, 32767, 700], np.int16)
    assert list(condition("8-bit reduction")(audio) * 32768) == [0, 256, -256, -32768, 32512, 512]
    assert list(condition("Quan-256")(audio) * 32768) == [256, 256, 0, -32768, 32768, 768]


def test_the_low_pass_filter_is_second_order_butterworth():
    for hertz in (200, 4000, 6000):
        expected = (1 + np.tan(np.pi * hertz / 16000) ** 4) ** -0.5
        assert measure_gain(condition("low-pass filter"), hertz) == pytest.approx(expected, rel=0.01)


def test_down_sampling_keeps_the_low_band_in_place_and_drops_the_high():
    down_sample = condition("down-sampling")
    assert (
        np.abs(down_sample(make_tone(1000)) - make_tone(1000))[100:-100].max() < 2e-3
        and measure_gain(down_sample, 6000) < 0.01
    )


def test_silence_removal_cuts_only_the_quiet_frames():
    loud, soft, quiet = (make_tone(500, 0.1) * np.float32(10 ** (-db / 20)) for db in (0, 25, 35))
    kept = condition("silence removal")(np.concatenate([quiet, loud, 0 * loud, soft, quiet[:77]]))
    assert np.array_equal(kept, np.concatenate([loud, soft]))


@pytest.mark.parametrize("name", [*BASELINES, "uniform 10", "Gaussian 10"])
@given(pcm=arrays(np.int16, st.integers(0, 700)))
def test_dongs_transforms_take_any_audio(name, pcm):
    output = apply_transform(condition(name), pcm, 0)
    assert output.dtype == np.float32
    assert len(output) <= len(pcm) if name == "silence removal" else len(output) == len(pcm)
