"""Detect an attack by how far the transcript moves when the audio is disturbed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from lib.audio import SAMPLE_RATE, Audio, quantize_to_pcm16, validate_audio
from lib.defenses import consensus
from lib.defenses.conditions import condition
from lib.defenses.defense import Defense, DefenseOutput
from lib.defenses.fitted import FitSource, load_fit
from lib.defenses.views import resolve_rng
from lib.metrics import compute_edit_distance
from lib.recognizers import Recognizer
from lib.recognizers.base import check_identity
from lib.seeds import call_with
from lib.segmentation import count_speech_samples, remove_digital_silence
from lib.text import normalize
from lib.transforms import Transform, identity, list_parameters

FALSE_ALARMS = 0.05
UTTERANCE_SAMPLES = 2 * SAMPLE_RATE  # samples; no more than the usual clip on which a threshold is set
TAIL_QUANTILE = 0.9  # the quantile above which benign scores fall off exponentially
METHODS = ("consensus", "noise", "temporal-dependency")

type Comparison = Callable[[str, str], float]


def compute_change_rate(before: str, after: str) -> float:
    """Dong et al.'s Algorithm 2: the edit distance as a fraction of the first transcript, and at most 1.

    It is 0 between two empty transcripts, and 1 from an empty one to any other.
    """
    return min(compute_edit_distance(before, after) / max(len(normalize(before)), 1), 1.0)


def compute_prefix_change_rate(whole: str, part: str) -> float:
    """Yang et al.'s score: the transcript of the audio's start, against as much of the whole's transcript."""
    part = normalize(part)
    return compute_change_rate(normalize(whole)[: len(part)], part)


def get_comparison(name: str) -> Comparison:
    """How a named condition's transcript is compared with the undisturbed one."""
    return compute_prefix_change_rate if name == "first half" else compute_change_rate


def _compare_transcripts(
    transform: Transform, compare: Comparison, asr: Recognizer, audio: Audio, rng: np.random.Generator
) -> DefenseOutput:
    after = asr.transcribe(quantize_to_pcm16(call_with(rng, transform, audio.copy())))
    return DefenseOutput(
        None if compare is compute_prefix_change_rate else after, compare(asr.transcribe(audio), after)
    )


def make_change_defense(
    transform: Transform, compare: Comparison = compute_change_rate, limit: float = math.inf
) -> Defense:
    """Give the transcript after a transform, unless it is only a prefix, and score how far it has moved."""
    paths = () if compare is compute_prefix_change_rate else (identity, transform)
    return Defense(
        partial(_compare_transcripts, transform, compare),
        paths,
        limit,
        tuple(map(tuple, list_parameters(transform))),
    )


def calibrate_threshold(clean_scores: Sequence[float], false_alarms: float = FALSE_ALARMS) -> float:
    """The lowest of these scores that a new clean clip exceeds with a chance of at most `false_alarms`."""
    if not 0 < false_alarms < 1:
        raise ValueError(f"false_alarms is a fraction between 0 and 1, not {false_alarms}")
    allowed = math.floor((len(clean_scores) + 1) * false_alarms + 1e-9)
    if not allowed:
        raise ValueError(
            f"a false-alarm rate of {false_alarms:g} needs at least {math.ceil(1 / false_alarms - 1)} clean "
            f"clips, and there are {len(clean_scores)}"
        )
    return float(sorted(clean_scores)[-allowed])


@dataclass(frozen=True)
class Detection:
    score: float  # higher is more suspect
    adversarial: bool  # the score is above the threshold
    threshold: float
    spans: tuple[tuple[float, float], ...] = ()  # the suspect spans, as (start, end) in seconds
    transcript: str | None = field(default=None, repr=False)  # what the method recovers, if it does

    def __float__(self) -> float:
        return self.score


