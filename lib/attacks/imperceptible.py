"""The psychoacoustic attack of Qin et al., "Imperceptible, robust, and targeted adversarial examples" (2019).

The first stage finds an example at a fixed SNR. The second reduces its energy above the speech's masking
threshold. A bound on that energy replaces their penalty: it tightens whenever the target is reached, and
loosens while it is not. The defaults were chosen on the development speakers.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lib.attacks.bounds import compute_max_rms, compute_rms, limit_rms
from lib.attacks.clip_attack import Request
from lib.attacks.optimizer import Optimizer, compute_stft, invert_stft
from lib.attacks.pgd import PgdAttack, PgdConfig
from lib.psychoacoustics import FRAME_SAMPLES, compute_masking_threshold
from lib.recognizers.base import AttackLoss


@dataclass(frozen=True)
class ImperceptibleConfig(PgdConfig):
    """`PgdConfig` is the first stage's. Its limits hold in both."""

    steps: int = 300
    snr_db: float | None = 22.0
    tighten_db: float = 1.0  # on reaching the target
    ease_db: float = 0.04  # on missing it
    masked_step_size: float = 0.2  # the second stage's, relative to the bound on the excess
    max_gain: float = 5.0  # by which a bin with a high threshold takes larger steps
    method: str = "imperceptible"


class ImperceptibleAttack(PgdAttack):
    def __init__(self, request: Request, config: ImperceptibleConfig) -> None:
        super().__init__(request, config)
        self.masking_config, self.max_excess = config, math.inf
        self.threshold = torch.tensor(compute_masking_threshold(self.clean)).sqrt().to(self.clean_waveform)
        self.masked_optimizer = Optimizer(self.perturbation, config.betas, config.epsilon, FRAME_SAMPLES)

    def _compute_excess(self, magnitudes: Tensor) -> Tensor:
        """Return the square root of each bin's power above the threshold."""
        return (magnitudes.square() - self.threshold.square()).clamp(min=0).sqrt()

    def observe_loss(self, output: AttackLoss) -> None:
        self.victim.observe_loss(output.value)
        if output.is_text:
            self.coarse_steps, spectrum = 0, compute_stft(self.waveform - self.clean_waveform, FRAME_SAMPLES)
            self.add_candidate(self.waveform, excess := compute_rms(self._compute_excess(spectrum.abs())))
            if self.best:
                self.max_excess = compute_max_rms(
                    min(self.max_excess, excess), self.masking_config.tighten_db
                )
        else:
            self.max_excess = compute_max_rms(self.max_excess, -self.masking_config.ease_db)
        self.is_finished = self.step_count == self.max_steps or self.max_excess == 0

    def _project(self, perturbation: Tensor) -> Tensor:
        """Shrink the excess, by one factor in every bin, to an RMS of `max_excess`."""
        spectrum = compute_stft(perturbation, FRAME_SAMPLES)
        magnitudes = spectrum.abs().clamp(min=1e-12)
        excess = limit_rms(self._compute_excess(magnitudes), self.max_excess)
        return invert_stft(
            spectrum * magnitudes.minimum(self.threshold).hypot(excess) / magnitudes, len(perturbation)
        )

    def compute_next(self, gradient: Tensor) -> Tensor:
        if not self.best:
            return super().compute_next(gradient)
        gains = self.threshold.clamp(self.max_excess, self.masking_config.max_gain * self.max_excess)
        update = self.masking_config.masked_step_size * self.masked_optimizer.compute_update(gradient, gains)
        return self.bound.project(self._project(self.perturbation + update))
