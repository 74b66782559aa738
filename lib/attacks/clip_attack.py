"""What the attacks on one clip share: their candidates, and the choice of a verified one."""

import math
from bisect import insort
from operator import itemgetter
from typing import NamedTuple

import torch
from torch import Tensor

from lib.attacks.bounds import Bound, project_and_quantize
from lib.attacks.goal import Goal
from lib.attacks.loop import GradientAttack
from lib.attacks.result import AttackResult
from lib.attacks.victim import Channel, Outcome, Victim
from lib.audio import Audio, compute_checksum
from lib.defenses.defense import Defense
from lib.recognizers import Pretrained
from lib.recognizers.base import Query
from lib.segmentation import Span

MAX_CANDIDATES = 12
CHECK_INTERVAL = 10  # steps between checks that cost more than one forward pass


class Request(NamedTuple):
    """What is to be attacked, whatever the method."""

    asr: Pretrained
    clean: Audio
    goal: Goal
    defense: Defense | None = None
    seed: int = 0
    span: Span | None = None
    start: Audio | None = None  # an example to go on from

    def make_victim(self, snr_db: float | None, channel: Channel | None = None) -> Victim:
        seed = self.seed, compute_checksum(self.clean), self.goal.text, snr_db
        return Victim(self.asr, self.clean[slice(*self.span or (None,))], self.defense, seed, channel)


class ClipAttack(GradientAttack):
    """An attack on `request.clean`, or on its span. No example outside `bound` succeeds."""

    def __init__(self, request: Request, victim: Victim, bound: Bound, max_steps: int) -> None:
        self.request, self.victim, self.bound, self.goal = request, victim, bound, request.goal
        self.clean = request.clean[slice(*request.span or (None,))]
        self.clean_waveform = torch.tensor(self.clean, device=request.asr.device)
        super().__init__(torch.zeros_like(self.clean_waveform), max_steps)
        self.first_success: int | None = None
        self.next_check = 0
        self.best: tuple[float, Audio, Outcome] | None = None  # verified, with its cost
        self.candidates: list[tuple[float, Tensor]] = []  # of lower cost, and verified only at the end

    def make_query(self, waveform: Tensor) -> Query:
        return Query(self.victim.preprocess(waveform), self.goal.text, self.goal.is_targeted)

    def embed(self, audio: Audio) -> Audio:
        """Return what the victim is given, where `audio` replaces `self.clean`."""
        return audio

    def verify(self, audio: Audio) -> Outcome | None:
        is_within_bound = self.bound.contains(self.clean, audio)
        return self.victim.verify(self.embed(audio), self.goal) if is_within_bound else None

    def add_candidate(self, waveform: Tensor, cost: float) -> None:
        """Take 16-bit audio that seems to meet the goal. It is verified at once only before a success."""
        if self.best:
            insort(self.candidates, (cost, waveform), key=itemgetter(0))
            del self.candidates[MAX_CANDIDATES:]
        elif self.step_count >= self.next_check:
            self.next_check = self.step_count + (
                1 if self.victim.is_plain and self.goal.is_exact else CHECK_INTERVAL
            )
            if outcome := self.verify(audio := waveform.cpu().numpy()):
                self.first_success, self.best = self.step_count, (cost, audio, outcome)

    def get_last_attempt(self) -> Tensor:
        return self.perturbation

    def _select_example(self) -> tuple[Audio, Outcome]:
        """Return the verified example of lowest cost, or else the last attempt."""
        for cost, waveform in self.candidates:
            if cost < (self.best[0] if self.best else math.inf) and (
                outcome := self.verify(audio := waveform.cpu().numpy())
            ):
                return audio, outcome
        if self.best:
            return self.best[1:]
        audio = (
            project_and_quantize(self.clean_waveform, self.get_last_attempt(), self.bound.max_rms)
            .cpu()
            .numpy()
        )
        outcome = self.victim.evaluate(self.embed(audio), self.goal)
        return audio, outcome._replace(success=outcome.success and self.bound.contains(self.clean, audio))

    def get_result(self) -> AttackResult:
        audio, outcome = self._select_example()
        return AttackResult(
            self.embed(audio),
            outcome.success,
            outcome.transcript,
            self.request.clean,
            self.goal,
            self.step_count,
            self.step_count if outcome.success and self.first_success is None else self.first_success,
            outcome.success_rate,
            self.victim.gradient_methods,
            self.request.span,
        )
