"""An attack that knows the defense, but not its random draws.

Each step descends the loss along one of the defense's paths, with a new draw, so that the steps average
over its randomness (Athalye et al., "Synthesizing robust adversarial examples", 2018). Adam runs on the
perturbation's spectrogram, and the example is the running mean of the steps. The defaults were chosen against
the consensus and INOR, on the development speakers.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lib.attacks.bounds import Bound, compute_max_rms, compute_rms, limit_rms, project_and_quantize
from lib.attacks.clip_attack import ClipAttack, Request
from lib.attacks.optimizer import Optimizer
from lib.recognizers.base import AttackLoss, Query


@dataclass(frozen=True)
class AdaptiveConfig:
    steps: int = 600  # gradient evaluations
    snr_db: float | None = None  # stop at the first success with this SNR; None minimizes the distortion
    start_db: float = 20.0  # the first bound then, as an SNR
    tighten_db: float = 3.0  # on each success
    frame_samples: int = 512  # of the perturbation's spectrogram
    step_size: float = 6.0  # relative to the bound's RMS, in the spectrogram's units
    warm_step_size: float = 4.0  # when starting from another example
    decay_steps: float = 50.0  # the step size has halved by then
    betas: tuple[float, float] = (0.7, 0.95)
    epsilon: float = 0.3  # of a typical gradient, so that Adam only partly evens out the bins
    averaging_fraction: float = 0.1  # of the steps so far, that the running mean spans
    check_interval: int = 10  # steps at first; twice as many from ten times this on
    screening_trial_count: int = 2  # consecutive trials that an example must pass before it is evaluated
    evaluation_trial_count: int = 5  # fresh trials, of which it must pass most
    method: str = "adaptive"
    version: int = 1


class AdaptiveAttack(ClipAttack):
    """The default attack through a defense. It may go on from `request.start`."""

    def __init__(self, request: Request, config: AdaptiveConfig) -> None:
        bound = Bound.from_decibels(request.clean, config.snr_db)
        super().__init__(request, request.make_victim(config.snr_db), bound, config.steps)
        self.config, self.can_stop_early = config, config.snr_db is not None
        self.speech_rms = compute_rms(self.clean_waveform)
        self.max_rms = compute_max_rms(
            self.speech_rms, config.start_db if config.snr_db is None else config.snr_db
        )
        start = self.clean if request.start is None else request.start
        self.mean = limit_rms(torch.tensor(start - self.clean).to(self.clean_waveform), self.max_rms)
        self.perturbation = self.mean.clone().requires_grad_()
        self.step_size = config.warm_step_size if self.mean.any() else config.step_size
        self.optimizer = Optimizer(self.perturbation, config.betas, config.epsilon, config.frame_samples)
        self._check_example()

    def make_queries(self) -> list[Query]:
        return [self.make_query((self.clean_waveform + self.perturbation).clamp(-1, 1))]

    def observe_loss(self, output: AttackLoss) -> None:
        self.victim.observe_loss(output.value)

    def compute_next(self, gradient: Tensor) -> Tensor:
        """Steps follow the bound, but more slowly when that is loose, since large ones never converge."""
        start_rms = compute_max_rms(self.speech_rms, self.config.start_db)
        scale = min(self.max_rms, math.sqrt(min(self.max_rms, self.speech_rms) * start_rms))
        step_size = scale * self.step_size / (1 + self.step_count / self.config.decay_steps)
        return limit_rms(
            self.perturbation + step_size * self.optimizer.compute_update(gradient), self.max_rms
        )

    def finish_step(self) -> None:
        self.mean.lerp_(self.perturbation, 1 / (1 + self.config.averaging_fraction * (self.step_count - 1)))
        interval = self.config.check_interval * (
            1 if self.step_count < 10 * self.config.check_interval else 2
        )
        if self.step_count == self.max_steps or self.step_count % interval == 0:
            self._check_example()

    def get_last_attempt(self) -> Tensor:
        """Return the running mean, at the RMS of the last step."""
        rms = min(compute_rms(self.perturbation), self.max_rms)
        return self.mean * (rms / max(compute_rms(self.mean), 1e-30))

    def _check_example(self) -> None:
        """The final example is never screened out: without an earlier success, `get_result` evaluates it."""
        config, self.is_finished = self.config, self.step_count == self.max_steps
        if self.is_finished and not self.best:
            return
        audio = project_and_quantize(self.clean_waveform, self.get_last_attempt(), self.max_rms).cpu().numpy()
        screening_count = 0 if self.is_finished else config.screening_trial_count
        if outcome := self.victim.verify(audio, self.goal, screening_count, config.evaluation_trial_count):
            self.first_success = self.first_success if self.best else self.step_count
            self.best = self.max_rms, audio, outcome
            self.is_finished |= self.can_stop_early or np.array_equal(audio, self.clean)
            self.max_rms = compute_max_rms(self.max_rms, config.tighten_db)
