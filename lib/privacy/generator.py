"""Liu et al.'s generator: one pass that adds a perturbation against chosen words (Eq. 2)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from lib.audio import SAMPLE_RATE, Audio, quantize_to_pcm16
from lib.files import WEIGHTS
from lib.privacy import frontend
from lib.privacy.frontend import BINS, HOP
from lib.privacy.unet import UNet
from lib.progress import show_progress
from lib.recognizers import Recognizer
from lib.recognizers.base import check_identity
from lib.seeds import compute_digest, hash_files
from lib.segmentation import Span, merge_spans
from lib.storage import read_metadata

FILE = "generator.safetensors"
METADATA_FILE = "generator.json"
DEFAULT_DIRECTORY = WEIGHTS / "generators"
SEGMENT_SAMPLES = 16 * SAMPLE_RATE  # samples made at once
CONTEXT_SAMPLES = 2 * SAMPLE_RATE  # and read on each side of them
SPAN_THRESHOLD = 0.25  # of the bound; frames whose perturbation has this RMS are reported as spans


@dataclass(frozen=True, eq=False, repr=False)
class Generator:
    network: UNet
    metadata: dict[str, Any]  # the victim, words, features, recipe and curves
    directory: Path
    identity: str

    def __repr__(self) -> str:
        return f"Generator({self.directory.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return load_generator, (self.directory,)

    @torch.no_grad()
    def _compute_perturbation(self, features: Tensor) -> Tensor:
        """The network sees windows as long as those that it learnt from. They overlap by half."""
        frames = self.metadata["recipe"]["frames"]
        last = len(features) - frames
        fade = torch.hann_window(frames + 2, periodic=False)[1:-1, None]
        total, weight = torch.zeros(len(features), BINS), torch.zeros(len(features), 1)
        for start in [*range(0, last, frames // 2), last]:
            total[start : start + frames] += fade * self.network(features[None, start : start + frames])[0]
            weight[start : start + frames] += fade
        return total / weight

    def perturb(
        self, audio: Audio, features: Callable[..., Tensor] = frontend.extract_features
    ) -> tuple[Audio, list[Span]]:
        """The perturbed 16-bit audio, and the spans in which the perturbation is strong."""
        frames, perturbed, spans = self.metadata["recipe"]["frames"], audio.copy(), []
        for start in show_progress(range(0, len(audio), SEGMENT_SAMPLES), "perturbing"):
            first, end = max(start - CONTEXT_SAMPLES, 0), min(start + SEGMENT_SAMPLES, len(audio))
            segment = audio[first : end + CONTEXT_SAMPLES]
            delta = self._compute_perturbation(
                features(segment, frames, self.metadata["features"], self.metadata["layer"])
            )
            waveform = frontend.compute_spectrogram(segment, frames).wave(delta).clamp(-1, 1)
            perturbed[start:end] = waveform[start - first : end - first].numpy()
            strong = first + HOP * np.flatnonzero(
                delta.square().mean(1).sqrt() >= SPAN_THRESHOLD * self.network.bound
            )
            spans += [(index, min(index + HOP, end)) for index in strong.tolist() if index >= start]
        return quantize_to_pcm16(perturbed), merge_spans(spans)


@lru_cache(maxsize=8)
def _load(directory: Path, contents: str) -> Generator:
    metadata = read_metadata(directory / METADATA_FILE)
    recipe = metadata["recipe"]
    network = UNet(metadata["feature_size"], BINS, recipe["width"], recipe["bound"])
    network.load_state_dict(load_file(directory / FILE))
    what = metadata["features"], metadata["layer"], recipe["frames"], recipe["bound"]
    return Generator(network.eval(), metadata, directory, compute_digest(hash_files(directory / FILE), what))


def load_generator(directory: str | Path) -> Generator:
    """Load a bundled generator by name, or one that `misheard train-generator` wrote to a directory."""
    path = Path(directory).expanduser().absolute()
    if not (path / METADATA_FILE).is_file():
        path = DEFAULT_DIRECTORY / directory
    if not (path / METADATA_FILE).is_file():
        names = ", ".join(sorted(each.name for each in DEFAULT_DIRECTORY.glob("*")))
        raise ValueError(
            f"unknown method {str(directory)!r}: give cover, generator, {names} "
            f"or a directory that holds {METADATA_FILE}"
        )
    return _load(path, hash_files(path / FILE, path / METADATA_FILE))


def select_generator(
    asr: Recognizer, method: str | Path, listed: Sequence[Sequence[str]] | None
) -> Generator:
    """The generator that `redact` was asked for, provided that it was trained on this job."""
    if method == "generator":
        bundled = {
            read_metadata(path)["recognizer"]: path.parent
            for path in DEFAULT_DIRECTORY.glob(f"*-ssl/{METADATA_FILE}")
        }
        method = bundled.get(getattr(asr, "identity", None), DEFAULT_DIRECTORY / "wav2vec2-ssl")
    generator, remedy = load_generator(method), "`misheard train-generator`, or use the default method"
    check_identity(generator.metadata["recognizer"], asr, remedy)
    if listed and sorted({" ".join(phrase) for phrase in listed}) != (words := generator.metadata["words"]):
        raise ValueError(
            f"this generator hides {', '.join(words)}, and no other list: make one with {remedy}"
        )
    return generator
