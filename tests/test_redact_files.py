"""`lib.redact_file` and `misheard redact`. A stub search stands in for the models, except where noted."""

import shutil

import av
import numpy as np
import pandas as pd
import pytest
import soundfile

import lib
from lib import cli, metrics
from lib.audio import SAMPLE_RATE, load_recording
from lib.cli import main
from lib.privacy import redaction
from lib.privacy.search import NUMBERS, SearchResult

START, END = 2 * SAMPLE_RATE, 3 * SAMPLE_RATE


@pytest.fixture
def searches(monkeypatch):
    """Makes the first entry match 2 to 3 s of a file's first channel, and lists the channels searched."""
    searched = []

    class StubSearcher:
        def __init__(self, _asr, entries):
            self.names, self.spans = entries or [NUMBERS], [(START, END)]

        def search(self, audio):
            searched.append(audio)
            spans, self.spans = self.spans, []
            return SearchResult({name: [] for name in self.names} | {self.names[0]: spans}, [])

    monkeypatch.setattr(redaction, "Searcher", StubSearcher)
    monkeypatch.setattr(cli, "_load_model", lambda _name: None)
    return searched


@pytest.fixture(scope="module")
def call(tmp_path_factory, card):
    """A stereo WAV with a different voice on each channel."""
    other = np.resize(lib.load_corpus("bundled-numbers")[9].audio, len(card.audio))
    soundfile.write(
        path := tmp_path_factory.mktemp("call") / "call.wav", np.stack([card.audio, other], 1), SAMPLE_RATE
    )
    return path


def describe_streams(path):
    with av.open(path) as container:
        audio = [each.codec_context for each in container.streams.audio]
        return container.format.name, [
            (each.name, each.sample_rate, each.channels, each.format.name) for each in audio
        ]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(
            ("a.wav", f"-c:a pcm_{kind} -ar 44100")
            for kind in ("s16le", "s24le", "s32le", "f32le", "f64le", "u8")
        ),
        ("a.wav", "-c:a pcm_mulaw -ar 8000"),
        ("a.wav", "-c:a pcm_alaw -ar 8000"),
        ("a.FLAC", "-ar 48000 -sample_fmt s32"),
        ("a.flac", ""),
        ("a.flac", "-af volume=0.7:precision=double -sample_fmt s32 -bits_per_raw_sample 32 -strict -2"),
        ("a.aiff", ""),
        ("a.m4a", "-c:a alac"),
    ],
)
def test_a_lossless_file_changes_only_inside_its_spans(tmp_path, run_ffmpeg, call, searches, name, options):
    source = run_ffmpeg("-i", call, *options.split(), tmp_path / name)
    result = lib.redact_file(None, source, output := tmp_path / "out" / name, mask="silence")
    assert result.spans == [(0, 2, 3, "number")] and describe_streams(output) == describe_streams(source)
    (before, rate), (after, _) = (
        soundfile.read(run_ffmpeg("-i", path, "-c:a", "pcm_f64le", tmp_path / "decoded.wav"))
        for path in (source, output)
    )
    assert np.abs(after[2 * rate : 3 * rate, 0]).max() < 3e-4  # A-law has no zero
    before[2 * rate : 3 * rate, 0] = after[2 * rate : 3 * rate, 0]
    assert np.array_equal(before, after)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp3", "-ar 44100"),
        ("a.mp3", "-ar 8000 -q:a 4"),
        ("a.ogg", "-c:a libvorbis"),
        ("a.opus", ""),
        ("a.webm", ""),
        ("a.m4a", "-ar 44100"),
        ("a.aac", ""),
        ("a.wav", "-c:a adpcm_ima_wav"),
        ("a.mkv", "-c:a ac3 -ar 48000"),
    ],
)
def test_a_lossy_file_keeps_its_format_and_timing_and_loses_its_tags(
    tmp_path, run_ffmpeg, call, searches, name, options
):
    tags = "-metadata", "title=pin 4821", "-metadata:s:a", "comment=pin 4821"
    source = run_ffmpeg("-i", call, *options.split(), *tags, tmp_path / name)
    lib.redact_file(None, source, output := tmp_path / "out" / name, mask="silence")
    assert describe_streams(output) == describe_streams(source) and b"pin 4821" not in output.read_bytes()
    before, after = (load_recording(path, allow_losses=False).channels for path in (source, output))
    assert abs(len(after[0]) - len(before[0])) < SAMPLE_RATE // 25
    assert metrics.compute_snr_db(before[1][: 6 * SAMPLE_RATE], after[1][: 6 * SAMPLE_RATE]) > 10
    assert after[0][START + 1600 : END - 1600].std() < 0.05 * before[0][START:END].std()


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv"])
def test_video_is_copied_and_every_audio_track_is_redacted(tmp_path, run_ffmpeg, card, searches, name):
    (subtitles := tmp_path / "a.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\npin 4821\n")
    inputs = "-f", "lavfi", "-i", "testsrc=d=5:s=64x48", "-i", card.path, "-i", subtitles
    subtitle_codec = "srt" if "mkv" in name else "mov_text"
    options = f"-map 0 -map 1 -map 1 -map 2 -c:v mpeg4 -bf 2 -c:a alac -c:s {subtitle_codec}"
    source = run_ffmpeg(*inputs, *options.split(), tmp_path / name)
    result = lib.redact_file(None, source, output := tmp_path / "out" / name)

    def read_video(path):
        with av.open(path) as container:
            return [
                (each.pts * each.time_base, bytes(each)) for each in container.demux(video=0) if each.size
            ]

    assert read_video(output) == read_video(source) and b"pin 4821" not in output.read_bytes()
    assert [span.channel for span in result.spans] == [0, 1] and len(searches) == 1
    for channel in load_recording(output).channels:
        assert np.abs(np.fft.rfft(channel[START:END])).argmax() == 1000  # the tone, in Hz
        assert np.array_equal(channel[END : len(card.audio)], card.audio[END:])


