"""One perturbation for all clips, which garbles their transcripts or mutes them.

"universal" is after Neekhara et al., "Universal adversarial perturbations for speech recognition systems"
(2019): a loop of noise under the speech. "muting" is after Raina et al., "Muting Whisper" (2024): a prefix.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lib.attacks.bounds import Bound, compute_max_rms, compute_rms, project_and_quantize
from lib.attacks.clip_attack import Request
from lib.attacks.loop import GradientAttack
from lib.attacks.optimizer import Optimizer
from lib.attacks.result import AttackResult
from lib.attacks.victim import Victim
from lib.audio import (
    SAMPLE_RATE,
    Audio,
    compute_checksum,
    load_audio,
    quantize_to_pcm16,
    save_audio,
    validate_audio,
)
from lib.files import WEIGHTS
from lib.recognizers.base import AttackLoss, Query
from lib.seeds import make_rng
from lib.storage import read_metadata, write_metadata

DEFAULT_DIRECTORY = WEIGHTS / "perturbations"
METADATA_FILE = "perturbation.json"
STORED_RMS = 0.05  # of a universal perturbation, which is scaled for each clip


@dataclass(frozen=True)
class UniversalConfig:
    steps: int = 120
    snr_db: float = 20.0  # against each clip
    sample_count: int = SAMPLE_RATE
    batch_size: int = 4
    max_amplitude: float = 1.0
    frame_samples: int = 512
    step_size: float = 3.0
    decay_steps: float = 40.0
    betas: tuple[float, float] = (0.8, 0.99)
    epsilon: float = 0.3
    method: str = "universal"
    version: int = 1


@dataclass(frozen=True)
class MutingConfig(UniversalConfig):
    steps: int = 200
    batch_size: int = 2
    step_size: float = 5.0
    decay_steps: float = 60.0
    sample_count: int = SAMPLE_RATE * 64 // 100
    max_amplitude: float = 0.02  # the paper's, whatever the speech's level
    method: str = "muting"


def _repeat(perturbation: Tensor, sample_count: int) -> Tensor:
    return perturbation.repeat(sample_count // len(perturbation) + 1)[:sample_count]


@dataclass(frozen=True, eq=False)
class UniversalPerturbation:
    """A transform: calling it with a clip gives the attacked clip."""

    waveform: Audio = field(repr=False)
    method: str
    snr_db: float | None  # None for a prefix, which is not scaled
    fitted_to: str
    metadata: dict[str, Any] = field(default_factory=dict, repr=False)

    def __call__(self, audio: ArrayLike) -> Audio:
        clean = torch.tensor(validate_audio(audio))
        if self.snr_db is None:
            return quantize_to_pcm16(np.concatenate([self.waveform, clean]))
        perturbation = _repeat(torch.tensor(self.waveform), len(clean))
        max_rms = compute_max_rms(compute_rms(clean), self.snr_db)
        scaled = perturbation * (max_rms / max(compute_rms(perturbation), 1e-30))
        return project_and_quantize(clean, scaled, max_rms).numpy()

    def get_key(self) -> dict[str, Any]:
        """Return what stands for a config in stored results."""
        return {
            "method": self.method,
            "snr_db": self.snr_db,
            "steps": 0,
            "waveform": compute_checksum(self.waveform),
        }

    def attack(self, request: Request) -> AttackResult:
        victim, audio = request.make_victim(self.snr_db), self(request.clean)
        success, transcript, success_rate = victim.evaluate(audio, request.goal)
        return AttackResult(
            audio, success, transcript, request.clean, request.goal, 0, 0 if success else None, success_rate
        )

    def save(self, directory: str | Path) -> None:
        path = Path(directory).expanduser() / METADATA_FILE
        save_audio(path.with_suffix(".flac"), self.waveform)
        fields = {"method": self.method, "snr_db": self.snr_db, "recognizer": self.fitted_to}
        write_metadata(path, self.metadata | fields, of=".flac")


def load_perturbation(directory: str | Path) -> UniversalPerturbation:
    metadata = read_metadata(path := Path(directory).expanduser() / METADATA_FILE)
    fields = (metadata[name] for name in ("method", "snr_db", "recognizer"))
    return UniversalPerturbation(load_audio(path.with_suffix(".flac")), *fields, metadata)  # type: ignore[call-arg]


def load_bundled_perturbation(method: str, identity: str) -> UniversalPerturbation:
    for perturbation in map(load_perturbation, sorted(DEFAULT_DIRECTORY.glob(f"*-{method}"))):
        if perturbation.fitted_to == identity:
            return perturbation
    raise ValueError(
        f"no {method} perturbation is bundled for {identity}: use lib.train_universal_perturbation"
    )


class UniversalAttack(GradientAttack):
    """Trains one perturbation on seeded batches of `clips`, whose transcripts are `texts`."""

    def __init__(
        self, victim: Victim, clips: Sequence[Audio], texts: Sequence[str], config: UniversalConfig, seed: int
    ) -> None:
        super().__init__(torch.zeros(config.sample_count, device=victim.asr.device), config.steps)
        self.victim, self.texts, self.config, self.seed = victim, texts, config, seed
        self.waveforms = [torch.tensor(clip, device=victim.asr.device) for clip in clips]
        self.is_prefix = config.method == "muting"
        self.bound = (
            Bound(max_peak=config.max_amplitude)
            if self.is_prefix
            else Bound(STORED_RMS, config.max_amplitude)
        )
        self.optimizer = Optimizer(self.perturbation, config.betas, config.epsilon, config.frame_samples)
        self.mean, self.is_finished = self.perturbation.detach().clone(), config.steps == 0
        self.losses: list[float] = []

    def _apply(self, clean: Tensor, rng: np.random.Generator) -> Tensor:
        if self.is_prefix:
            return torch.cat([self.perturbation, clean * 10 ** rng.uniform(-0.5, 0.5)]).clamp(-1, 1)
        max_rms = clean.square().mean().sqrt() * 10 ** (-self.config.snr_db / 20)
        return (clean + _repeat(self.perturbation, len(clean)) * (max_rms / STORED_RMS)).clamp(-1, 1)

    def make_queries(self) -> list[Query]:
        rng = self.victim.step_rng = make_rng("universal", self.seed, self.step_count)
        indices = rng.permutation(len(self.waveforms))[: self.config.batch_size]
        waveforms = (self.victim.preprocess(self._apply(self.waveforms[index], rng)) for index in indices)
        return [
            Query(waveform, self.texts[index], is_targeted=self.is_prefix, is_coarse=True)
            for index, waveform in zip(indices, waveforms, strict=True)
        ]

    def observe_loss(self, output: AttackLoss) -> None:
        self.losses.append(output.value)

    def compute_next(self, gradient: Tensor) -> Tensor:
        step_size = self.bound.scale * self.config.step_size / (1 + self.step_count / self.config.decay_steps)
        return self.bound.project(self.perturbation + step_size * self.optimizer.compute_update(gradient))

    def finish_step(self) -> None:
        self.mean.lerp_(self.perturbation, 1 / (1 + 0.05 * (self.step_count - 1)))
        self.is_finished = self.step_count == self.max_steps

    def get_result(self, metadata: dict[str, Any]) -> UniversalPerturbation:
        """Return the running mean of the last steps."""
        waveform, snr_db = quantize_to_pcm16(self.mean), None if self.is_prefix else self.config.snr_db
        return UniversalPerturbation(waveform, self.config.method, snr_db, self.victim.asr.identity, metadata)
