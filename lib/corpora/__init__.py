"""Speech with true transcripts."""

from pathlib import Path

from lib.corpora import public
from lib.corpora.clip import Clip
from lib.corpora.downloads import fetch
from lib.corpora.manifests import read_manifest
from lib.corpora.public import LIBRISPEECH
from lib.files import BUNDLED

__all__ = ["Clip", "load_corpus"]

SYNTHETIC = {
    "bundled": BUNDLED,
    "bundled-commands": BUNDLED / "commands",
    "bundled-numbers": BUNDLED / "numbers",
}
NAMES = (*SYNTHETIC, *LIBRISPEECH, "speech-commands", *public.COMMON_VOICE)
TABLE_PATTERNS = ("manifest.[ct]sv", "metadata.csv", "ss-corpus-*.tsv")


def _read_directory(directory: Path) -> list[Clip]:
    for pattern in TABLE_PATTERNS:
        tables = list(directory.glob(pattern, case_sensitive=False))
        if len(tables) > 1:
            raise ValueError(f"{directory} holds several manifests: give the path of one")
        if tables:
            return read_manifest(tables[0])
    return (
        public.read_librispeech(directory)
        or public.read_speech_commands(directory)
        or public.read_timit(directory)
    )


def load_corpus(source: str | Path) -> list[Clip]:
    """Return the clips of a corpus.

    Args:
        source: A name in `NAMES`; a manifest or a Common Voice table; or a directory that holds a table in
            `TABLE_PATTERNS`, LibriSpeech, Speech Commands or TIMIT. By name, LibriSpeech and Speech Commands
            download on first use.

    Returns:
        Clips with `id`, `speaker`, `text`, `written`, `path` and `audio`.

    Example:
        >>> lib.load_corpus("bundled")[0].text
    """
    if source in SYNTHETIC:
        return read_manifest(SYNTHETIC[str(source)] / "manifest.csv")
    if source in public.COMMON_VOICE:
        return public.read_common_voice(str(source))
    if source in LIBRISPEECH:
        return public.read_librispeech(fetch(LIBRISPEECH[str(source)]))
    if source == "speech-commands":
        return public.read_speech_commands(fetch(public.SPEECH_COMMANDS))
    path = Path(source).expanduser().absolute()
    if not path.exists():
        raise ValueError(
            f"unknown corpus {str(source)!r}: give {', '.join(NAMES)}, a manifest or a directory"
        )
    if not (clips := read_manifest(path) if path.is_file() else _read_directory(path)):
        raise ValueError(
            f"found no clips in {path}: give a table that lists some, or a directory of LibriSpeech, "
            "Speech Commands or TIMIT"
        )
    return clips
