"""The system under attack: a recognizer, behind any channel and defense. It has the one success check."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lib.attacks.goal import Goal
from lib.attacks.gradients import apply_to_array, list_gradient_methods, make_differentiable
from lib.audio import Audio, quantize_to_pcm16
from lib.defenses.defense import Defense, DefenseOutput, has_recognizer_parameter
from lib.defenses.registry import get_fitted_defense
from lib.recognizers import Pretrained
from lib.seeds import make_rng
from lib.transforms import Transform

type Channel = Callable[[Tensor, np.random.Generator], Tensor]  # random, and differentiable on any device

MAX_LOSS = 1e6
SCREENING_TRIAL_COUNT = 2  # consecutive trials that an example must pass before it is evaluated
EVALUATION_TRIAL_COUNT = 5  # fresh trials, of which it must pass most


class Outcome(NamedTuple):
    success: bool
    transcript: str
    success_rate: float | None = None  # over the trials of a random victim


def _transcribe_through(
    path: Transform, asr: Pretrained, audio: Audio, rng: np.random.Generator
) -> DefenseOutput:
    return DefenseOutput(asr.transcribe(apply_to_array(make_differentiable(path, audio), audio, rng)))


def resolve_defense(asr: Pretrained, through: Any, samples: int) -> Defense | None:
    """From a bundled defense's name, a fitted defense, a `Defense` or a transform."""
    if through is None or isinstance(through, Defense):
        return through
    if isinstance(through, str) or hasattr(through, "defense"):
        return get_fitted_defense(asr, through, samples)
    if has_recognizer_parameter(through):
        raise TypeError(
            "the attack cannot see inside a function of (asr, audio): give a defense's name, a transform, "
            "what lib.fit_inor or lib.fit_detector returns, or a lib.Defense that lists its paths"
        )
    return Defense(partial(_transcribe_through, through), (through,))


class Victim:
    """`seed` decides the draws of the steps and, apart from them, those of the trials."""

    def __init__(
        self,
        asr: Pretrained,
        probe: Audio,
        defense: Defense | None = None,
        seed: object = 0,
        channel: Channel | None = None,
    ) -> None:
        if defense and not defense.paths:
            raise ValueError("this defense has no path along which the whole target could be transcribed")
        self.asr, self.defense, self.channel = asr, defense, channel
        self.step_rng, self.trial_rng = make_rng("steps", seed), make_rng("jury", seed)
        differentiable = {
            path: make_differentiable(path, probe) for path in (defense.paths if defense else ())
        }
        self.paths = [differentiable[path] for path in defense.paths] if defense else []
        self.losses = dict.fromkeys(self.paths, math.inf)

    @property
    def is_plain(self) -> bool:
        return not (self.defense or self.channel)

    @property
    def gradient_methods(self) -> tuple[str, ...]:
        return tuple(sorted({method for path in self.paths for method in list_gradient_methods(path)}))

    def preprocess(self, waveform: Tensor) -> Tensor:
        """Return one draw of what reaches the recognizer. A path whose last loss was higher is likelier."""
        if self.channel:
            waveform = self.channel(waveform, self.step_rng)
        if not self.paths:
            return waveform
        weights = np.sqrt([min(self.losses[path], MAX_LOSS) + 1 for path in self.paths])
        self.path = self.paths[self.step_rng.choice(len(self.paths), p=weights / weights.sum())]
        return self.path(waveform.cpu(), self.step_rng).float()

    def observe_loss(self, value: float) -> None:
        if self.paths:
            self.losses[self.path] = MAX_LOSS if math.isnan(value) else max(value, 0)

    def _run_trial(self, audio: Audio, goal: Goal) -> tuple[bool, str]:
        """Return whether a fresh draw meets `goal` with no alarm, and its transcript."""
        if self.channel:
            audio = quantize_to_pcm16(self.channel(torch.tensor(audio), self.trial_rng))
        transcript, has_alarm = None, False
        if self.defense:
            transcript, score = self.defense.listen(self.asr, audio, self.trial_rng)
            has_alarm = score > self.defense.threshold
        transcript = self.asr.transcribe(audio) if transcript is None else transcript
        return goal.is_met(transcript) and not has_alarm, transcript

    def evaluate(self, audio: Audio, goal: Goal, trial_count: int = EVALUATION_TRIAL_COUNT) -> Outcome:
        """Return the outcome on the unmodified model. That of a random victim is the majority's."""
        if self.is_plain:
            return Outcome(*self._run_trial(audio, goal))
        trials = sorted(self._run_trial(audio, goal) for _ in range(trial_count))
        success_rate = sum(success for success, _ in trials) / trial_count
        return Outcome(success_rate > 0.5, trials[trial_count // 2][1], success_rate)

    def verify(
        self,
        audio: Audio,
        goal: Goal,
        screening_trial_count: int = SCREENING_TRIAL_COUNT,
        trial_count: int = EVALUATION_TRIAL_COUNT,
    ) -> Outcome | None:
        """Return the outcome if it is a success that neither a near tie nor a screening trial undoes."""
        if self.is_plain and goal.is_exact:
            transcript = self.asr.verify_target(audio, goal.text)
            return Outcome(True, transcript) if transcript else None
        if self.is_plain or all(self._run_trial(audio, goal)[0] for _ in range(screening_trial_count)):
            return outcome if (outcome := self.evaluate(audio, goal, trial_count)).success else None
        return None
