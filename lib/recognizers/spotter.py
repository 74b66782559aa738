"""A keyword spotter: a small CNN on MFCCs that names one of the ten command words."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad
from torchaudio.transforms import MFCC

from lib.audio import SAMPLE_RATE, Audio
from lib.corpora.public import COMMAND_WORDS
from lib.recognizers.base import AttackLoss, Pretrained, Query
from lib.seeds import hash_files
from lib.storage import read_metadata
from lib.text import normalize

FILE = "spotter.safetensors"
METADATA_FILE = "spotter.json"
COEFFICIENTS = 40
MARGIN = 1e-3  # logits; a word that wins by less might lose on another processor


def crop_to_one_second(waveforms: Tensor) -> Tensor:
    """Each row padded with silence to a second, or cut to its loudest second."""
    if waveforms.shape[1] <= SAMPLE_RATE:
        return pad(waveforms, (0, SAMPLE_RATE - waveforms.shape[1]))
    energy = pad(waveforms.detach().double().square().cumsum(1), (1, 0))
    starts = (energy[:, SAMPLE_RATE:] - energy[:, :-SAMPLE_RATE]).argmax(1, keepdim=True)
    return waveforms.gather(1, starts + torch.arange(SAMPLE_RATE, device=waveforms.device))


def _make_convolution(inputs: int, outputs: int, frames: int) -> list[nn.Module]:
    return [
        nn.Conv1d(inputs, outputs, frames, padding=frames // 2, bias=False),
        nn.BatchNorm1d(outputs),
        nn.ReLU(),
    ]


class Network(nn.Module):
    """Two convolutions over time with a pool between, then each filter's peak and a dense layer."""

    def __init__(self) -> None:
        super().__init__()
        frames = {"n_fft": 512, "win_length": 480, "hop_length": 160, "center": False}
        bands = {"n_mels": COEFFICIENTS, "f_min": 20}
        self.mfcc = MFCC(SAMPLE_RATE, COEFFICIENTS, log_mels=True, melkwargs=frames | bands)
        self.convolutions = nn.Sequential(
            nn.BatchNorm1d(COEFFICIENTS, affine=False),
            *_make_convolution(COEFFICIENTS, 64, frames=20),
            nn.MaxPool1d(3),
            *_make_convolution(64, 192, frames=10),
        )
        self.dense = nn.Sequential(nn.Dropout(0.3), nn.Linear(192, len(COMMAND_WORDS)))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def features(self, waveforms: Tensor) -> Tensor:
        """Clips x coefficients x frames, less each coefficient's mean, which is mostly the microphone's."""
        cepstra = self.mfcc(crop_to_one_second(waveforms.to(self.device)))
        return cepstra - cepstra.mean(2, keepdim=True)

    def classify(self, features: Tensor) -> Tensor:
        return self.dense(self.convolutions(features).amax(2))

    def forward(self, waveforms: Tensor) -> Tensor:
        return self.classify(self.features(waveforms))


class Spotter(Pretrained):
    words = COMMAND_WORDS

    def scores(self, clips: ArrayLike) -> np.ndarray:
        """Each word's probability, for rows of audio of one length."""
        with torch.no_grad():
            return (
                self.model(torch.tensor(np.asarray(clips), dtype=torch.float32))
                .double()
                .softmax(1)
                .cpu()
                .numpy()
            )

    def _transcribe(self, audio: Audio) -> str:
        return self.words[self.scores(audio[None]).argmax()] if audio.any() else ""

    def label(self, text: str) -> int:
        """A word's column in `scores`."""
        if normalize(text) not in self.words:
            raise ValueError(f"the spotter cannot say {text!r}: its words are {', '.join(self.words)}")
        return self.words.index(normalize(text))

    def _compute_attack_loss(self, query: Query) -> AttackLoss:
        label, logits = self.label(query.text), self.model(query.waveform[None])[0]
        loss = cross_entropy(logits, torch.tensor(label, device=self.device)) * (
            1 if query.is_targeted else -1
        )
        predicted = int(logits.argmax())
        return AttackLoss(loss, loss.item(), self.words[predicted], predicted == label)

    def compute_attack_losses(self, queries: Sequence[Query]) -> list[AttackLoss]:
        return list(map(self._compute_attack_loss, queries))

    def loss(self, wave: Tensor, text: str) -> Tensor:
        return self._compute_attack_loss(Query(wave, text)).loss

    def verify_target(self, audio: Audio, target: str) -> str | None:
        """The target, if it wins by more than rounding could undo."""
        second, first = np.sort(self.scores(audio[None])[0])[-2:]
        return super().verify_target(audio, target) if first > second * (1 + MARGIN) else None


def load_spotter(directory: Path, device: str) -> Spotter:
    network = Network()
    network.load_state_dict(load_file(directory / FILE))
    network.eval().requires_grad_(False).to(device)
    return Spotter(network, None, None, f"spotter@{hash_files(directory / FILE)}", (str(directory), None))


def load_training_metadata(asr: Spotter) -> dict[str, Any]:
    """The settings, speakers and curves of the run that made a spotter."""
    return read_metadata(Path(asr.source[0], METADATA_FILE))
