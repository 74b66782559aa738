"""Find the spans of one channel in which numbers or listed entries are spoken.

Speech is levelled, and its segments are packed into windows without the silence between them. Several
models transcribe each window. What any of them marks is masked, and the changed segments are transcribed
again until nothing more is found.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple, cast

from lib.audio import SAMPLE_RATE, Audio
from lib.privacy.entries import is_numeral, make_marker, make_prompt
from lib.privacy.masking import mask_with_tone
from lib.privacy.windows import Window, locate_timed_words, locate_words, pack_segments, split_long_segments
from lib.privacy.words import is_number, mark_numbers, tokenize_transcript
from lib.progress import show_progress
from lib.recognizers import PINNED, SHORT_NAMES, Pretrained, Recognizer, load_recognizer
from lib.recognizers.ctc import CTC
from lib.recognizers.whisper import Whisper, enable_timestamps
from lib.segmentation import (
    Span,
    concatenate_spans,
    count_samples,
    find_speech_segments,
    level_speech,
    merge_spans,
    overlaps,
    pad_spans,
)

NUMBERS = "numbers"  # the name of the search for every number
ALIGNMENT_MODEL = "wav2vec2"


@dataclass(frozen=True)
class SearchConfig:
    auxiliary_model: str = "whisper-base"
    max_passes: int = 4
    widening_samples: int = SAMPLE_RATE * 60 // 1000  # at each end of a mask that does not hide its word
    min_kept_samples: int = SAMPLE_RATE // 10  # less audio between two masks is masked too
    max_pause_samples: int = SAMPLE_RATE  # a shorter pause between two masks is masked too
    recheck_samples: int = 2 * SAMPLE_RATE  # segments this near a new mask are transcribed again
    tokens_per_second: int = 10  # the limit for Whisper's output, which otherwise may loop
    min_tokens: int = 20

    # Where the models disagree for long, as under a second voice, Whisper transcribes that passage alone.
    min_uncertain_samples: int = SAMPLE_RATE * 4 // 5
    uncertain_gap_samples: int = SAMPLE_RATE * 4 // 5
    uncertain_padding_samples: int = SAMPLE_RATE * 3 // 10
    min_uncertain_numbers: int = 2
    mostly_masked: float = 0.7  # with this fraction of a passage found already, it needs no transcript
    number_prompt: str = "The number is 4 7 1, 9 2 0, 5 3 8 6."


DEFAULT_CONFIG = SearchConfig()


class SearchResult(NamedTuple):
    spans: dict[str, list[Span]]  # by entry, or under `NUMBERS`
    unconverged: list[str]  # the keys of `spans` that were still recognized in the last pass


@cache
def _load_shared(name: str) -> Pretrained:
    return load_recognizer(name)


def _get_pinned_model(asr: Recognizer, name: str) -> Recognizer:
    """Return the pinned model called `name`, which is `asr` itself if that is the same model."""
    hub_id = SHORT_NAMES[name]
    return asr if getattr(asr, "identity", None) == f"{hub_id}@{PINNED[hub_id]}" else _load_shared(name)


def get_alignment_model(asr: Recognizer) -> CTC:
    return cast(CTC, _get_pinned_model(asr, ALIGNMENT_MODEL))


def _join_across_pauses(spans: Sequence[Span], speech: Sequence[Span], config: SearchConfig) -> list[Span]:
    """Join spans that only a short pause separates, so that the masks do not count the words."""
    gaps = ((before[1], after[0]) for before, after in pairwise(spans))
    pauses = [
        gap for gap in gaps if count_samples([gap]) <= config.max_pause_samples and not overlaps(gap, speech)
    ]
    return merge_spans([*spans, *pauses], max_gap=config.min_kept_samples)


class Searcher:
    """Searches for `entries`, or with None for every number, with the two pinned models and with `asr`."""

    def __init__(
        self, asr: Recognizer, entries: Sequence[str] | None, config: SearchConfig = DEFAULT_CONFIG
    ) -> None:
        self.config = config
        auxiliary = _get_pinned_model(asr, self.config.auxiliary_model)
        self.aligner, self.whisper = get_alignment_model(asr), cast(Whisper, enable_timestamps(auxiliary))
        self.other_models = [] if asr is self.aligner or asr is auxiliary else [enable_timestamps(asr)]
        self.entries = entries
        self.markers = (
            {entry: make_marker(entry) for entry in entries} if entries else {NUMBERS: mark_numbers}
        )

    def _transcribe_with_whisper(self, audio: Audio, prompt: str = "") -> list[str]:
        max_tokens = self.config.min_tokens + self.config.tokens_per_second * len(audio) // SAMPLE_RATE
        return tokenize_transcript(self.whisper.transcribe_with_prompt(audio, prompt, max_tokens))

    def _transcribe_window(self, speech: Audio, is_first_pass: bool) -> Iterator[list[str]]:
        yield (words := self._transcribe_with_whisper(speech))
        for model in self.other_models:
            yield tokenize_transcript(model.transcribe(speech))
        if self.entries and is_first_pass:  # later, the prompt would make Whisper guess the masked words
            yield self._transcribe_with_whisper(speech, make_prompt(self.entries, words))

    def _search_uncertain_passages(
        self, audio: Audio, window: Window, words: Sequence[str], found: Sequence[Span]
    ) -> Iterator[Span]:
        """Yield each whole passage that holds numbers, of those in which `words` and the window disagree.

        For a listed number, only the passages in which a part of it was `found` are searched.
        """
        passages = window.find_disagreements(words, self.config.uncertain_gap_samples)
        passages = (span for span in passages if count_samples([span]) >= self.config.min_uncertain_samples)
        for start, end in pad_spans(passages, self.config.uncertain_padding_samples, len(audio)):
            known = merge_spans((max(first, start), min(last, end)) for first, last in found)
            if self.entries and not known:
                continue
            if count_samples(known) >= self.config.mostly_masked * (end - start) or (
                sum(
                    map(is_number, self._transcribe_with_whisper(audio[start:end], self.config.number_prompt))
                )
                >= self.config.min_uncertain_numbers
            ):
                yield start, end

    def _make_window(self, audio: Audio, segments: list[Span]) -> Window:
        return Window(segments, self.aligner.get_timed_letters(concatenate_spans(audio, segments)))

    def _run_pass(
        self, audio: Audio, levelled: Audio, segments: Iterable[Span], masked: Sequence[Span]
    ) -> dict[str, list[Span]]:
        """Return what each marker finds in `segments`, once the `masked` spans are replaced."""
        is_first_pass = not masked
        audio, levelled = (mask_with_tone(each, masked) for each in (audio, levelled))
        windows, output_windows, rows = [], [], []
        found: dict[str, list[Span]] = {name: [] for name in self.markers}
        for group in show_progress(pack_segments(segments), "redacting"):
            windows.append(self._make_window(levelled, group))
            rows.append(list(self._transcribe_window(concatenate_spans(levelled, group), is_first_pass)))
            if not is_first_pass:  # what remains of a word may be recognized only at the output's own level
                output_windows.append(self._make_window(audio, group))
        for name, mark in self.markers.items():
            timed = [*locate_timed_words(windows, mark), *locate_timed_words(output_windows, mark)]
            # A word that the alignment model recognizes through a mask is at the edges of that mask.
            # Whisper would also guess it from its sentence, which a wider mask does not prevent.
            residues = (span for span in timed if overlaps(span, masked))
            found[name] += timed + pad_spans(residues, self.config.widening_samples, len(audio))
            for transcripts in zip(*rows, strict=True):
                found[name] += locate_words(windows, transcripts, mark, is_tight=is_first_pass)
            if is_first_pass and (not self.entries or is_numeral(name)):
                for window, row in zip(windows, rows, strict=True):
                    found[name] += list(
                        self._search_uncertain_passages(levelled, window, row[0], found[name])
                    )
        return found

    def search(self, audio: Audio) -> SearchResult:
        """Return the spans to mask in one channel."""
        levelled = level_speech(audio)
        speech = find_speech_segments(audio)
        pending = segments = list(split_long_segments(audio, speech))
        spans: dict[str, list[Span]] = {name: [] for name in self.markers}
        for _ in range(self.config.max_passes):
            masked = merge_spans(span for each in spans.values() for span in each)
            found = self._run_pass(audio, levelled, pending, masked)
            changed = {}
            for name, new in found.items():
                previous, spans[name] = spans[name], merge_spans([*spans[name], *new])
                changed[name] = set(spans[name]) - set(previous)
            nearby = pad_spans(
                (span for new in changed.values() for span in new), self.config.recheck_samples, len(audio)
            )
            pending = [segment for segment in segments if overlaps(segment, nearby)]
            if not pending:
                break
        joined = {name: _join_across_pauses(each, speech, self.config) for name, each in spans.items()}
        return SearchResult(joined, [name for name, new in changed.items() if new])