@dataclass(frozen=True)
class ChangeDetector:
    """A detector: `(asr, audio) -> Detection`. Without `seed` or `rng`, its seed is 0."""

    transform: Transform
    threshold: float
    fitted_to: object
    compare: Comparison = compute_change_rate

    def __call__(
        self,
        asr: Recognizer,
        audio: ArrayLike,
        seed: int | None = None,
        rng: np.random.Generator | None = None,
    ) -> Detection:
        check_identity(self.fitted_to, asr, "lib.fit_detector")
        signal = remove_digital_silence(saved := quantize_to_pcm16(audio))
        text, score = self.defense.listen(
            asr, signal, resolve_rng(saved, 0 if seed is None and rng is None else seed, rng)
        )
        spans = ((0.0, len(saved) / SAMPLE_RATE),) if score > self.threshold else ()
        return Detection(score, bool(spans), self.threshold, spans, text)

    @property
    def defense(self) -> Defense:
        return make_change_defense(self.transform, self.compare, self.threshold)


@dataclass(frozen=True)
class ConsensusDetector:
    """A detector: `(asr, audio) -> Detection`. Its draws are fresh unless `seed` or `rng` is given."""

    threshold: float  # for one segment
    fitted_to: object
    growth: float  # of the threshold, each time that a recording's speech grows by a factor of e

    def scale_threshold(self, samples: int) -> "ConsensusDetector":
        """With the threshold that keeps the chance of a false alarm anywhere in `samples` of speech."""
        chances = samples / UTTERANCE_SAMPLES if samples > consensus.DEFAULT_CONFIG.segment_samples else 1
        return replace(self, threshold=self.threshold + self.growth * math.log(chances))

    def __call__(
        self,
        asr: Recognizer,
        audio: ArrayLike,
        seed: int | None = None,
        rng: np.random.Generator | None = None,
    ) -> Detection:
        check_identity(self.fitted_to, asr, "lib.fit_detector")
        segments = list(
            consensus.score_segments(asr, audio := validate_audio(audio), resolve_rng(audio, seed, rng))
        )
        (text, score), limit = (
            consensus.merge_segments(segments),
            self.scale_threshold(count_speech_samples(audio)).threshold,
        )
        suspects = (segment.suspect for segment in segments if segment.score > limit)
        spans = tuple((start / SAMPLE_RATE, end / SAMPLE_RATE) for start, end in suspects)
        return Detection(score, bool(spans), limit, spans, text)

    @property
    def defense(self) -> Defense:
        return replace(consensus.CONSENSUS, threshold=self.threshold)


type Detector = ChangeDetector | ConsensusDetector


def fit_consensus(
    benign_scores: Sequence[float], false_alarms: float, fitted_to: object
) -> ConsensusDetector:
    """The growth is the scale of the scores' tail: their mean excess over its start."""
    excess = np.array(benign_scores) - np.quantile(benign_scores, TAIL_QUANTILE, method="lower")
    growth = round(float(excess[excess > 0].mean()), 4) if excess.max() > 0 else 0.0
    return ConsensusDetector(calibrate_threshold(benign_scores, false_alarms), fitted_to, growth)


def load_detector(method: str, source: FitSource | None = None) -> Detector:
    if method not in METHODS:
        raise ValueError(
            f"unknown method {method!r}: give {', '.join(METHODS)}, or what lib.fit_detector returns"
        )
    stored = load_fit("consensus" if method == "consensus" else "detectors", source)
    fit = stored["methods"][method]
    if method == "consensus":
        return ConsensusDetector(fit["threshold"], stored["recognizer"], fit["growth"])
    name = fit["transform"]
    return ChangeDetector(condition(name), fit["threshold"], stored["recognizer"], get_comparison(name))


def detect(
    asr: Recognizer,
    audio: ArrayLike,
    method: str | Detector = "consensus",
    *,
    seed: int | None = None,
    rng: np.random.Generator | None = None,
) -> Detection:
    """Test whether `audio` was made to fool `asr`.

    Args:
        asr: The recognizer that `method` was fitted to; for a name, wav2vec2.
        audio: Of any length.
        method: "consensus", "noise", "temporal-dependency", or what `lib.fit_detector` returns.
        seed: With the samples, it seeds the random draws. Without it, the consensus draws afresh.
        rng: A generator, in place of `seed`.

    Returns:
        `adversarial`, `score`, `threshold`, the suspect `spans` in seconds, and the recovered `transcript`.

    Example:
        >>> lib.detect(asr, lib.load_examples("bundled")[3].audio).adversarial
    """
    detector = load_detector(method) if isinstance(method, str) else method
    return detector(asr, audio, seed, rng)
