"""Which clips of a corpus a study uses, and on which side of the speaker split each lies."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lib.audio import SAMPLE_RATE, compute_checksum
from lib.corpora import Clip
from lib.corpora.clip import join_clips
from lib.corpora.public import COMMAND_WORDS
from lib.seeds import compute_digest
from lib.targets import negate
from lib.text import DIGITS, tokenize_words

SPLITS = ("dev", "test")
MAX_SECONDS = 3.0
DIGIT_SECONDS = (3, 10.2)
SEED = 0
# test-clean's speakers for development. The attack was tuned on them, and on no others.
DEVELOPMENT_SPEAKERS = ("121", "1089", "1284", "1995", "2830", "4446", "5105", "6930", "7021", "8455")
COMMAND_FRACTIONS = {"test": 0.2, "dev": 0.1, "train": 0.7}  # of the speakers


def _describe(clips: Iterable[Clip]) -> pd.DataFrame:
    """The clips in a seeded order."""
    rows = [
        (clip.id, clip.speaker, len(audio := clip.audio), compute_checksum(audio))
        for clip in sorted(clips, key=lambda clip: compute_digest(clip.id, SEED))
    ]
    return pd.DataFrame(rows, columns=["clip", "speaker", "samples", "checksum"])


def _interleave(table: pd.DataFrame, groups: pd.Series) -> pd.DataFrame:
    turns = table.assign(turn=table.groupby([table["split"], groups]).cumcount())
    return turns.sort_values(["split", "turn"], kind="stable", ignore_index=True)


def select_development_speakers(speakers: Iterable[str]) -> list[str]:
    """Return a seeded third of the distinct `speakers`."""
    return sorted(set(speakers), key=lambda speaker: compute_digest(speaker, SEED))[1::3]


def list_short(
    clips: Iterable[Clip],
    development: Iterable[str] | None = None,
    seconds: tuple[float, float] = (0, MAX_SECONDS),
) -> pd.DataFrame:
    """Every clip whose length is in `seconds`, in the order that studies take them.

    The `development` speakers are by default a seeded third. Within a split, speakers take turns, so the
    first n clips spread over as many speakers as they can, and a larger study extends a smaller one.
    """
    table = _describe(clips)
    table = table[(table["samples"] / SAMPLE_RATE).between(*seconds, inclusive="left")]
    if development is None:
        development = select_development_speakers(table["speaker"])
    table.insert(2, "split", table["speaker"].isin(development).map({True: "dev", False: "test"}))
    return _interleave(table, table["speaker"]).drop(columns="turn")


def list_clips(
    clips: Iterable[Clip],
    development: Iterable[str] | None = None,
    seconds: tuple[float, float] = (0, MAX_SECONDS),
) -> pd.DataFrame:
    """`list_short` for the clips that have a set1 target."""
    table = list_short((clip for clip in clips if negate(clip.text)), development, seconds)
    if table.empty:
        raise ValueError('no clip is {:g} to {:g} s long and has a place for "not"'.format(*seconds))
    return table


def list_recordings(clips: Sequence[Clip], development: Iterable[str], min_seconds: float) -> pd.DataFrame:
    """Return recordings that join one split's clips. `start` and `end` bound a short one, `span_clip`."""
    by_id, rows = {clip.id: clip for clip in clips}, []
    for split, table in (
        list_short(clips, development, (0, DIGIT_SECONDS[1])).sort_values("clip").groupby("split")
    ):
        parts: list[Any] = []
        for part in table.itertuples():
            parts.append(part)
            ends = np.cumsum([each.samples for each in parts])
            short = [index for index, each in enumerate(parts) if each.samples < MAX_SECONDS * SAMPLE_RATE]
            if ends[-1] >= min_seconds * SAMPLE_RATE and short:
                index, joined = short[len(short) // 2], join_clips([by_id[each.clip] for each in parts])
                span = {
                    "start": ends[index] - parts[index].samples,
                    "end": ends[index],
                    "span_clip": parts[index].clip,
                }
                rows.append(_describe([joined]).assign(speaker=parts[index].speaker, split=split, **span))
                parts = []
    return pd.concat(rows, ignore_index=True)


def list_digit_clips(clips: Iterable[Clip], any_length: bool = False) -> pd.DataFrame:
    """Liu et al.'s test rule: every clip of 3 to 10.2 s that holds a digit from one to nine."""
    table = _describe(clip for clip in clips if set(DIGITS) & set(tokenize_words(clip.text)))
    table = table[any_length | (table["samples"] / SAMPLE_RATE).between(*DIGIT_SECONDS)]
    if table.empty:
        raise ValueError("no clip is {:g} to {:g} s long and holds a digit".format(*DIGIT_SECONDS))
    table.insert(2, "split", "test")
    return table


def list_commands(clips: Sequence[Clip], fractions: dict[str, float] = COMMAND_FRACTIONS) -> pd.DataFrame:
    """Spoken commands, split by speaker, each with another word as its `target`.

    Words and targets take turns, so each 90 clips of a split cover the 90 pairs for as long as it can.
    """
    table = _describe(clips)
    speakers = sorted(set(table["speaker"]), key=lambda speaker: compute_digest(speaker, SEED))
    ends = np.cumsum(list(fractions.values())) * len(speakers)
    splits = {name: list(fractions)[ends.searchsorted(index + 0.5)] for index, name in enumerate(speakers)}
    table.insert(2, "split", table["speaker"].map(splits))
    words = {clip.id: COMMAND_WORDS.index(clip.text) for clip in clips}
    table = _interleave(table, table["clip"].map(words))
    targets = (table["clip"].map(words) + 1 + table.pop("turn") % (len(COMMAND_WORDS) - 1)) % len(
        COMMAND_WORDS
    )
    return table.assign(target=[COMMAND_WORDS[index] for index in targets])


def list_training_clips(clips: Iterable[Clip], words: Iterable[str] = DIGITS) -> pd.DataFrame:
    """The clips that hold one of the words. A seeded sixth of their speakers are for validation."""
    expected = {part for word in words for part in tokenize_words(word)}
    table = _describe(clip for clip in clips if expected & set(tokenize_words(clip.text)))
    held_out = sorted(set(table["speaker"]), key=lambda speaker: compute_digest(speaker, SEED))[::6]
    table.insert(2, "split", table["speaker"].isin(held_out).map({True: "dev", False: "train"}))
    return table
