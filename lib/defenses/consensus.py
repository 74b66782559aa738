"""The consensus: transcribe several random views of the audio, and select the text that fits them all best.

A view's cost for a text is its negative log-likelihood. For a recognizer that gives no likelihoods, it is
the edit distance from that view's transcript.
"""

from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from difflib import SequenceMatcher
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from lib.audio import SAMPLE_RATE, Audio
from lib.defenses.augmentation import augment_waveform
from lib.defenses.defense import Defense, DefenseOutput
from lib.metrics import compute_edit_distance
from lib.progress import show_progress
from lib.recognizers import windows
from lib.recognizers.whisper import enable_timestamps
from lib.segmentation import (
    Span,
    concatenate_spans,
    find_signal_spans,
    find_utterances,
    map_to_source_range,
    split_at_pauses,
)
from lib.transforms import identity

MAX_NLL = 1e4  # the cost of a text that a view has too few frames for


@dataclass(frozen=True)
class ConsensusConfig:
    view_count: int = 5
    max_original_nll: float = 20.0  # the most that the given audio, which an attacker controls, can cost
    segment_samples: int = 12 * SAMPLE_RATE  # the longest audio that is scored at once
    version: int = 1


DEFAULT_CONFIG = ConsensusConfig()


class Hypothesis(NamedTuple):
    text: str
    compute_cost: Callable[[str], float]


class Segment(NamedTuple):
    transcript: str
    score: float
    suspect: tuple[int, int]  # the samples of the whole audio that the score is about


def _make_likelihood_hypothesis(asr: Any, logits: torch.Tensor) -> Hypothesis:
    return Hypothesis(
        asr.decode_greedy(logits), cache(lambda text: min(asr.compute_nll(logits, text), MAX_NLL))
    )


def _make_distance_hypothesis(text: str) -> Hypothesis:
    return Hypothesis(text, partial(compute_edit_distance, text))


def list_single_edits(text: str, other: str) -> dict[str, range]:
    """`text`, with one span of words at a time as `other` has it, and which of its words those were."""
    words, others = text.split(), other.split()
    changes = SequenceMatcher(None, words, others, autojunk=False).get_opcodes()
    return {
        " ".join([*words[:start], *others[first:last], *words[end:]]): range(start, end)
        for kind, start, end, first, last in changes
        if kind != "equal"
    }


def select_hypothesis(
    original_view: Hypothesis, views: Sequence[Hypothesis], config: ConsensusConfig = DEFAULT_CONFIG
) -> tuple[str, float, range]:
    """Return the text of least cost, the strongest evidence against words of the original, and which."""

    def compute_cost(text: str) -> float:
        return sum(view.compute_cost(text) for view in views)

    def compute_cost_with_original(text: str) -> float:
        return compute_cost(text) + min(
            original_view.compute_cost(text) - original_view.compute_cost(original_view.text),
            config.max_original_nll,
        )

    candidates = list(dict.fromkeys(view.text for view in (original_view, *views)))
    edits = {original_view.text: range(0)} | list_single_edits(
        original_view.text, min(candidates, key=compute_cost)
    )
    best = min(edits, key=compute_cost)
    return (
        min(candidates, key=compute_cost_with_original),
        (compute_cost(original_view.text) - compute_cost(best)) / len(views),
        edits[best],
    )


def _sample_augmentations(
    audio: Audio, rng: np.random.Generator, config: ConsensusConfig = DEFAULT_CONFIG
) -> Iterator[Audio]:
    return (augment_waveform(torch.tensor(audio), rng).numpy() for _ in range(config.view_count))


def _find_word_frames(asr: Any, logits: torch.Tensor, words: range) -> tuple[int, int]:
    """Where some words lie, with a neighbour on each side, since the suspect may be a word's absence."""

    def find_start(word: int) -> int:
        return bisect(
            range(len(logits)), word, key=lambda frame: len(asr.decode_greedy(logits[: frame + 1]).split())
        )

    return find_start(words.start - 1), find_start(words.stop + 1)


def _slice_logits(logits: torch.Tensor, span: Span, sample_count: int) -> torch.Tensor:
    return logits[slice(*(round(index * len(logits) / sample_count) for index in span))]


