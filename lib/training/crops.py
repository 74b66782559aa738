"""The speech that the generator learns from: crops of clips, most of them round a sensitive word."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lib.audio import SAMPLE_RATE, Audio, compute_checksum
from lib.cache import get_or_compute, get_or_compute_array
from lib.parallel import Workers, run_jobs
from lib.privacy import frontend
from lib.privacy.frontend import HOP, Spectrogram
from lib.privacy.search import get_alignment_model
from lib.recognizers import Pretrained
from lib.recognizers.base import SOURCE_DIGEST
from lib.recognizers.ctc import TimedText
from lib.seeds import hash_files
from lib.text import normalize

WORD_EXTENSION_SAMPLES = SAMPLE_RATE * 120 // 1000  # samples that a word's sound may last beyond its letters
NEIGHBOUR_MARGIN_SAMPLES = SAMPLE_RATE * 40 // 1000  # left to the adjacent word beyond its letters
EXTENSION_FRAMES = 2  # frames more, even into a neighbouring word
RANDOM_FRACTION = 0.25  # of the crops lie anywhere in a clip
EDGE_FRAMES = 20  # frames between a crop's word and its ends, where the clip allows
FRONTEND = hash_files(Path(frontend.__file__))


def load_features(audio: Audio, at_least: int, name: str, layer: int) -> Tensor:
    """`frontend.features`, kept in the cache. It is for studies and training: features give words away."""
    compute = partial(frontend.extract_features, audio, at_least, name, layer)
    if name == frontend.STFT:
        return compute()
    key = [
        "features",
        FRONTEND,
        SOURCE_DIGEST,
        name,
        layer,
        max(len(audio) // HOP + 1, at_least),
        compute_checksum(audio),
    ]
    return torch.from_numpy(get_or_compute_array(key, lambda: compute().half().numpy())).float()


def _prepare(victim: Pretrained, audio: Audio, words: Sequence[str], *features: Any) -> list[TimedText]:
    """Fill the cache with a clip's features, and say where the words are."""
    load_features(audio, *features)
    aligner = get_alignment_model(victim)
    stored = get_or_compute(
        ["times", aligner.identity, SOURCE_DIGEST, compute_checksum(audio)],
        lambda: aligner.get_timed_words(audio),
    )
    timed = [TimedText(*word) for word in stored]
    starts = [0, *(word.end + NEIGHBOUR_MARGIN_SAMPLES for word in timed)]
    ends = [*(word.start - NEIGHBOUR_MARGIN_SAMPLES for word in timed), len(audio)][1:]
    return [
        TimedText(
            text, max(start, word.start - WORD_EXTENSION_SAMPLES), min(end, word.end + WORD_EXTENSION_SAMPLES)
        )
        for word, start, end in zip(timed, starts, ends, strict=False)
        if (text := normalize(word.text)) in words
    ]


def _count_word_crops(size: int) -> int:
    return size - int(size * RANDOM_FRACTION)


@dataclass(frozen=True)
class Batch:
    features: Tensor  # crops x frames x features
    sensitive: Tensor  # crops x frames
    spectrograms: list[Spectrogram]


class Crops:
    def __init__(
        self,
        victim: Pretrained,
        clips: Sequence[Audio],
        words: Sequence[str],
        frames: int,
        features: tuple[str, int],
        workers: Workers = None,
    ) -> None:
        jobs = [(victim, audio, words, frames, *features) for audio in clips]
        spans = dict(run_jobs(_prepare, jobs, "features", workers))
        self.frames, self.clips = frames, clips
        self.features = [load_features(audio, frames, *features).half() for audio in clips]
        self.spectrograms = [frontend.compute_spectrogram(audio, frames) for audio in clips]
        self.sensitive = [torch.zeros(len(rows), dtype=torch.bool) for rows in self.features]
        self.words = [
            (index, w.start // HOP, w.end // HOP) for index in range(len(clips)) for w in spans[index]
        ]
        self.counts = {text: sum(w.text == text for found in spans.values() for w in found) for text in words}
        for index, start, end in self.words:
            self.sensitive[index][max(start - EXTENSION_FRAMES, 0) : end + EXTENSION_FRAMES] = True

    def _sample_position(self, rng: np.random.Generator, word: int | None) -> tuple[int, int]:
        if word is None:
            clip = int(rng.integers(len(self.clips)))
            return clip, int(rng.integers(len(self.features[clip]) - self.frames + 1))
        clip, start, end = self.words[word]
        low, high = sorted((end + EDGE_FRAMES - self.frames, start - EDGE_FRAMES))
        return clip, int(np.clip(rng.integers(low, high + 1), 0, len(self.features[clip]) - self.frames))

    def count_batches(self, size: int) -> int:
        """How many batches hold every word once."""
        return math.ceil(len(self.words) / _count_word_crops(size))

    def batch(self, rng: np.random.Generator, size: int, turn: int) -> Batch:
        """Successive turns go through the words in a fixed order that mixes the clips."""
        count = _count_word_crops(size)
        order = np.random.default_rng(0).permutation(len(self.words))
        words = order.take(range(turn * count, (turn + 1) * count), mode="wrap").tolist()
        places = [self._sample_position(rng, word) for word in [*words, *[None] * (size - count)]]
        features, sensitive = (
            torch.stack([rows[clip][start : start + self.frames] for clip, start in places])
            for rows in (self.features, self.sensitive)
        )
        spectrograms = [self.spectrograms[clip].crop(start, self.frames) for clip, start in places]
        return Batch(features.float(), sensitive, spectrograms)
