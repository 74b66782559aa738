"""Find the entries of a user's list in a transcript: words by sound, and numbers by value."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from lib.privacy.pronunciation import get_phrase_pronunciations, get_pronunciations
from lib.privacy.words import FILLERS, Marker, is_number, parse_number_words, tokenize_transcript
from lib.segmentation import merge_spans, overlaps
from lib.text import verbalize_address

CHARACTERS_PER_EDIT = 4  # a match may differ by one edit in this many letters or phoneme codes
DIGITS_PER_EDIT = 4
MIN_PARTIAL_DIGITS = 4  # this many consecutive digits of a longer number are hidden too
MIN_NAME_CODES = 10  # a part of a name with five phonemes is distinctive enough to locate the rest
MAX_PROMPT_ENTRIES = 16
TITLES = frozenset({"mr", "mrs", "ms", "miss", "dr", "mister", "doctor", "prof", "professor"})
# Insertion, deletion and substitution. A window that lacks part of the entry ranks last.
RANKING_WEIGHTS = (1, 2, 1)

type Match = tuple[float, int, int]  # the cost, and the range of word indices


def _select_best(matches: Iterable[Match]) -> list[tuple[int, int]]:
    """Return the cheapest of each group of overlapping matches, and among equals the longest."""
    selected: list[tuple[int, int]] = []
    for _, start, end in sorted(matches, key=lambda match: (match[0], match[1] - match[2])):
        if not overlaps((start, end), selected):
            selected.append((start, end))
    return selected


def _match_string(units: Sequence[str], expected: str, max_edits: int) -> Iterator[Match]:
    """Yield each window of `units` whose concatenation is within `max_edits` of `expected`."""
    for start in range(len(units)):
        window = ""
        for end in range(start + 1, len(units) + 1):
            if len(window := window + units[end - 1]) > len(expected) + max_edits:
                break
            if window and Levenshtein.distance(expected, window, score_cutoff=max_edits) <= max_edits:
                yield Levenshtein.distance(expected, window, weights=RANKING_WEIGHTS), start, end


def match_phrase(words: Sequence[str], phrase: Sequence[str]) -> list[tuple[int, int]]:
    """Return the ranges of `words` that sound like `phrase` or are spelt nearly like it."""
    stems, spelling = [word.removesuffix("'s") for word in words], "".join(phrase).removesuffix("'s")
    by_spelling = _match_string(stems, spelling, len(spelling) // CHARACTERS_PER_EDIT)
    sounds = [get_pronunciations(stem)[0] for stem in stems]
    by_sound = (
        match
        for expected in get_phrase_pronunciations(phrase)
        for match in _match_string(sounds, expected, max(len(expected) - 1, 0) // CHARACTERS_PER_EDIT)
    )
    same_initial = (match for match in by_spelling if stems[match[1]][:1] == spelling[:1])
    return _select_best(same_initial) + _select_best(by_sound)


def match_name(words: Sequence[str], name: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield the ranges around a distinctive part of `name`, however its other parts were transcribed."""
    for index, part in enumerate(name):
        if part not in TITLES and len(get_pronunciations(part)[0]) >= MIN_NAME_CODES:
            for start, end in match_phrase(words, [part]):
                yield max(start - index, 0), end + len(name) - 1 - index


def _match_digits(words: Sequence[str], digits: str) -> Iterator[Match]:
    """Yield each window of `words` that is a reading of `digits`, or nearly.

    All readings of a number share its nonzero digits. They differ in how many zeros they may imply.
    """
    readings, expected, zero_count = parse_number_words(words), digits.replace("0", ""), digits.count("0")
    max_edits = len(digits) // DIGITS_PER_EDIT
    for start in range(len(words)):
        nonzero, min_zeros, max_zeros = "", 0, 0
        for end in range(start + 1, len(words) + 1):
            if not (reading := readings[end - 1]) or words[start] in FILLERS:
                break
            nonzero += reading.nonzero_digits
            min_zeros, max_zeros = min_zeros + reading.min_zeros, max_zeros + reading.max_zeros
            if len(nonzero) + min_zeros > len(digits) + max_edits:
                break
            edits = Levenshtein.distance(expected, nonzero)
            edits = max(edits, min_zeros - zero_count, zero_count - max_zeros)
            if edits <= max_edits and words[end - 1] not in FILLERS and any(map(is_number, words[start:end])):
                yield edits, start, end


