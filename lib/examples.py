"""Clips of a corpus, clean or changed. The clean speech is never stored, and comes from its corpus."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lib import files, splits
from lib.audio import Audio, compute_checksum, from_pcm, load_audio, quantize_to_pcm16, to_pcm
from lib.corpora import NAMES, SYNTHETIC, Clip, load_corpus
from lib.corpora.clip import JOIN, join_clips
from lib.corruptions import CORRUPTIONS
from lib.rooms import apply_measured_room
from lib.storage import REMEDY, ChecksumError, read_table
from lib.store import has_valid_file, read_experiment
from lib.tables import Description, Row, Table
from lib.text import DIGITS
from lib.transforms import apply_transform

REFERENCE_CORPUS = "test-clean"
DIGIT_STRINGS = "bundled-numbers"


@cache
def _index_corpus(corpus: str, _data_directory: Path) -> dict[str, Clip]:
    return {clip.id: clip for clip in load_corpus(corpus)}


def find_clip(corpus: str, name: str) -> Clip:
    """Return a corpus's clip, or the recording that joins several."""
    clips = _index_corpus(corpus, directory := files.get_data_directory())
    if name in clips:
        return clips[name]
    if missing := [part for part in name.split(JOIN) if part not in clips]:
        raise FileNotFoundError(f"the {corpus} in {directory} lacks the clip {missing[0]}")
    return join_clips([clips[part] for part in name.split(JOIN)])


@dataclass(frozen=True)
class Example:
    """A clean clip (set0) or a changed one. The corpus is read only when `text`, `clean` or `audio` is."""

    corpus: str
    clip: str
    speaker: str
    split: str
    set: str
    checksum: str  # of `audio`, before any `corruption`
    target: str = ""  # empty in set0, and for an attack that has none
    success: bool = False
    model: str = ""  # the identity of the model that was attacked
    attack: str = ""  # the attack's method
    snr_limit_db: float | None = None  # both limits are None for a minimum-distortion attack
    peak_limit_db: float | None = None
    span: tuple[int, int] | None = None  # the samples that were attacked, if not all
    defense: str = ""  # that an adaptive attack went through
    corruption: str = ""
    redaction: str = ""
    details: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    path: Path | None = field(default=None, repr=False, compare=False)  # of the perturbation
    source: Clip | None = field(default=None, repr=False, compare=False)  # for a corpus with no stored list
    transform: Callable[[Audio], Audio] | None = field(
        default=None, repr=False, compare=False
    )  # applied last

    @property
    def _source(self) -> Clip:
        return self.source or find_clip(self.corpus, self.clip)

    @property
    def has_local_text(self) -> bool:
        """Whether `text` can be read without a download."""
        return self.source is not None or self.corpus in SYNTHETIC

    @property
    def text(self) -> str:
        """The true transcript."""
        return self._source.text

    @property
    def texts(self) -> tuple[str, ...]:
        """The true transcript and, if its numerals were spelt out, as it was written."""
        return tuple(filter(None, (self.text, self._source.written)))

    @property
    def clean_checksum(self) -> str:
        return self.details.get("clean_checksum", self.checksum)

    @property
    def clean(self) -> Audio:
        audio = quantize_to_pcm16(self._source.audio)
        if compute_checksum(audio) != self.clean_checksum:
            raise ValueError(
                f"{self._source.path} does not hold the samples that {self.clip} was listed with"
            )
        return audio

    @property
    def perturbation(self) -> NDArray[np.int16]:
        """Attacked minus clean, in 16-bit units. One that is longer than the clip starts before it."""
        return to_pcm(load_audio(self.path)) if self.path else np.zeros(len(self.clean), np.int16)

    @property
    def audio(self) -> Audio:
        """What the recognizer is given."""
        audio = self.clean
        if self.path:
            perturbation = self.perturbation
            audio = from_pcm(
                np.pad(to_pcm(audio), (max(len(perturbation) - len(audio), 0), 0)) + perturbation
            )
            if compute_checksum(audio) != self.checksum:
                raise ValueError(f"{self.path} is not the perturbation that was stored")
        return self.transform(audio) if self.transform else audio

    @property
    def label(self) -> str:
        """The attack and its limit, such as "pgd at 20 dB"."""
        return describe_attack(self.attack, self.snr_limit_db, self.peak_limit_db)


def describe_attack(method: str, snr_db: float | None, peak_db: float | None) -> str:
    limits = ("{:g} dB", snr_db), ("a peak of {:g} dB", peak_db)
    return " at ".join([method, *(template.format(limit) for template, limit in limits if limit is not None)])


def get_results_directory(corpus: str) -> Path | None:
    """Return the directory of the reference study's lists and experiments on a named corpus."""
    return files.RESULTS / corpus if corpus in NAMES else None


def load_listed_examples(
    corpus: str, name: str | None, make_list: Callable[..., pd.DataFrame]
) -> list[Example]:
    """Return the clean clips of the stored list called `name`, or else of `make_list(clips)`."""
    clips, directory = {}, get_results_directory(corpus)
    if name and directory and (directory / name).is_file():
        table = read_table(directory / name)
    else:
        clips = {clip.id: clip for clip in load_corpus(corpus)}
        table = make_list(list(clips.values()))
    fields = ("clip", "speaker", "split", "checksum")
    return [
        Example(
            corpus,
            set="set0",
            source=clips.get(row["clip"]),
            **{each: row.pop(each) for each in fields},
            details=row,
        )
        for row in cast(list[Row], table.to_dict("records"))
    ]