def test_an_echo_on_another_channel_is_masked_at_its_own_time(tmp_path, card, searches):
    echo = 0.01 * np.roll(card.audio, SAMPLE_RATE // 4)
    soundfile.write(tmp_path / "a.wav", np.stack([card.audio, echo, *[0 * echo] * 7], axis=1), SAMPLE_RATE)
    result = lib.redact_file(None, tmp_path / "a.wav", tmp_path / "b.wav", padding=0.5)
    assert result.spans == [(0, 1.5, 3.5, "number"), (1, 1.75, 3.75, "number")]
    assert soundfile.info(tmp_path / "b.wav").channels == 9


def test_the_input_is_never_overwritten(tmp_path, call, searches, capsys):
    source = shutil.copy(call, tmp_path / "a.wav")
    (tmp_path / "link.wav").hardlink_to(source)
    for output in (source, tmp_path / "link.wav"):
        with pytest.raises(ValueError, match="never overwritten"):
            lib.redact_file(None, source, output)
    assert main(["redact", str(tmp_path), "--output", str(tmp_path)]) == 2
    assert main(["redact", str(source), "--output", str(tmp_path / "out"), "--report", str(source)]) == 2
    assert main(["redact", str(tmp_path / "typo/a.wav"), "--output", str(tmp_path)]) == 1
    assert (
        source.read_bytes() == call.read_bytes() and capsys.readouterr().err.count("never overwritten") == 2
    )


def test_two_inputs_of_one_name_are_refused(tmp_path, call, searches, capsys):
    assert (
        main(["redact", str(call), str(shutil.copy(call, tmp_path)), "--output", str(tmp_path / "out")]) == 2
    )
    assert "would both be written" in capsys.readouterr().err and not searches


def test_the_command_fails_closed_reports_and_resumes(tmp_path, call, searches, capsys):
    (inputs := tmp_path / "calls" / "sub").mkdir(parents=True)
    for name in ("=a.wav", "b.wav"):
        shutil.copy(call, inputs / name)
    (inputs / "notes.txt").touch()
    output, report = tmp_path / "calls" / "{clean}", tmp_path / "report.csv"
    command = [
        "redact",
        str(inputs.parent),
        "--output",
        str(output),
        "--report",
        str(report),
        "--words",
        "Geoff",
        "0042",
    ]
    assert main(command) == 0 and (output / "sub/b.wav").is_file()
    printed = capsys.readouterr()
    assert "not found: '0042'" in printed.err and "Wrote 2 of 2" in printed.out and "Skipped 1" in printed.out

    (inputs / "b.wav").write_bytes(call.read_bytes()[:200_000])
    searches.clear()
    assert main(command) == 1 and not searches
    assert [path.name for path in output.rglob("*.*")] == ["=a.wav"]
    printed = capsys.readouterr()
    assert "b.wav is damaged: it is cut short at 3.12 s" in printed.err and "not found: '0042'" in printed.err
    expected = {"file": str(inputs / "=a.wav"), "channel": 0, "start": 2, "end": 3, "category": "word"}
    assert pd.read_csv(report).to_dict("records") == [expected]

    (output / "sub/=a.wav").write_bytes(call.read_bytes())
    for options in ([], ["--padding", "0.1"], ["--mask", "silence"], ["--words", "Lee"]):
        searches.clear()
        assert main([*command, *options]) == 1 and searches


@pytest.mark.slow
def test_digits_under_the_other_party_are_hidden_by_the_real_models(tmp_path, asr, card, speech):
    other = 2 * np.resize(speech, len(card.audio))
    soundfile.write(tmp_path / "a.wav", np.stack([other, 0.2 * card.audio], axis=1), SAMPLE_RATE)
    (span,) = lib.redact_file(asr, tmp_path / "a.wav", tmp_path / "b.wav").spans
    assert span.channel == 1 and span.end - span.start > 4
    assert "THREE" not in asr.transcribe(load_recording(tmp_path / "b.wav").channels[1])