def match_number(words: Sequence[str], digits: str) -> list[tuple[int, int]]:
    """Return the ranges of `words` that read out `digits`, or `MIN_PARTIAL_DIGITS` of them in a row.

    An inexact or partial match takes the adjacent number words too, since its ends are uncertain.
    """
    matches = list(_match_digits(words, digits))
    exact = _select_best(match for match in matches if not match[0])
    for offset in range(len(digits) - MIN_PARTIAL_DIGITS + 1):
        part = digits[offset : offset + MIN_PARTIAL_DIGITS]
        matches += (match for match in _match_digits(words, part) if not match[0])
    inexact = [(start, end) for _, start, end in matches if not overlaps((start, end), exact)]
    runs = merge_spans(((index, index + 1) for index, word in enumerate(words) if is_number(word)), max_gap=1)
    return exact + inexact + [run for run in runs if overlaps(run, inexact)]


def is_numeral(entry: str) -> bool:
    """Return whether `entry` has digits and no letters, however it is punctuated."""
    return any(map(str.isdecimal, entry)) and not any(map(str.isalpha, entry))


def _list_matchers(entry: str) -> Iterator[Callable[[Sequence[str]], Iterable[tuple[int, int]]]]:
    if not (phrase := tokenize_transcript(entry)):
        return
    if is_numeral(entry):
        yield partial(match_number, digits="".join(str(int(digit)) for digit in re.findall(r"\d", entry)))
        if cardinal := re.fullmatch(r"\W*([1-9][\d,]*)\.00\W*", entry):
            yield partial(match_number, digits=cardinal[1].replace(",", ""))
        return
    if all(readings := parse_number_words(phrase)) and any(map(is_number, phrase)):
        digits = (reading.nonzero_digits + "0" * reading.min_zeros for reading in readings if reading)
        yield partial(match_number, digits="".join(digits))
    digit_by_digit = re.sub(r"\d", r" \g<0> ", entry)
    for text in {entry, digit_by_digit, verbalize_address(entry), verbalize_address(digit_by_digit)}:
        yield partial(match_phrase, phrase=tokenize_transcript(text))
    for numeral in re.findall(rf"[0-9]{{{MIN_PARTIAL_DIGITS},}}", entry):
        yield partial(match_number, digits=numeral)
    if len(phrase) > 1 and all(part[0].isupper() for part in entry.split()):
        yield partial(match_name, name=phrase)


def make_prompt(entries: Sequence[str], words: Sequence[str]) -> str:
    """Return a prompt for Whisper that lists the entries: of too many, those that sound most like `words`."""
    if len(entries) > MAX_PROMPT_ENTRIES:
        sounds = get_phrase_pronunciations(words)[0]
        similarities = {
            entry: fuzz.partial_ratio(get_phrase_pronunciations(tokenize_transcript(entry))[0], sounds)
            for entry in entries
        }
        entries = sorted(entries, key=similarities.__getitem__, reverse=True)[:MAX_PROMPT_ENTRIES]
    return f"{', '.join(entries)}."


def make_marker(entry: str) -> Marker:
    """Return a function that marks the words of a transcript that say `entry`."""
    matchers = list(_list_matchers(entry))

    def mark_entry(words: Sequence[str]) -> list[bool]:
        marked = {index for match in matchers for start, end in match(words) for index in range(start, end)}
        return [index in marked for index in range(len(words))]

    return mark_entry
