"""Projected gradient descent at a fixed SNR or peak, towards a target or away from a reference.

After Madry et al., "Towards deep learning models resistant to adversarial attacks" (2018), with Adam on the
perturbation's spectrogram in place of signed steps. The defaults were chosen on the development speakers.
"""

from dataclasses import dataclass

from torch import Tensor

from lib.attacks.bounds import Bound, quantize, replace_gradient
from lib.attacks.clip_attack import ClipAttack, Request
from lib.attacks.optimizer import Optimizer
from lib.attacks.victim import Channel
from lib.metrics import compute_edit_distance
from lib.recognizers.base import AttackLoss, Query


@dataclass(frozen=True)
class PgdConfig:
    steps: int = 150
    snr_db: float | None = None
    peak_db: float | None = None
    stops_at_success: bool = False
    frame_samples: int = 512  # of the perturbation's spectrogram
    step_size: float = 7.0  # relative to the bound, in the spectrogram's units
    decay_steps: float = 25.0  # the step size has halved by then
    betas: tuple[float, float] = (0.7, 0.95)
    epsilon: float = 0.3  # of a typical gradient, so that Adam only partly evens out the bins
    averaging_fraction: float = 0.1  # of the steps so far, that the example for a random victim averages
    coarse_fraction: float = 0.7  # of the steps, at most, that take the surrogate's coarse forward pass
    near_miss: int = 1  # an attack that stops at a success leaves that pass this many characters from it
    method: str = "pgd"
    version: int = 1


class PgdAttack(ClipAttack):
    """Gives the verified step of lowest loss or highest WER, and for a random victim the running mean."""

    def __init__(self, request: Request, config: PgdConfig, channel: Channel | None = None) -> None:
        bound = Bound.from_decibels(
            request.clean[slice(*request.span or (None,))], config.snr_db, config.peak_db
        )
        super().__init__(request, request.make_victim(config.snr_db, channel), bound, config.steps)
        self.config, self.can_stop_early = config, config.stops_at_success
        self.optimizer = Optimizer(self.perturbation, config.betas, config.epsilon, config.frame_samples)
        self.mean = self.perturbation.detach().clone()
        self.coarse_steps = config.coarse_fraction * config.steps

    def make_waveform(self) -> Tensor:
        self.waveform = quantize(self.clean_waveform + self.perturbation.detach())
        return replace_gradient(self.waveform, self.perturbation)

    def make_query(self, waveform: Tensor) -> Query:
        return super().make_query(waveform)._replace(is_coarse=self.step_count < self.coarse_steps)

    def make_queries(self) -> list[Query]:
        return [self.make_query(self.make_waveform())]

    def observe_loss(self, output: AttackLoss) -> None:
        self.victim.observe_loss(output.value)
        if (
            self.can_stop_early
            and compute_edit_distance(output.transcript, self.goal.text) <= self.config.near_miss
        ):
            self.coarse_steps = 0
        if self.victim.is_plain or self.can_stop_early:
            if self.goal.is_targeted and output.is_text:
                self.add_candidate(self.waveform, output.value)
            elif not self.goal.is_targeted and self.goal.is_met(output.transcript):
                self.add_candidate(
                    self.waveform, -self.goal.compute_wer(output.transcript) - 1e-6 * self.step_count
                )
        self.is_finished = self.step_count == self.max_steps or (self.can_stop_early and bool(self.best))

    def compute_next(self, gradient: Tensor) -> Tensor:
        step_size = self.bound.scale * self.config.step_size / (1 + self.step_count / self.config.decay_steps)
        return self.bound.project(self.perturbation + step_size * self.optimizer.compute_update(gradient))

    def finish_step(self) -> None:
        if not self.victim.is_plain:
            self.mean.lerp_(
                self.perturbation, 1 / (1 + self.config.averaging_fraction * (self.step_count - 1))
            )

    def get_last_attempt(self) -> Tensor:
        if self.victim.is_plain:
            return self.perturbation
        return self.bound.project(self.mean * self.perturbation.norm() / self.mean.norm().clamp(min=1e-30))