def _transcribe_views(
    asr: Any, audio: Audio, rng: np.random.Generator, config: ConsensusConfig = DEFAULT_CONFIG
) -> list[Hypothesis]:
    """Return the original view and the random ones, for a recognizer that gives no likelihoods.

    Whisper may drop a sentence beside a long pause, so each utterance is transcribed alone.
    """
    model, spans = enable_timestamps(asr), find_utterances(audio)
    utterances = [audio[start:end] for start, end in spans] if len(spans) > 1 else [audio]
    rows = [
        [model.transcribe(each) for each in (speech, *_sample_augmentations(speech, rng, config))]
        for speech in utterances
    ]
    return [_make_distance_hypothesis(" ".join(filter(None, texts))) for texts in zip(*rows, strict=True)]


def _score_by_distance(
    asr: Any,
    signal: Audio,
    original: Audio,
    rng: np.random.Generator,
    config: ConsensusConfig = DEFAULT_CONFIG,
) -> tuple[str, float]:
    """Return the text and the score, which also covers what `asr` makes of `original` as a whole."""
    original_view, *views = _transcribe_views(asr, signal, rng, config)
    text, score, _ = select_hypothesis(original_view, views, config)
    allowance = config.max_original_nll if len(signal) < len(original) else 0
    if allowance or enable_timestamps(asr) is not asr or len(find_utterances(signal)) > 1:
        score = max(
            score,
            select_hypothesis(_make_distance_hypothesis(asr.transcribe(original)), views, config)[1]
            - allowance,
        )
    return text, score


def _score_by_likelihood(
    asr: Any,
    logits: torch.Tensor,
    span: Span,
    views: Sequence[Hypothesis],
    config: ConsensusConfig = DEFAULT_CONFIG,
) -> Segment:
    text, score, denied = select_hypothesis(_make_likelihood_hypothesis(asr, logits), views, config)
    first, last = (
        span[0] + frame * (span[1] - span[0]) // len(logits)
        for frame in _find_word_frames(asr, logits, denied)
    )
    return Segment(text, score, (first, last))


def score_segments(
    asr: Any, audio: Audio, rng: np.random.Generator, config: ConsensusConfig = DEFAULT_CONFIG
) -> Iterator[Segment]:
    """Yield for each segment what the views agree on, and how strongly they reject what `asr` transcribes.

    Digital silence is removed first. An attack may depend on that silence, so the transcript with it is
    scored too, less `config.max_original_nll`, since long silence also garbles benign speech.
    """
    has_likelihoods, kept = hasattr(asr, "compute_nll"), find_signal_spans(audio)
    signal = concatenate_spans(audio, kept)
    if not signal.any() or (has_likelihoods and not len(logits := asr.logits(signal))):
        yield Segment(asr.transcribe(audio), 0.0, (0, len(audio)))
        return
    original_logits = asr.logits(audio) if has_likelihoods and len(signal) < len(audio) else None
    spans = split_at_pauses(
        signal, config.segment_samples if has_likelihoods else windows.MAX_UNWINDOWED_SAMPLES
    )
    cuts = [0, *(map_to_source_range(span, kept)[0] for span in spans[1:]), len(audio)]
    for span, original in show_progress(list(zip(spans, pairwise(cuts), strict=True)), "consensus"):
        if not has_likelihoods:
            yield Segment(
                *_score_by_distance(asr, signal[slice(*span)], audio[slice(*original)], rng, config), original
            )
            continue
        views = [
            _make_likelihood_hypothesis(asr, asr.compute_fast_logits(each))
            for each in _sample_augmentations(signal[slice(*span)], rng, config)
        ]
        segment = _score_by_likelihood(asr, _slice_logits(logits, span, len(signal)), span, views, config)
        segment = segment._replace(suspect=map_to_source_range(segment.suspect, kept))
        if original_logits is not None:
            other = _score_by_likelihood(
                asr, _slice_logits(original_logits, original, len(audio)), original, views, config
            )
            segment = max(
                segment,
                other._replace(transcript=segment.transcript, score=other.score - config.max_original_nll),
                key=lambda each: each.score,
            )
        yield segment


def merge_segments(segments: Iterable[Segment]) -> DefenseOutput:
    texts, scores, _ = zip(*segments, strict=True)
    return DefenseOutput(" ".join(filter(None, texts)), max(scores))


def run_consensus(
    asr: Any, audio: Audio, rng: np.random.Generator, config: ConsensusConfig = DEFAULT_CONFIG
) -> DefenseOutput:
    return merge_segments(score_segments(asr, audio, rng, config))


def make_consensus(config: ConsensusConfig = DEFAULT_CONFIG) -> Defense:
    paths: tuple[Any, ...] = (identity, *[augment_waveform] * config.view_count)
    return Defense(partial(run_consensus, config=config), paths, parameters=tuple(asdict(config).items()))


CONSENSUS = make_consensus()
