"""Distortion of audio, and errors in text."""

import math
from collections.abc import Iterable
from operator import itemgetter

import jiwer
import numpy as np
from rapidfuzz.distance import Levenshtein

from lib.audio import Audio
from lib.text import normalize, read_aloud, verbalize_like


def _convert_to_decibels(numerator: float, denominator: float) -> float:
    if denominator == 0:
        return math.inf
    return 20 * math.log10(numerator / denominator) if numerator else -math.inf


def align_audio(clean: Audio, attacked: Audio, span: tuple[int, int] | None = None) -> tuple[Audio, Audio]:
    """Return the samples to compare: those of `span`, or else all, with silence under an added prefix."""
    part = slice(*span or (None,))
    return np.pad(clean, (len(attacked) - len(clean), 0))[part], attacked[part]


def compute_snr_db(clean: Audio, attacked: Audio) -> float:
    """The speech's energy over the perturbation's. No perturbation gives +inf."""
    speech = clean.astype(np.float64)
    return _convert_to_decibels(float(np.linalg.norm(speech)), float(np.linalg.norm(attacked - speech)))


def compute_peak_db(clean: Audio, attacked: Audio) -> float:
    """Carlini and Wagner's measure: the perturbation's peak over the speech's, in dB."""
    return -_convert_to_decibels(float(np.abs(clean).max()), float(np.abs(attacked - clean).max()))


def compute_edit_distance(first: str, second: str) -> int:
    """The edit distance between two texts once normalized; spaces count."""
    return Levenshtein.distance(normalize(first), normalize(second))


def count_errors(reference: str, transcript: str) -> dict[str, int]:
    """Edit distances and the reference's lengths, in words and in characters (spaces count)."""
    texts, counts = (normalize(reference), normalize(transcript)), {}
    for unit, alignment in (
        ("word", jiwer.process_words(*texts)),
        ("char", jiwer.process_characters(*texts)),
    ):
        counts[f"{unit}_errors"] = alignment.substitutions + alignment.deletions + alignment.insertions
        counts[f"{unit}s"] = len(alignment.references[0])
    return counts


def count_transcript_errors(references: Iterable[str], transcript: str) -> dict[str, int]:
    """Return `count_errors` against the closest reference, with numerals, signs and titles as words."""
    spoken_references = (verbalize_like(reference, read_aloud(transcript)) for reference in references)
    counts = (count_errors(each, verbalize_like(transcript, each)) for each in spoken_references)
    return min(counts, key=itemgetter("char_errors"))
