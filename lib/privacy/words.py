"""English number words: which words of a transcript are numbers, and which digits they stand for."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from num2words import num2words

from lib.metrics import compute_edit_distance
from lib.text import DIGITS, read_aloud

type Marker = Callable[[Sequence[str]], list[bool]]  # words -> whether to hide each

REPEAT_COUNTS = {"double": 2, "triple": 3, "treble": 3}
HOMOPHONES = {
    "zero": ("oh", "o", "owe", "naught"),
    "one": ("won",),
    "two": ("to", "too"),
    "three": ("tree", "free"),
    "four": ("for", "fore"),
    "six": ("sex", "sicks"),
    "eight": ("ate",),
    "nine": ("niner",),
}
ZEROS = HOMOPHONES["zero"]
PREPOSITIONS = ("to", "for")  # at the edge of a run, these are kept unless another model marks them
FILLERS = ("and", "dash", "hyphen", "point", "dot", "slash", "uh", "um", "dollars", "pounds", "euros")
MIN_RUN_LENGTH = 4  # between this many likely numbers, any other word counts as a misrecognized number
MIN_RUN_DENSITY = 0.6  # provided that the likely numbers are this fraction of the run
MAX_RUN_GAP = 2  # consecutive other words within a run
LETTERS_PER_EDIT = 4


def _list_inflections(value: int) -> tuple[str, str, str]:
    """Return the cardinal, the ordinal and the plural."""
    cardinal, ordinal = (num2words(value, to=kind).split()[-1] for kind in ("cardinal", "ordinal"))
    plural = cardinal[:-1] + "ies" if cardinal[-1] == "y" else cardinal + ("es" if value == 6 else "s")
    return cardinal, ordinal, plural


VALUES = {"nought": 0} | {
    word: value
    for value in (*range(20), *range(20, 101, 10), 10**3, 10**6, 10**9, 10**12)
    for word in _list_inflections(value)
}
HOMOPHONE_VALUES = {word: VALUES[digit] for digit, words in HOMOPHONES.items() for word in words}


class Reading(NamedTuple):
    """The digits that a word stands for. "Twenty" is 2 in "twenty one", and 20 alone."""

    nonzero_digits: str
    min_zeros: int
    max_zeros: int


def tokenize_transcript(text: str) -> list[str]:
    """Return the lower-case words of any model's transcript, with numerals and signs spelt out."""
    return read_aloud(re.sub(r"(?<=[a-zA-Z]{2})\.(?=[a-z]{2})", " dot ", text)).split()


def is_number(word: str) -> bool:
    return word.removesuffix("'s") in VALUES or word in REPEAT_COUNTS


def _get_likely_value(word: str) -> int | None:
    """Return the value of a number word, of a homophone, or of a digit with one letter in four misspelt."""
    word = word.removesuffix("'s")
    near_spellings = (
        VALUES[digit]
        for digit in DIGITS
        if word[:1] == digit[0] and compute_edit_distance(word, digit) <= len(digit) // LETTERS_PER_EDIT
    )
    value = VALUES.get(word, HOMOPHONE_VALUES.get(word))
    return next(near_spellings, None) if value is None else value


def parse_number_words(words: Sequence[str]) -> list[Reading | None]:
    """Return the reading of each word, or None for one that cannot be part of a number."""
    readings: list[Reading | None] = []
    for previous, word in zip(["", *words], words, strict=False):
        if (value := _get_likely_value(word)) is None:
            readings.append(Reading("", 0, 0) if word in FILLERS or word in REPEAT_COUNTS else None)
        elif value >= 100:
            has_multiplier = bool(readings and readings[-1]) and previous not in FILLERS
            readings.append(Reading("" if has_multiplier else "1", 0, str(value).count("0")))
        else:
            digits = str(value) * REPEAT_COUNTS.get(previous, 1)
            zero_count = digits.count("0")
            readings.append(Reading(digits.replace("0", ""), zero_count * (value < 20), zero_count))
    return readings


def _mark_run(words: Sequence[str], run: list[int]) -> Iterable[int]:
    """Return the indices to hide, given those of likely numbers that lie close together."""
    for edge in (0, -1):  # as in "send it to five five five for me"
        if run and words[run[edge]] in PREPOSITIONS and 0 < run[edge] < len(words) - 1:
            run.pop(edge)
    certain = [index for index in run if is_number(words[index])]
    if certain and len(run) >= max(MIN_RUN_LENGTH, MIN_RUN_DENSITY * (run[-1] + 1 - run[0])):
        return range(run[0], run[-1] + 1)
    marked = set(certain)
    for _, group in groupby(enumerate(run), lambda pair: pair[1] - pair[0]):
        adjacent = [index for _, index in group]
        if inner := [index for index in adjacent if is_number(words[index])]:
            marked.update(range(inner[0], inner[-1]))
            marked.update(index for index in adjacent if words[index] in ZEROS or len(inner) > 1)
    return marked


def mark_numbers(words: Sequence[str]) -> list[bool]:
    """Mark every number word, and what was probably one before it was misrecognized: "five for too nine"."""
    runs: list[list[int]] = []
    for index, word in enumerate(words):
        if not is_number(word) and _get_likely_value(word) is None:
            continue
        if runs and index - runs[-1][-1] <= MAX_RUN_GAP + 1:
            runs[-1].append(index)
        else:
            runs.append([index])
    marked = {index for run in runs for index in _mark_run(words, run)}
    return [index in marked for index in range(len(words))]
