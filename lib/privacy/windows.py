"""Windows: speech segments that are transcribed together, and the spans of the words in them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice

from lib.audio import SAMPLE_RATE, Audio
from lib.privacy.alignment import Gap, find_gaps
from lib.privacy.words import Marker
from lib.recognizers.ctc import TimedText
from lib.segmentation import Span, count_samples, map_to_source, merge_spans, split_at_pauses

WINDOW_SAMPLES = 20 * SAMPLE_RATE
CONTEXT_SAMPLES = SAMPLE_RATE * 3 // 2  # on each side of a cut through continuous speech
# A CTC model's letters are shorter than their sounds. A kept word is left this much beyond its letters.
KEPT_MARGIN_SAMPLES = SAMPLE_RATE * 20 // 1000
MAX_EXTENSION_SAMPLES = SAMPLE_RATE // 2  # of a tight span beyond its letters
MIN_SAMPLES_PER_WORD = SAMPLE_RATE * 18 // 100
MIN_LETTERS_PER_WORD = 2  # with fewer, the alignment model has missed some of the words in a gap


def split_long_segments(audio: Audio, segments: Iterable[Span]) -> Iterator[Span]:
    """Yield segments that fit a window. The parts of a longer one overlap, so that no word is cut in both."""
    for start, end in segments:
        for first, last in split_at_pauses(audio[start:end], WINDOW_SAMPLES - 2 * CONTEXT_SAMPLES):
            yield max(start + first - CONTEXT_SAMPLES, start), min(start + last + CONTEXT_SAMPLES, end)


def pack_segments(segments: Iterable[Span]) -> list[list[Span]]:
    """Group ordered segments into windows of at most `WINDOW_SAMPLES`."""
    groups: list[list[Span]] = []
    for segment in segments:
        if groups and count_samples(joined := merge_spans([*groups[-1], segment])) <= WINDOW_SAMPLES:
            groups[-1] = joined
        else:
            groups.append([segment])
    return groups


@dataclass(frozen=True)
class Window:
    segments: list[Span]  # of the recording
    letters: list[TimedText]  # the alignment model's, for the concatenated segments

    @cached_property
    def text(self) -> str:
        """The letters between two spaces, so that `text[index]` is `letters[index - 1]`."""
        return f" {''.join(letter.text for letter in self.letters).lower()} "

    def _select_letters(self, start: int, end: int) -> list[TimedText]:
        return [letter for letter in self.letters[max(start - 1, 0) : max(end - 1, 0)] if letter.text != " "]

    def locate(self, gap: Gap, is_tight: bool) -> list[Span]:
        """Return the recording's spans between the letters before and after `gap`.

        A neighbour's segment is left out if it holds none of those letters. With `is_tight`, so is the
        audio further than `MAX_EXTENSION_SAMPLES` from them.
        """
        start, end, word_count = gap
        before, after = self._select_letters(0, start), self._select_letters(end, len(self.text))
        first = before[-1].end + KEPT_MARGIN_SAMPLES if before else 0
        last = after[0].start - KEPT_MARGIN_SAMPLES if after else count_samples(self.segments)
        if inside := self._select_letters(start, end):
            onset, offset = inside[0].start, inside[-1].end
            boundaries = list(accumulate(count_samples([segment]) for segment in self.segments))
            if before:
                first = next((each for each in boundaries if first <= each <= onset), first)
            if after:
                last = next((each for each in reversed(boundaries) if offset <= each <= last), last)
            if is_tight and len(inside) >= MIN_LETTERS_PER_WORD * word_count:
                first, last = (
                    max(first, onset - MAX_EXTENSION_SAMPLES),
                    min(last, offset + MAX_EXTENSION_SAMPLES),
                )
        shortfall = max(MIN_SAMPLES_PER_WORD * word_count - (last - first), 0) // 2
        return list(map_to_source((first - shortfall, last + shortfall), self.segments))

    def find_disagreements(self, words: Sequence[str], max_gap: int) -> Iterator[Span]:
        """Yield the recording's spans in which `words` differ from the letters, joined across `max_gap`."""
        gaps = (
            self._select_letters(gap.start, gap.end)
            for gap in find_gaps(self.text, words, [False] * len(words))
        )
        for span in merge_spans(
            ((letters[0].start, letters[-1].end) for letters in gaps if letters), max_gap
        ):
            yield from map_to_source(span, self.segments)


def _mark_across(transcripts: Sequence[Sequence[str]], mark: Marker) -> list[list[bool]]:
    """Mark consecutive transcripts as one, so that a phrase may continue in the next."""
    marks = iter(mark([word for words in transcripts for word in words]))
    return [list(islice(marks, len(words))) for words in transcripts]


def locate_timed_words(windows: Sequence[Window], mark: Marker) -> Iterator[Span]:
    """Yield the spans of the alignment model's words that `mark` marks."""
    transcripts = [window.text.split() for window in windows]
    for window, marks in zip(windows, _mark_across(transcripts, mark), strict=True):
        for word, is_marked in zip(re.finditer(r"\S+", window.text), marks, strict=True):
            if is_marked:
                yield from window.locate(Gap(*word.span(), 1), is_tight=True)


def locate_words(
    windows: Sequence[Window], transcripts: Sequence[Sequence[str]], mark: Marker, is_tight: bool
) -> Iterator[Span]:
    """Yield the spans of the words that `mark` marks in another model's transcript of each window."""
    for window, words, marks in zip(windows, transcripts, _mark_across(transcripts, mark), strict=True):
        for gap in find_gaps(window.text, words, marks) if any(marks) else ():
            if gap.marked_count:
                yield from window.locate(gap, is_tight)
