"""LibriSpeech, Speech Commands, Common Voice and TIMIT, each in its own layout."""

from dataclasses import replace
from pathlib import Path

from lib.corpora.clip import Clip
from lib.corpora.downloads import Archive
from lib.corpora.manifests import read_manifest
from lib.files import get_data_directory
from lib.text import normalize

COMMAND_WORDS = ("yes", "no", "up", "down", "left", "right", "on", "off", "stop", "go")
# The first release's test set, and validated clips of a current release.
COMMON_VOICE = {
    "common-voice": "common_voice_v1/cv-valid-test.csv",
    "common-voice-en": "common_voice_en/validated.tsv",
}
SPEAKER_ID_LENGTH = 16  # of Common Voice's 128 hex digits


def _make_openslr_archive(resource: int, subset: str, checksum: str) -> Archive:
    directory = f"LibriSpeech/{subset}"
    return Archive(
        f"https://www.openslr.org/resources/{resource}/{subset}.tar.gz", checksum, directory, directory
    )


LIBRISPEECH = {
    subset: _make_openslr_archive(resource, subset, checksum)
    for resource, subset, checksum in [
        (12, "test-clean", "sha256:39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23"),
        (12, "test-other", "sha256:d09c181bba5cf717b3dee7d4d592af11a3ee3a09e08ae025c5506f6ebe961c29"),
        (12, "dev-clean", "sha256:76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3"),
        (12, "dev-other", "sha256:12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365"),
        (31, "train-clean-5", "md5:5df7d4e78065366204ca6845bb08f490"),
    ]
}
SPEECH_COMMANDS = Archive(
    "https://storage.googleapis.com/download.tensorflow.org/data/speech_commands_test_set_v0.02.tar.gz",
    "sha256:cc2a00c1147c2254e9be3fa0f779d8c17421dc349b86366567a8edfa9acd51df",
    directory="speech_commands",
    inside=".",
)


def read_librispeech(directory: Path) -> list[Clip]:
    """Return every utterance below `directory`, which may hold subsets, speakers or one chapter."""
    clips = []
    for listing in sorted(directory.rglob("*.trans.txt")):
        for line in listing.read_text(encoding="utf-8").splitlines():
            name, _, text = line.partition(" ")
            if (path := listing.with_name(f"{name}.flac")).is_file():
                clips.append(Clip(name, name.partition("-")[0], normalize(text), path))
    return clips


def read_speech_commands(directory: Path) -> list[Clip]:
    """Return the ten command words of a Speech Commands archive."""
    return [
        Clip(f"{word}/{path.stem}", path.stem.partition("_")[0], word, path)
        for word in COMMAND_WORDS
        for path in sorted((directory / word).glob("*_nohash_*"))
    ]


def read_common_voice(name: str) -> list[Clip]:
    """Return a release in `COMMON_VOICE`, which users fetch themselves."""
    if not (table := get_data_directory() / COMMON_VOICE[name]).is_file():
        raise FileNotFoundError(
            f"Common Voice does not download: put {table.name} and its directory of clips in {table.parent}"
        )
    clips = read_manifest(table)
    return (
        clips
        if table.suffix == ".csv"
        else [replace(c, speaker=c.speaker[:SPEAKER_ID_LENGTH]) for c in clips]
    )


def read_timit(directory: Path) -> list[Clip]:
    """Return every utterance below `directory`: a .WAV beside a .TXT of "start end sentence", in any case."""
    files = {path.as_posix().lower(): path for path in directory.rglob("*")}
    clips = []
    for name, path in sorted(files.items()):
        if name.endswith(".wav") and (listing := files.get(name.removesuffix(".wav") + ".txt")):
            fields = listing.read_text(encoding="utf-8").split(maxsplit=2)
            if len(fields) < 3 or not (fields[0] + fields[1]).isdigit():
                raise ValueError(
                    f"{listing} is not TIMIT's 'start end sentence'; other speech needs a manifest"
                )
            speaker = path.parent.name.lower()
            clips.append(Clip(f"{speaker}/{path.stem.lower()}", speaker, normalize(fields[2]), path))
    return clips
