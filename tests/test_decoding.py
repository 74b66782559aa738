import re
from pathlib import Path

import numpy as np
import pytest
import soundfile

import lib
from lib import metrics
from lib.audio import SAMPLE_RATE, load_recording
from lib.recordings import list_media_files


def find_delay(audio, excerpt):
    """Return the index in `audio` at which `excerpt` fits best."""
    size = len(audio) + len(excerpt)
    return int(np.fft.irfft(np.fft.rfft(audio, size) * np.fft.rfft(excerpt, size).conj(), size).argmax())


def overwrite_bytes(path, fraction, count):
    contents = bytearray(path.read_bytes())
    start = int(fraction * len(contents))
    contents[start : start + count] = np.random.default_rng(0).bytes(count)
    path.write_bytes(contents)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("-ar 44100 -id3v2_version 0 -write_xing 0", "-ar 22050 -id3v2_version 0 -write_xing 0"),
        ("-ar 22050", "-ar 44100"),
        ("-ar 44100 -write_id3v1 1 -metadata title=a", "-ar 44100 -write_id3v1 1 -metadata title=b"),
        ("-ar 44100", "-ar 44100 -ac 2"),
    ],
)
def test_joined_mp3_files_keep_both_parts(tmp_path, run_ffmpeg, card, first, second):
    parts = [
        run_ffmpeg("-i", card.path, *each.split(), tmp_path / "a.mp3").read_bytes()
        for each in (first, second)
    ]
    (path := tmp_path / "joined.mp3").write_bytes(b"".join(parts))
    audio, length = lib.load_audio(path), len(card.audio)
    assert not load_recording(path).losses and 0 <= len(audio) - 2 * length < SAMPLE_RATE // 4
    for part in (audio[: length + 4000], audio[length:]):
        assert np.corrcoef(part[find_delay(part, card.audio) :][:length], card.audio)[0, 1] > 0.95


def test_a_flac_with_an_id3v1_tag_loses_no_sample(tmp_path, card):
    (path := tmp_path / "a.flac").write_bytes(card.path.read_bytes() + b"TAG" + bytes(125))
    assert np.array_equal(load_recording(path, allow_losses=False).channels[0], card.audio)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_a_big_endian_wav_equals_the_little_endian_one(tmp_path, speech, subtype):
    soundfile.write(tmp_path / "a.wav", speech, SAMPLE_RATE, subtype, endian="BIG")
    assert np.array_equal(lib.load_audio(tmp_path / "a.wav"), speech)


@pytest.mark.parametrize("name", ["2026-01-05T10:30:00.wav", "concat:a|b.wav", "-i %03d.flac", "a,b;c?.flac"])
def test_a_relative_path_is_never_a_url(tmp_path, monkeypatch, speech, name):
    monkeypatch.chdir(tmp_path)
    lib.save_audio(name, speech)
    assert np.array_equal(lib.load_audio(name), speech)


@pytest.mark.parametrize("channel_count", [8, 9, 33])
def test_speech_on_the_last_of_many_channels_is_read(tmp_path, speech, channel_count):
    soundfile.write(tmp_path / "a.wav", np.outer(speech, np.eye(channel_count)[-1]), SAMPLE_RATE)
    assert np.array_equal(lib.load_audio(tmp_path / "a.wav"), speech)


def test_speech_on_the_second_track_is_read(tmp_path, run_ffmpeg, card):
    options = "-filter_complex", "[0]volume=0[mute]", "-map", "[mute]", "-map", "0", "-c:a", "alac"
    assert np.array_equal(
        lib.load_audio(run_ffmpeg("-i", card.path, *options, tmp_path / "a.m4a")), card.audio
    )


@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.83])
def test_stereo_that_changes_polarity_keeps_its_speech(tmp_path, card, fraction):
    signs = np.where(np.arange(len(audio := card.audio)) < fraction * len(audio), 1, -1)
    soundfile.write(tmp_path / "a.wav", np.stack([audio, audio * signs], axis=1), SAMPLE_RATE)
    assert metrics.compute_snr_db(audio, lib.load_audio(tmp_path / "a.wav")) > 30


@pytest.mark.parametrize("fraction", [0.11, 0.5])
@pytest.mark.parametrize("name", ["a.ogg", "a.opus", "a.webm", "a.flac", "a.m4a", "a.mp3"])
def test_damage_keeps_later_times_and_is_named_with_its_position(
    tmp_path, run_ffmpeg, card, caplog, name, fraction
):
    codec = ["-c:a", "libvorbis"] if name == "a.ogg" else []
    intact = lib.load_audio(
        path := run_ffmpeg("-i", card.path, *codec, "-fflags", "+bitexact", tmp_path / name)
    )
    overwrite_bytes(path, fraction + 0.1 * (name == "a.flac"), 700)
    audio, start = lib.load_audio(path), len(intact) - 2 * SAMPLE_RATE
    assert abs(find_delay(audio, intact[start:]) - start) < SAMPLE_RATE // 20
    position = float(re.search(r"is damaged: .*? at ([\d.]+) s", caplog.text)[1])
    assert str(path) in caplog.text and abs(position - fraction * len(intact) / SAMPLE_RATE) < 1.5


@pytest.mark.parametrize("suffix", [".ogg", ".opus", ".webm", ".mkv", ".flac", ".mp3", ".wav"])
def test_truncation_is_named_and_an_intact_file_is_not(tmp_path, run_ffmpeg, card, suffix):
    path = run_ffmpeg("-i", card.path, tmp_path / f"a{suffix}")
    assert not load_recording(path).losses
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    with pytest.raises(ValueError, match=r"cut short at \d\.\d\d s"):
        load_recording(path, allow_losses=False)


def test_a_directory_lists_video_and_unknown_suffixes_and_counts_the_rest(tmp_path, run_ffmpeg, card):
    for name in ("a.MKV", "b.mov", "c.w64"):
        run_ffmpeg("-i", card.path, tmp_path / name)
    (tmp_path / "notes.txt").write_text("not audio")
    media, others = list_media_files(tmp_path)
    assert list(media) == ["a.MKV", "b.mov", "c.w64"] and others == [Path(tmp_path, "notes.txt")]


def test_every_sample_file_decodes_or_is_refused_by_name(real):
    for path in real("formats/scipy").glob("*.wav"):
        try:
            assert lib.load_audio(path).ndim == 1
        except ValueError as error:
            assert path.name in str(error) and re.search(r"eof|incomplete|(36|45|53)bit", path.name)
    little, big = (
        lib.load_audio(real(f"formats/scipy/test-44100Hz-{each}-1ch-4bytes.wav")) for each in ("le", "be")
    )
    assert np.array_equal(little, big)
