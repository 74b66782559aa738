import subprocess

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import lib
from lib import metrics
from lib.audio import compute_checksum, from_pcm, mix_channels, to_pcm, validate_audio


@given(arrays(np.int16, st.integers(0, 50)))
def test_16_bit_samples_survive_floats(pcm):
    assert np.array_equal(to_pcm(from_pcm(pcm)), pcm)
    assert compute_checksum(pcm) == compute_checksum(from_pcm(pcm).astype(np.float64))


def test_loud_samples_clip_and_do_not_wrap():
    assert to_pcm(np.array([1.0, 1.5, -1.5])).tolist() == [32767, 32767, -32768]


@pytest.mark.parametrize("name", ["a.wav", "né e.FLAC"])
def test_a_saved_file_reads_back_exactly(tmp_path, name):
    audio = from_pcm(np.random.default_rng(0).integers(-32768, 32768, 4001).astype(np.int16))
    lib.save_audio(tmp_path / name, audio)
    assert np.array_equal(lib.load_audio(tmp_path / name), audio)


def test_a_lossy_format_is_refused(tmp_path, speech):
    with pytest.raises(ValueError, match=r"only \.wav and \.flac"):
        lib.save_audio(tmp_path / "a.mp3", speech)


@pytest.mark.parametrize(("rate", "channels", "subtype"), [(44100, 2, "PCM_24"), (8000, 1, "FLOAT")])
def test_other_rates_and_channels_give_the_same_tone(tmp_path, rate, channels, subtype):
    def make_tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    soundfile.write(tmp_path / "a.wav", np.tile(make_tone(rate)[:, None], channels), rate, subtype)
    audio = lib.load_audio(tmp_path / "a.wav")
    assert audio.shape == (16000,) and audio.dtype == np.float32
    assert np.allclose(audio[100:-100], make_tone(16000)[100:-100], atol=2e-3)


def encode(audio, path, *options):
    lib.save_audio(source := path.with_name("source.wav"), audio)
    subprocess.run(["ffmpeg", "-v", "error", "-i", source, *options, path], check=True)
    return path


@pytest.mark.parametrize(
    ("suffix", "codec", "least_db"),
    [
        *((".WAV", f"pcm_{depth}", 30) for depth in ("s16le", "s24le", "s32le", "f32le", "f64le")),
        *((".wav", f"pcm_{depth}", 20) for depth in ("u8", "mulaw")),
        (".Flac", "flac", 30),
        (".MP3", "libmp3lame", 15),
        (".ogg", "libvorbis", 15),
        (".opus", "libopus", 15),
        (".M4A", "aac", 15),
        (".webm", "libopus", 15),
    ],
)
def test_speech_on_one_channel_of_any_format_is_the_same_speech(tmp_path, speech, suffix, codec, least_db):
    options = "-af", "pan=stereo|c1=c0", "-ar", "48000", "-c:a", codec
    audio = lib.load_audio(encode(speech, tmp_path / f"l'été 2{suffix}", *options))
    assert (
        0 <= len(audio) - len(speech) < 400
        and metrics.compute_snr_db(speech, audio[: len(speech)]) > least_db
    )


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".webm"])
@pytest.mark.parametrize("fraction", [0, 0.002, 0.7])
def test_a_truncated_file_gives_its_start_or_an_error(tmp_path, speech, suffix, fraction):
    whole = lib.load_audio(path := encode(speech, tmp_path / f"cut{suffix}"))
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    try:
        start = np.trim_zeros(lib.load_audio(path), "b")[:-500]  # a packet that is cut becomes silence
    except ValueError as error:
        assert str(path) in str(error) and ("cut short" if fraction else "empty") in str(error)
    else:
        assert len(start) < len(whole) and np.allclose(start, whole[: len(start)], atol=1e-4)


@given(arrays(np.int16, 40), st.sampled_from([(1, 1), (0, 1), (1, -1), (1, 0, 0, 1)]))
def test_copies_of_a_channel_mix_to_it_whatever_their_phase_or_other_channels(pcm, gains):
    assert np.array_equal(mix_channels(np.outer(gains, audio := from_pcm(pcm)).astype(np.float32)), audio)


def test_two_voices_are_both_kept_however_unequal():
    assert mix_channels(np.float32([[0.5, 0], [0, 0.25]])).tolist() == [0.25, 0.125]
    assert mix_channels(np.float32([[0.5, 0], [0, 2**-10]])).tolist() == [0.5, 2**-10]


def test_a_file_of_non_finite_samples_is_named(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.full(900, np.inf), 16000, "FLOAT")
    with pytest.raises(ValueError, match=r"a\.wav.*NaN or infinite"):
        lib.load_audio(tmp_path / "a.wav")


def test_everyday_files_from_other_encoders_agree(real):
    lengths = [len(lib.load_audio(path)) for path in real("formats/audiofile").glob("gs-*")]
    assert len(lengths) == 4 and np.ptp(lengths) < 800


@pytest.mark.parametrize(
    "given",
    [
        np.array([16384, -8192], ">i2"),
        np.array([[0.5], [-0.25]]),
        torch.tensor([[0.5, -0.25]], requires_grad=True),
        torch.tensor([0.5, -0.25], dtype=torch.bfloat16),
        torch.tensor([16384, -8192], dtype=torch.int16),
    ],
)
def test_arrays_and_tensors_are_converted(given):
    assert validate_audio(given).dtype == np.float32 and validate_audio(given).tolist() == [0.5, -0.25]


def test_a_file_that_is_not_audio_is_named(tmp_path):
    (tmp_path / "notes.wav").write_text("not audio")
    with pytest.raises(ValueError, match=r"notes\.wav"):
        lib.load_audio(tmp_path / "notes.wav")
    with pytest.raises(FileNotFoundError, match="absent"):
        lib.load_audio(tmp_path / "absent.wav")


@pytest.mark.parametrize(
    ("array", "reason"),
    [
        (np.zeros((2, 9)), "one channel"),
        ([np.nan], "NaN"),
        ([3000.0], "divide"),
        ([1, 2], "int16"),
        ("a.wav", "load_audio"),
    ],
)
def test_ambiguous_arrays_are_refused(array, reason):
    with pytest.raises(ValueError, match=reason):
        validate_audio(array)


def test_distortion_has_known_answers():
    clean = np.array([0.5, -0.5, 0.5, -0.5], np.float32)
    attacked = clean + np.array([0.1, 0, 0, 0], np.float32)
    assert metrics.compute_snr_db(clean, attacked) == pytest.approx(20, abs=1e-4)
    assert metrics.compute_peak_db(clean, attacked) == pytest.approx(-13.9794, abs=1e-4)
    assert (metrics.compute_snr_db(clean, clean), metrics.compute_peak_db(clean, clean)) == (np.inf, -np.inf)
    assert (metrics.compute_snr_db(0 * clean, clean), metrics.compute_peak_db(0 * clean, clean)) == (
        -np.inf,
        np.inf,
    )
