import hashlib
import io
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import soundfile

import lib
from lib.corpora import public
from lib.metrics import count_errors
from lib.recordings import find_recordings

PLAIN = 'path,text,speaker\na.wav,"Yes, it is.",ann\nsub/b.wav,Null,bob\n'


@pytest.fixture
def directory(tmp_path):
    for name in ("a.wav", "sub/b.wav", "clips/c.wav"):
        lib.save_audio(tmp_path / name, np.zeros(160))
    return tmp_path


def list_clips(source):
    return [(clip.id, clip.speaker, clip.text) for clip in lib.load_corpus(source)]


@pytest.mark.parametrize(
    "table",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        "My recordings,,\n\n" + PLAIN.replace("ann\n", "ann\n,,\n\n"),
        "Speaker; FILE ;Transcript;notes\nAnn;a.wav;Yes, it is.;x\nbob;sub\\b.wav;Null\n",
        "path\ttext\tspeaker\na.wav\tYes, it is.\tann\nsub/b.wav\tNull\tbob",
    ],
)
def test_a_manifest_reads_as_people_save_it(directory, table):
    (directory / "Manifest.CSV").write_bytes(table.encode())
    assert list_clips(directory) == [("a", "ann", "yes it is"), ("sub/b", "bob", "null")]


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        (b"name,words\na.wav,yes", "no header"),
        (b"path,text\nmissing.wav,yes", "line 2: no audio file 'missing.wav'"),
        (b"path,text\na.wav,", "a.wav has no transcript"),
        (b"path,text\na.wav,yes, it is", "more cells than the header"),
        (b'path,text\na.wav,"yes\nsub/b.wav,no', "line 2: a quotation mark"),
        (b"path,text\na.wav,yes\na.wav,no", "already listed"),
        (b"path,text,transcript\na.wav,yes,no", "several text columns"),
        (b"path,text\na.wav,caf\xe9", "not UTF-8"),
        (b"path,text\n", "no clips"),
    ],
)
def test_an_invalid_manifest_names_the_cause(directory, table, reason):
    (directory / "list.csv").write_bytes(table)
    with pytest.raises(ValueError, match=reason):
        lib.load_corpus(directory / "list.csv")


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ('path\ttext\na.wav\t"Yes, it\nsub/b.wav\tis not."\n', ["yes it", "is not"]),
        ('text\tpath\n"Yes, it\ta.wav\nis not."\tsub/b.wav\n', ["yes it", "is not"]),
        ('path\ttext\tspeaker\na.wav\t"Stop," he said\tann\n', ["stop he said"]),
        ('path,text,speaker\na.wav,"Stop," he said,ann\n', ["stop he said"]),
        ('"path"\t"text"\n"a.wav"\t"""Stop,""\nhe said"\n', ["stop he said"]),
        ("path\ttext\na.wav\tStop,\the said\n", ["stop he said"]),
        ("path,text,client_id\na.wav,yes,f00\n", ["yes"]),
        ("file_name,transcription\nsub/b.wav,yes\n", ["yes"]),
    ],
)
def test_quotation_marks_and_tabs_lose_no_text(directory, table, expected):
    (directory / "metadata.csv").write_text(table)
    assert [clip.text for clip in lib.load_corpus(directory)] == expected


def test_a_stray_tab_before_other_columns_is_refused(directory):
    (directory / "manifest.tsv").write_text(
        "path\ttext\tage\taccent\na.wav\tyes\t\t\nsub/b.wav\tno\tway\t\t\n"
    )
    with pytest.raises(ValueError, match="line 3: more cells"):
        lib.load_corpus(directory)


def test_common_voice_spontaneous_speech(tmp_path):
    lib.save_audio(tmp_path / "audios/1.wav", np.zeros(160))
    header = "client_id\taudio_id\taudio_file\tprompt\ttranscription\tvotes\n"
    rows = "f00\t1\t1.wav\tWhy?\tWell, [disfluency] because.\t1\nf00\t2\t2.wav\tWhy?\t\t0\n"
    (tmp_path / "ss-corpus-en.tsv").write_text(header + rows)
    assert list_clips(tmp_path) == [("1", "f00", "well because")]


@pytest.mark.parametrize("level", ["", "test-clean", "test-clean/1/2"])
def test_a_librispeech_directory_is_read_by_path(tmp_path, level):
    lib.save_audio(tmp_path / "test-clean/1/2/1-2-0.flac", np.zeros(160))
    (tmp_path / "test-clean/1/2/1-2.trans.txt").write_text("1-2-0 GO ON\n")
    assert list_clips(tmp_path / level) == [("1-2-0", "1", "go on")]


def test_todays_common_voice(directory):
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes\n"
    (directory / "test.tsv").write_text(header + 'f00\tc.wav\t7\t"Wait, she said.\t2\n')
    assert list_clips(directory / "test.tsv") == [("c", "f00", "wait she said")]