def load_clean_examples(corpus: str, development: Iterable[str] | None = None) -> list[Example]:
    """Return a corpus's short clips. Without a stored list, `development` names those speakers."""
    name = "clean.csv" if corpus == REFERENCE_CORPUS else "clips.csv"
    return load_listed_examples(corpus, name, partial(splits.list_short, development=development))


def load_digit_examples(corpus: str) -> list[Example]:
    """Return the clips that meet Liu et al.'s test rule."""
    make_list = partial(splits.list_digit_clips, any_length=corpus == DIGIT_STRINGS)
    return load_listed_examples(corpus, "digits.csv", make_list)


def load_training_examples(corpus: str, words: Sequence[str] = DIGITS, count: int = 0) -> list[Example]:
    """Return the clips that hold one of `words`: the first `count` of each split, or with 0 all."""
    name = "training.csv" if set(words) == set(DIGITS) else None
    examples = load_listed_examples(corpus, name, partial(splits.list_training_clips, words=words))
    return [each for split in ("train", "dev") for each in select_split(examples, split)[: count or None]]


def select_split(examples: Iterable[Example], split: str) -> list[Example]:
    return [example for example in examples if example.split == split]


def split_examples(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Return the development and the test examples. Raises ValueError unless there are some of each."""
    dev, test = select_split(examples, "dev"), select_split(examples, "test")
    if not (dev and test):
        raise ValueError("choices are made on development clips and scored on test clips: give some of each")
    return dev, test


def corrupt_example(example: Example, corruption: str) -> Example:
    """Return `example` under one of `CORRUPTIONS`, which names its set, or through a measured room."""
    if corruption not in CORRUPTIONS:
        return replace(
            example, corruption=corruption, transform=partial(apply_measured_room, room=corruption)
        )
    transform = partial(apply_transform, CORRUPTIONS[corruption], seed=(corruption, example.checksum))
    return replace(example, set=corruption, corruption=corruption, transform=transform)


def corrupt_examples(examples: Iterable[Example]) -> list[Example]:
    """Return each example under one corruption, taking the corruptions in turn."""
    return [corrupt_example(example, name) for example, name in zip(examples, cycle(CORRUPTIONS))]


def make_attack_example(base: Example, description: Description, row: Row) -> Example:
    """Return the example that a stored attack makes of `base`, whose `set` it keeps."""
    config = description["config"]
    details = {name: value for name, value in row.items() if name not in ("path", "time", "scoring")}
    details |= {"checksum": row["output_checksum"], "recognizer": description["model"]}
    return replace(
        base,
        checksum=row["output_checksum"],
        target=row["target"],
        success=row["success"],
        model=description["model"],
        attack=config["method"],
        snr_limit_db=config.get("snr_db"),
        peak_limit_db=config.get("peak_db"),
        span=tuple(row["span"]) if "span" in row else None,
        defense=config.get("defense", {}).get("name", ""),
        details=details | {"step_budget": config["steps"], "settings": config},
        path=Path(row["path"]),
    )


def list_attack_examples(table: Table, clean_examples: Iterable[Example]) -> Iterator[Example]:
    """Yield each of `clean_examples` that has attacks in `table`, followed by them in the order of sets."""
    by_clip: dict[tuple[str, str], list[tuple[Description, Row]]] = {}
    for operation_id, description in table.operations.items():
        for row in table.rows[operation_id].values():
            by_clip.setdefault((row["clip"], row["clean_checksum"]), []).append((description, row))
    for clean in clean_examples:
        if attacks := by_clip.get((clean.clip, clean.checksum)):
            yield clean
            for description, row in sorted(attacks, key=lambda attack: attack[1]["set"]):
                if not has_valid_file(row):
                    raise ChecksumError(f"{row['path']} is damaged or missing. {REMEDY}")
                yield make_attack_example(replace(clean, set=row["set"]), description, row)


def make_clean_example(row: Row, corpus: str) -> Example:
    """Return the clean clip that a stored row is about."""
    fields = {name: row.get(name, "") for name in ("clip", "speaker", "split")}
    return Example(corpus, **fields, set="set0", checksum=row.get("clean_checksum") or row["checksum"])


def load_attack_candidates(corpus: str) -> list[Example]:
    """Return the clean clips that the studies attack, in the order in which they take them."""
    return load_listed_examples(corpus, "clips.csv", splits.list_clips)


def load_stored_examples(corpus: str, name: str = "attacks") -> list[Example]:
    """Return the reference study's attacks on a named corpus, each after its clean clip."""
    table = read_experiment(files.RESULTS / corpus / f"{name}.csv")
    return list(list_attack_examples(table, load_attack_candidates(corpus))) if table.operations else []


def make_attack_table(examples: Iterable[Example]) -> pd.DataFrame:
    """Return a row per attack: its outcome, its cost, and |delta| in 16-bit units (INOR Eq. 4-7)."""
    stored = ("samples", "snr_db", "peak_db", "word_distance", "char_distance", "first_success")
    rows = []
    for example in examples:
        if example.path:
            size = np.abs(example.perturbation.astype(float))
            rows.append(
                {name: getattr(example, name) for name in ("clip", "speaker", "split", "set", "success")}
                | {name: example.details.get(name) for name in stored}
                | {"min": size.min(), "max": size.max(), "mean": size.mean(), "median": np.median(size)}
            )
    return pd.DataFrame(rows).astype({"first_success": float})
