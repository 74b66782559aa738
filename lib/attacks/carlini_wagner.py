"""The targeted attack of Carlini and Wagner, "Audio adversarial examples" (2018).

It seeks the smallest perturbation that gives the target (INOR Eq. 2, Dong et al. 2.1). A bound on the
perturbation's energy replaces their penalty: Adam descends the loss inside the bound, which tightens
whenever the target is reached and loosens while it is not. The defaults were chosen on the development
speakers.
"""

import math
from dataclasses import dataclass

from torch import Tensor

from lib.attacks.bounds import (
    Bound,
    compute_max_rms,
    compute_rms,
    limit_rms,
    project_and_quantize,
    replace_gradient,
)
from lib.attacks.clip_attack import ClipAttack, Request
from lib.attacks.optimizer import Optimizer
from lib.recognizers.base import AttackLoss, Query


@dataclass(frozen=True)
class CarliniWagnerConfig:
    steps: int = 150
    snr_db: float | None = None  # stop at the first example with this SNR; None minimizes the distortion
    start_db: float = 28.0  # the first bound, as an SNR
    tighten_db: float = 1.0  # on reaching the target
    tighten_to_goal_db: float = 4.0  # the same, on the way to `snr_db`
    ease_db: float = 0.05  # on missing it
    loudest_db: float = 0.0
    step_size: float = 0.3  # relative to the bound's RMS
    decay_steps: float = 70.0  # the step size has halved by then
    min_step_size: float = 0.08
    betas: tuple[float, float] = (0.7, 0.9)
    min_rms: float = 1e-3  # the bound for quieter clips, and for silence, follows this level
    method: str = "carlini-wagner"
    version: int = 1


class CarliniWagnerAttack(ClipAttack):
    def __init__(self, request: Request, config: CarliniWagnerConfig) -> None:
        bound = Bound.from_decibels(request.clean, config.snr_db)
        super().__init__(request, request.make_victim(config.snr_db), bound, config.steps)
        self.config, self.can_stop_early = config, config.snr_db is not None
        self.speech_rms = max(compute_rms(self.clean_waveform), 0 if self.can_stop_early else config.min_rms)
        self.ceiling_db = math.inf if config.snr_db is None else config.snr_db
        self.bound_db = min(config.start_db, self.ceiling_db)
        self.optimizer = Optimizer(self.perturbation, config.betas, 1e-6)

    @property
    def max_rms(self) -> float:
        return compute_max_rms(self.speech_rms, self.bound_db)

    def make_queries(self) -> list[Query]:
        self.waveform = project_and_quantize(self.clean_waveform, self.perturbation, self.max_rms)
        return [self.make_query(replace_gradient(self.waveform, self.perturbation))]

    def observe_loss(self, output: AttackLoss) -> None:
        config = self.config
        if output.is_text:
            self.add_candidate(self.waveform, compute_rms(self.waveform - self.clean_waveform))
            self.is_finished = bool(self.best) and (self.can_stop_early or self.step_count == 0)
            tighten_db = config.tighten_to_goal_db if self.can_stop_early else config.tighten_db
            self.bound_db = min(self.bound_db + tighten_db, self.ceiling_db)
        else:
            self.bound_db = max(self.bound_db - config.ease_db, min(config.loudest_db, self.ceiling_db))
        self.is_finished |= self.step_count == self.max_steps

    def compute_next(self, gradient: Tensor) -> Tensor:
        decayed = self.config.step_size / (1 + self.step_count / self.config.decay_steps)
        step_size = self.max_rms * max(decayed, self.config.min_step_size)
        return limit_rms(
            self.perturbation + step_size * self.optimizer.compute_update(gradient), self.max_rms
        )