@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_timit_in_its_sphere_format(tmp_path, case):
    (speaker := tmp_path / case("test/dr1/fabc0")).mkdir(parents=True)
    soundfile.write(speaker / case("si1.wav"), np.full(800, 0.25), 16000, "PCM_16", format="NIST")
    (speaker / case("si1.txt")).write_text("0 800 Don't wait up.\n")
    assert list_clips(tmp_path) == [("fabc0/si1", "fabc0", "don't wait up")]
    assert np.array_equal(lib.load_corpus(tmp_path)[0].audio, np.full(800, 0.25))


def test_an_unknown_corpus_lists_the_known():
    with pytest.raises(ValueError, match="bundled, bundled-commands, bundled-numbers, test-clean"):
        lib.load_corpus("test_clean")


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Serves members as an archive on loopback, and gives the archive's address and checksum."""
    monkeypatch.setenv("MISHEARD_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def publish(members):
        with tarfile.open(tmp_path / "corpus.tar.gz", "w:gz") as tar:
            for name, content in members.items():
                (info := tarfile.TarInfo(name)).size = len(content)
                tar.addfile(info, io.BytesIO(content))
        checksum = hashlib.sha256((tmp_path / "corpus.tar.gz").read_bytes()).hexdigest()
        return {
            "url": f"http://127.0.0.1:{server.server_port}/corpus.tar.gz",
            "checksum": f"sha256:{checksum}",
        }

    yield publish
    server.shutdown()
    server.server_close()


def test_librispeech_downloads_once(serve, tmp_path, monkeypatch):
    chapter = "LibriSpeech/test-clean/1/2/1-2"
    served = serve({f"{chapter}.trans.txt": b"1-2-0 GO ON\n", f"{chapter}-0.flac": b""})
    monkeypatch.setitem(public.LIBRISPEECH, "test-clean", replace(public.LIBRISPEECH["test-clean"], **served))
    assert list_clips("test-clean") == [("1-2-0", "1", "go on")]
    (tmp_path / "corpus.tar.gz").unlink()
    assert list_clips("test-clean") == [("1-2-0", "1", "go on")]


def test_two_runs_at_once_download_speech_commands(serve, monkeypatch):
    served = serve({"./up/ab_nohash_0.wav": b"", "./_silence_/x_nohash_0.wav": b""})
    monkeypatch.setattr(public, "SPEECH_COMMANDS", replace(public.SPEECH_COMMANDS, **served))
    with ThreadPoolExecutor(2) as runs:
        assert list(runs.map(list_clips, ["speech-commands"] * 2)) == [[("up/ab_nohash_0", "ab", "up")]] * 2


@pytest.mark.parametrize(("fault", "reason"), [("checksum", "does not match"), ("url", "MISHEARD_DATA")])
def test_a_failed_download_leaves_no_corpus(serve, tmp_path, monkeypatch, fault, reason):
    served = serve({"./up/ab_nohash_0.wav": b""})
    served[fault] = served[fault][:-4] + "0000"
    monkeypatch.setattr(public, "SPEECH_COMMANDS", replace(public.SPEECH_COMMANDS, **served))
    with pytest.raises((OSError, ValueError), match=reason):
        lib.load_corpus("speech-commands")
    assert not list((tmp_path / "data").glob("[!.]*"))


@pytest.mark.parametrize(
    ("source", "path"),
    [
        ("test-clean", "LibriSpeech/test-clean"),
        ("speech-commands", "speech_commands"),
        (None, "common_voice_v1/cv-valid-test.csv"),
    ],
)
def test_real_corpora_pair_audio_with_its_text(asr, real, source, path):
    path = real(path)
    clips = lib.load_corpus(source or path)[:5]
    counts = [count_errors(clip.text, asr.transcribe(clip.audio)) for clip in clips]
    assert sum(count["char_errors"] for count in counts) < 0.4 * sum(count["chars"] for count in counts)


def test_find_recordings_lists_readable_files_and_errors(tmp_path, speech):
    for name in ("a é/Call $1.WAV", "b.flac", "out/earlier.wav", ".hidden.wav"):
        lib.save_audio(tmp_path / name, speech)
    (tmp_path / "empty.flac").touch()
    (tmp_path / "broken.mp3").write_text("not audio")
    (tmp_path / "notes.txt").touch()
    recordings, errors = find_recordings(tmp_path, skip=tmp_path / "out")
    assert [name for name in recordings if name not in errors] == ["a é/Call $1.WAV", "b.flac"]
    assert list(errors) == ["broken.mp3", "empty.flac"] and "is empty" in errors["empty.flac"]
    with pytest.raises(ValueError, match=r"broken\.mp3"):
        find_recordings(tmp_path / "broken.mp3")
