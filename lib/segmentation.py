"""Spans of a recording: where it has speech, where it can be cut, and how loud each part is."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from lib.audio import FULL_SCALE, SAMPLE_RATE, Audio

type Span = tuple[int, int]  # sample indices; the end is exclusive

FRAME_SAMPLES = 320
BAND_EDGES_HZ = (150, 500, 1000, 2000, 3500, 7500)
SMOOTHING_FRAMES = 5
NOISE_FLOOR_FRAMES = 250  # a band's noise floor is its minimum over this many frames
MIN_SNR_DB = 12  # over the noise floor of any band
ALWAYS_SPEECH_DB = 20  # a frame this close to the loudest is speech at any SNR
DYNAMIC_RANGE_DB = 55  # a frame this far under the loudest within CONTEXT_FRAMES is never speech
CONTEXT_FRAMES = 1500
MIN_SPEECH_FRAMES = SMOOTHING_FRAMES + 2  # a shorter sound is a click
MARGIN_SAMPLES = SAMPLE_RATE // 5  # kept on both sides of speech
ENVELOPE_FRAMES = 31  # a quiet passage must be this long to be amplified on its own
TARGET_RMS = 0.05
PAUSE_SAMPLES = SAMPLE_RATE // 5
UTTERANCE_GAP_SAMPLES = SAMPLE_RATE * 3 // 5  # with both margins, a pause of one second
MAX_DIGITAL_SILENCE_AMPLITUDE = 1 / FULL_SCALE  # allows for dither
MIN_DIGITAL_SILENCE_SAMPLES = SAMPLE_RATE // 2


def merge_spans(spans: Iterable[Span], max_gap: int = 0) -> list[Span]:
    """Return the non-empty spans in order, joining those that are at most `max_gap` samples apart."""
    merged: list[Span] = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if merged and start <= merged[-1][1] + max_gap:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def pad_spans(spans: Iterable[Span], padding: int, sample_count: int) -> list[Span]:
    """Extend each span by `padding` samples at both ends, within `sample_count` samples."""
    return merge_spans((max(start - padding, 0), min(end + padding, sample_count)) for start, end in spans)


def overlaps(span: Span, others: Iterable[Span]) -> bool:
    return any(span[0] < end and start < span[1] for start, end in others)


def count_samples(spans: Iterable[Span]) -> int:
    return sum(end - start for start, end in spans)


def find_runs(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return a row of (start, end) for each run of true values."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def concatenate_spans(audio: Audio, spans: Sequence[Span]) -> Audio:
    return np.concatenate([audio[:0], *(audio[start:end] for start, end in spans)])


def map_to_source(span: Span, segments: Sequence[Span]) -> Iterator[Span]:
    """Yield the parts of the source that make up `span` of `concatenate_spans(source, segments)`."""
    offset = 0
    for start, end in segments:
        first, last = max(span[0] - offset, 0), min(span[1] - offset, end - start)
        if first < last:
            yield start + first, start + last
        offset += end - start


def map_to_source_range(span: Span, segments: Sequence[Span]) -> Span:
    """Return the one span of the source from the first to the last part of `map_to_source`."""
    start = min(span[0], count_samples(segments) - 1)
    parts = list(map_to_source((start, max(span[1], start + 1)), segments))
    return parts[0][0], parts[-1][1]


def _compute_band_powers(audio: Audio) -> NDArray[np.float32]:
    """Return frames x bands, scaled so that a row sums to the frame's mean square in the speech band."""
    frames = np.pad(audio, (0, -len(audio) % FRAME_SAMPLES), "edge").reshape(-1, FRAME_SAMPLES)
    window = np.hanning(FRAME_SAMPLES).astype(np.float32)
    frames -= frames.mean(1, keepdims=True)
    frames *= window * np.sqrt(2 / FRAME_SAMPLES / np.square(window).sum())
    edges = [hertz * FRAME_SAMPLES // SAMPLE_RATE for hertz in BAND_EDGES_HZ]
    powers = np.add.reduceat(np.abs(fft.rfft(frames)) ** 2, edges, axis=1)[:, :-1]
    return ndimage.convolve1d(powers, np.full(SMOOTHING_FRAMES, 1 / SMOOTHING_FRAMES), axis=0)


def _detect_speech(band_powers: NDArray[np.float32]) -> NDArray[np.bool_]:
    power = band_powers.sum(1)
    loudest = ndimage.maximum_filter1d(power, CONTEXT_FRAMES)
    floors = ndimage.minimum_filter1d(band_powers, NOISE_FLOOR_FRAMES, axis=0)
    thresholds = np.maximum(
        floors * 10 ** (MIN_SNR_DB / 10), loudest[:, None] / 10 ** (DYNAMIC_RANGE_DB / 10)
    )
    return (band_powers > thresholds).any(1) | (power > power.max() / 10 ** (ALWAYS_SPEECH_DB / 10))


def find_speech_segments(audio: Audio) -> list[Span]:
    """Return the spans that may hold speech, with a margin. Only silence and steady noise are left out."""
    if not len(audio):
        return []
    runs = find_runs(_detect_speech(_compute_band_powers(audio)))
    runs = runs[runs[:, 1] - runs[:, 0] >= MIN_SPEECH_FRAMES] * FRAME_SAMPLES
    return pad_spans(runs.tolist(), MARGIN_SAMPLES, len(audio))


def find_utterances(audio: Audio) -> list[Span]:
    """Return the speech segments, joined across pauses of up to a second."""
    return merge_spans(find_speech_segments(audio), UTTERANCE_GAP_SAMPLES)


def find_signal_spans(audio: Audio) -> list[Span]:
    """Return all of `audio` except its digital silence. Silence between two spans leaves a short pause."""
    runs = find_runs(np.abs(audio) <= MAX_DIGITAL_SILENCE_AMPLITUDE)
    edges = [0]
    for start, end in runs[runs[:, 1] - runs[:, 0] >= MIN_DIGITAL_SILENCE_SAMPLES].tolist():
        margin = MARGIN_SAMPLES if start > 0 and end < len(audio) else 0
        edges += start + margin, end - margin
    return merge_spans(zip(edges[::2], [*edges[1::2], len(audio)], strict=True))


def remove_digital_silence(audio: Audio) -> Audio:
    return concatenate_spans(audio, find_signal_spans(audio))


def count_speech_samples(audio: Audio) -> int:
    """Return the length of the utterances in `audio`, which added silence does not change."""
    return count_samples(find_utterances(remove_digital_silence(audio)))


def level_speech(audio: Audio) -> Audio:
    """Return `audio` with quiet and loud speech at one level. A pause has the nearest speech's gain."""
    if not len(audio) or not (is_speech := _detect_speech(powers := _compute_band_powers(audio))).any():
        return audio
    # A morphological closing fills the dips within a phrase and keeps the step between two phrases.
    envelope = ndimage.grey_closing(powers.sum(1), ENVELOPE_FRAMES)
    nearest = ndimage.distance_transform_edt(~is_speech, return_distances=False, return_indices=True)[0]
    gains = TARGET_RMS / np.sqrt(envelope[nearest])
    ramps = ndimage.uniform_filter1d(gains.repeat(FRAME_SAMPLES)[: len(audio)], FRAME_SAMPLES)
    return (audio * ramps).clip(-1, 1)


def split_at_pauses(audio: Audio, max_samples: int, pause_samples: int = PAUSE_SAMPLES) -> list[Span]:
    """Divide `audio` into spans of at most `max_samples`, cutting at the quietest `pause_samples`."""
    cuts, min_samples = [0], max_samples // 3
    while len(audio) - cuts[-1] > max_samples:
        start, end = cuts[-1] + min_samples, min(cuts[-1] + max_samples, len(audio) - min_samples)
        power = np.square(audio[start - pause_samples : end + pause_samples], dtype=np.float64)
        energy = ndimage.uniform_filter1d(power, pause_samples)[pause_samples:-pause_samples]
        cuts.append(start + int(energy.argmin()))
    return list(pairwise([*cuts, len(audio)]))
