"""`lib.load_examples`: find stored attacks, and filter them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from lib import files, migration, splits
from lib.examples import (
    REFERENCE_CORPUS,
    Example,
    list_attack_examples,
    load_attack_candidates,
    load_stored_examples,
    make_clean_example,
    select_split,
)
from lib.store import read_experiment
from lib.tables import Table

SUITE = "suite"
DEFAULT_MODEL = "wav2vec2"
SPEECH_CORPORA = (REFERENCE_CORPUS, "common-voice", "common-voice-en")


def _read_tables(directories: Iterable[Path], names: Sequence[str]) -> Table:
    table = Table()
    for directory in directories:
        for path in sorted(
            {path.with_suffix(".csv") for name in names for path in directory.rglob(f"{name}.*")}
        ):
            table.update(read_experiment(path))
    return table


def _list_examples(table: Table, corpus: str | Path | None) -> list[Example]:
    """A format 1 row names no corpus, so its clip is looked up in the lists."""
    rows = [row for each in table.rows.values() for row in each.values()]
    clean = [make_clean_example(row, str(corpus or row["corpus"])) for row in rows if "corpus" in row]
    if len(clean) < len(rows):
        listed = [path.parent.name for path in sorted(files.RESULTS.glob("*/clips.csv"))]
        clean += (
            each for name in ([str(corpus)] if corpus else listed) for each in load_attack_candidates(name)
        )
    if missing := {row["clip"] for row in rows} - {example.clip for example in clean}:
        raise ValueError(f"there are attacks on {min(missing)}, of an unknown corpus: pass it as corpus=")
    unique = {(example.clip, example.checksum): example for example in clean}
    return list(
        list_attack_examples(table, sorted(unique.values(), key=lambda each: (each.corpus, each.clip)))
    )


def _load_directory(directory: Path, corpus: str | Path | None) -> list[Example]:
    if not directory.is_dir():
        raise ValueError(
            f"unknown examples {directory.name!r}: give {', '.join(splits.SPLITS)}, bundled or a directory"
        )
    table = migration.convert_attacks(directory)
    table.update(_read_tables([directory], ("attacks", "adaptive-attacks", SUITE)))
    if not table.operations:
        raise ValueError(f"{directory} holds no attacks")
    return _list_examples(table, corpus)


def _filter_examples(
    examples: Sequence[Example], model: str | None, corpus: str, **fields: object
) -> list[Example]:
    """Return the attacks that match, each after its clean clip."""
    attacks = [
        example
        for example in examples
        if example.attack
        and example.corpus.startswith(corpus)
        and (model or "") in example.model
        and all(value in (None, getattr(example, name)) for name, value in fields.items())
    ]
    if not attacks:
        kinds = {
            f"{each.label} on {each.model.partition('@')[0]}, {each.corpus}"
            for each in examples
            if each.attack
        }
        raise ValueError(f"no stored attack matches. There are: {'; '.join(sorted(kinds))}")
    selected = {each for each in attacks if DEFAULT_MODEL in each.model and not model} or set(attacks)
    clips = {each.clip for each in selected}
    return [each for each in examples if each in selected or (not each.attack and each.clip in clips)]


def load_examples(
    name: str | Path = "test",
    *,
    attack: str | None = None,
    snr_db: float | None = None,
    peak_db: float | None = None,
    model: str | None = None,
    corpus: str | Path | None = None,
) -> list[Example]:
    """Return stored attacks, each after its clean clip.

    Args:
        name: "test", "dev" or "bundled" for ready-made attacks, or the directory of a run. With no filter,
            the first two give the minimum-distortion attacks on LibriSpeech.
        attack: A method of `lib.attack`, or "span".
        snr_db: The attacks' limit.
        peak_db: Likewise.
        model: The attacked model's name. By default wav2vec2, if any attack on it matches.
        corpus: "test-clean" or "common-voice". For a directory it is where the clips are, which only a moved
            corpus or a format 1 run on a user's own corpus needs.

    Returns:
        Examples with `audio`, `clean`, `perturbation`, `text`, `target`, `success`, `set`, `clip`,
        `speaker`, `label` and `details`. Failed attacks are included.

    Example:
        >>> lib.load_examples("test", attack="pgd", snr_db=20, corpus="common-voice")
    """
    fields = {"attack": attack, "snr_limit_db": snr_db, "peak_limit_db": peak_db}
    has_filter = any(value is not None for value in (*fields.values(), model))
    if name in splits.SPLITS and not (has_filter or corpus):
        return select_split(load_stored_examples(REFERENCE_CORPUS), str(name))
    if name == "bundled" and not (has_filter or corpus):
        return load_stored_examples("bundled")
    if name in (*splits.SPLITS, "bundled"):
        corpora = ["bundled"] if name == "bundled" else SPEECH_CORPORA
        examples = _list_examples(
            _read_tables((files.RESULTS / each for each in corpora), ("attacks", SUITE)), None
        )
        examples = examples if name == "bundled" else select_split(examples, str(name))
        return _filter_examples(examples, model, str(corpus or ""), **fields)
    examples = _load_directory(Path(name).expanduser().absolute(), corpus)
    return _filter_examples(examples, model, "", **fields) if has_filter else examples
