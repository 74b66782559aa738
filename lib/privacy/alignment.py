"""Align any model's transcript with the timed letters of a CTC model."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

WILDCARD = "\0"  # replaces each letter of a marked word
ANCHOR_PATTERN = re.compile(f"[^{WILDCARD}]{{3,}}")


class Gap(NamedTuple):
    """What lies between two anchors, which are runs of characters that both transcripts share."""

    start: int  # character indices in the timed transcript
    end: int
    marked_count: int  # of the other transcript's words


def _count_word_remainder(text: str, timed_text: str) -> int:
    """Return how many leading characters of `timed_text` complete the word that `text` starts within."""
    remainder, timed_remainder = text.partition(" ")[0], timed_text.partition(" ")
    is_similar = bool(timed_remainder[1]) and len(timed_remainder[0]) <= len(remainder) + 1
    return len(timed_remainder[0]) if is_similar and WILDCARD not in remainder else 0


def _find_anchors(timed_text: str, text: str, blanked_text: str) -> Iterator[tuple[int, int, int]]:
    """Yield (index in `timed_text`, index in `text`, length) for each shared run of unmarked characters.

    The marked words take part in the alignment. Otherwise a later "to" could match a misrecognized "two".
    """
    for block in Levenshtein.opcodes(timed_text, text).as_matching_blocks():
        for run in ANCHOR_PATTERN.finditer(blanked_text, block.b, block.b + block.size):
            yield block.a - block.b + run.start(), run.start(), len(run[0])
    yield len(timed_text), len(text), 0


def find_gaps(timed_text: str, words: Sequence[str], marks: Sequence[bool]) -> Iterator[Gap]:
    """Yield the parts in which `words` are marked or differ from `timed_text`.

    A marked word is thereby located even where `timed_text` misspells it, joins it to another or lacks it.
    `timed_text` starts and ends with a space.
    """
    blanked = (
        WILDCARD * len(word) if is_marked else word for word, is_marked in zip(words, marks, strict=True)
    )
    text, timed_start, start = f" {' '.join(blanked)} ", 0, 0
    for timed_end, end, length in _find_anchors(timed_text, f" {' '.join(words)} ", text):
        first, last = timed_start, timed_end
        if start and text[start - 1] != " ":
            first += _count_word_remainder(text[start : end + 1], timed_text[first : last + 1])
        if length and text[end] != " ":
            before = text[max(start - 1, 0) : end], timed_text[max(first - 1, 0) : last]
            last -= _count_word_remainder(before[0][::-1], before[1][::-1])
        yield Gap(first, max(first, last), sum(WILDCARD in word for word in text[start:end].split()))
        timed_start, start = timed_end + length, end + length
