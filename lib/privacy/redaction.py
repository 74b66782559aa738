"""Hide numbers, or listed words, in a waveform or in every channel of a media file."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lib.audio import SAMPLE_RATE, Audio, load_recording, mix_channels, validate_audio
from lib.decoding import Recording
from lib.encoding import write_edited_copy
from lib.privacy.crosstalk import find_copy
from lib.privacy.entries import is_numeral
from lib.privacy.generator import select_generator
from lib.privacy.masking import Mask, compute_tone_amplitude, mask_with_tone, write_tone
from lib.privacy.search import NUMBERS, Searcher, SearchResult
from lib.privacy.words import tokenize_transcript
from lib.recognizers import Recognizer
from lib.segmentation import Span, merge_spans, pad_spans
from lib.text import tokenize_words

type Words = Iterable[str | int] | None


@dataclass(frozen=True)
class Redaction:
    audio: Audio = field(repr=False)
    spans: list[tuple[float, float]]  # what was replaced, as (start, end) in seconds
    unmatched: list[str] = field(default_factory=list)  # entries not found, or still recognized at the end


class ChannelSpan(NamedTuple):
    channel: int  # from 0, counted through all the audio tracks
    start: float  # seconds
    end: float
    category: str  # "number" or "word"


@dataclass(frozen=True)
class FileRedaction:
    spans: list[ChannelSpan]
    unmatched: list[str]  # as in `Redaction`
    unconverged: list[str]  # those of `unmatched` that were found, and still recognized at the end

    def get_sample_spans(self, sample_rate: int, channel: int | None = None) -> list[Span]:
        """Return the merged spans of one channel, or of all, as sample indices."""
        spans = (span for span in self.spans if channel in (None, span.channel))
        return merge_spans((round(span.start * sample_rate), round(span.end * sample_rate)) for span in spans)

    def describe_unmatched(self) -> str:
        """Return a message that names the unmatched entries, or "" if there are none."""
        missing = [entry for entry in self.unmatched if entry not in self.unconverged]
        groups = {"not found": missing, "still recognized after the last pass": self.unconverged}
        return "; ".join(f"{reason}: {', '.join(map(repr, each))}" for reason, each in groups.items() if each)


def parse_entries(words: Words) -> list[str] | None:
    """Return the distinct entries of `words` as text. None stands for every number."""
    if words is None:
        return None
    if isinstance(words, str | int):
        raise TypeError(f"words is a list of words or phrases, such as [{words!r}]")
    entries = list(dict.fromkeys(filter(None, (str(word).strip() for word in words))))
    if not any(map(tokenize_transcript, entries)):
        raise ValueError("words holds nothing to hide; leave it out to hide numbers")
    return entries


def check_mask_options(mask: str, padding: float) -> None:
    if mask not in get_args(Mask.__value__):
        raise ValueError(f'mask is "tone" or "silence", not {mask!r}')
    if not 0 <= padding < math.inf:
        raise ValueError(f"padding is a number of seconds from 0 up, not {padding}")


def search_channels(
    asr: Recognizer, channels: Sequence[Audio], entries: list[str] | None, padding: float = 0
) -> FileRedaction:
    """Search each channel alone. A span is masked on every other channel that holds a copy of it, too."""
    searcher = Searcher(asr, entries)
    results: list[SearchResult] = []
    for index, channel in enumerate(channels):
        duplicate = next((i for i in range(index) if np.array_equal(channels[i], channel)), None)
        results.append(searcher.search(channel) if duplicate is None else results[duplicate])
    found: dict[tuple[int, str], list[Span]] = {}
    for index, result in enumerate(results):
        for name, spans in result.spans.items():
            found.setdefault((index, "number" if not entries or is_numeral(name) else "word"), []).extend(
                spans
            )
    copies = [
        ((other, category), find_copy(channels[source], span, channels[other]))
        for source, other in permutations(range(len(channels)), 2)
        for (index, category), spans in found.items()
        for span in (merge_spans(spans) if index == source else ())
    ]
    for key, copy in copies:
        found[key] += [copy] if copy else []
    channel_spans = sorted(
        ChannelSpan(index, start / SAMPLE_RATE, end / SAMPLE_RATE, category)
        for (index, category), spans in found.items()
        for start, end in pad_spans(spans, round(padding * SAMPLE_RATE), len(channels[index]))
    )
    unconverged = [name for name in entries or [NUMBERS] if any(name in each.unconverged for each in results)]
    missing = [entry for entry in entries or [] if not any(each.spans[entry] for each in results)]
    return FileRedaction(channel_spans, missing + unconverged, unconverged)


def redact(
    asr: Recognizer, audio: ArrayLike | str | Path, words: Words = None, method: str | Path = "cover"
) -> Redaction:
    """Replace every number in English speech with a tone, or else each of `words`.

    Args:
        asr: Transcribes the audio beside wav2vec2 and whisper-base, if it is neither.
        audio: A waveform, or the path of a file, whose channels are searched alone and then mixed.
        words: Words, names, phrases, addresses or numbers to hide in place of all numbers.
        method: "cover" for the tone. "generator", or a trained generator's directory, adds Liu et al.'s
            perturbation instead.

    Returns:
        The redacted `audio`, the `spans` replaced in seconds, and the `unmatched` entries.

    Example:
        >>> lib.redact(asr, audio, words=["Siobhan Nguyen", "470-328-459"]).spans
    """
    entries = parse_entries(words)
    channels = (
        load_recording(audio, allow_losses=False).channels
        if isinstance(audio, str | Path)
        else [validate_audio(audio)]
    )
    unmatched: list[str] = []
    if method == "cover":
        result = search_channels(asr, channels, entries)
        spans, unmatched = result.get_sample_spans(SAMPLE_RATE), result.unmatched
        redacted = mask_with_tone(mix_channels(channels), spans)
        if unmatched:
            logging.getLogger(__name__).warning(
                "redact: see .unmatched, which has %d entries", len(unmatched)
            )
    else:
        phrases = [phrase for entry in entries or () if (phrase := tokenize_words(entry))]
        redacted, spans = select_generator(asr, method, phrases).perturb(mix_channels(channels))
    return Redaction(redacted, [(start / SAMPLE_RATE, end / SAMPLE_RATE) for start, end in spans], unmatched)


def redact_file(
    asr: Recognizer,
    input_path: str | Path,
    output_path: str | Path,
    words: Words = None,
    *,
    mask: Mask = "tone",
    padding: float = 0,
) -> FileRedaction:
    """Write a copy of a media file with every number, or else each of `words`, masked on its own channel.

    The copy keeps the container, codec, sample rate, channels, duration and video, and has no tags.

    Args:
        asr: As for `redact`.
        input_path: A file that FFmpeg reads. It is never changed.
        output_path: Has the same suffix. An older file there is removed before the input is decoded.
        words: As for `redact`.
        mask: "tone" or "silence".
        padding: Seconds to add at both ends of each span.

    Returns:
        The `spans` as (channel, start, end, category), and the `unmatched` entries.

    Raises:
        ValueError: The input is unreadable or damaged, or is the output.

    Example:
        >>> lib.redact_file(asr, "call.wav", "clean/call.wav").unmatched
    """
    input_path, output_path = Path(input_path).expanduser(), Path(output_path).expanduser()
    entries = parse_entries(words)
    check_mask_options(mask, padding)
    if not input_path.is_file():
        raise FileNotFoundError(f"no audio file at {input_path}")
    if output_path.exists() and output_path.samefile(input_path):
        raise ValueError(f"the output {output_path} is the input, which is never overwritten")
    if output_path.suffix.lower() != input_path.suffix.lower():
        raise ValueError(
            f"the output keeps the format of {input_path.name}, so {output_path.name} needs its suffix"
        )
    output_path.unlink(missing_ok=True)
    recording = load_recording(input_path, allow_losses=False)
    result = search_channels(asr, recording.channels, entries, padding)
    write_masked_copy(input_path, output_path, recording, result, mask)
    return result


def write_masked_copy(
    input_path: Path, output_path: Path, recording: Recording, result: FileRedaction, mask: Mask
) -> None:
    """Write `input_path`, whose decoded form is `recording`, with the spans of `result` masked."""
    amplitudes = [
        compute_tone_amplitude(channel, result.get_sample_spans(SAMPLE_RATE, index)) if mask == "tone" else 0
        for index, channel in enumerate(recording.channels)
    ]
    get_spans = cache(result.get_sample_spans)

    def mask_block(samples: NDArray, first_channel: int, offset: int, sample_rate: int) -> None:
        for channel, column in enumerate(samples.T, first_channel):
            for start, end in get_spans(sample_rate, channel):
                write_tone(column, (start - offset, end - offset), amplitudes[channel], sample_rate)

    try:
        write_edited_copy(input_path, output_path, recording, mask_block)
    except ValueError as error:
        raise ValueError(f"cannot write a copy of {input_path}: {error}") from error
