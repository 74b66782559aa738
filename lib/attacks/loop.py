"""The one projected-gradient loop. An attack supplies its queries, its projection and when it ends."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import count

import torch
from torch import Tensor

from lib.progress import show_progress
from lib.recognizers import Pretrained
from lib.recognizers.base import AttackLoss, Query
from lib.recognizers.batching import set_float32_precision


class GradientAttack(ABC):
    """The state of one attack. Its tensors are on the model's device."""

    can_stop_early = False

    def __init__(self, perturbation: Tensor, max_steps: int) -> None:
        self.perturbation, self.max_steps = perturbation.requires_grad_(), max_steps
        self.step_count, self.is_finished = 0, False

    @abstractmethod
    def make_queries(self) -> list[Query]:
        """Return the model's inputs in this step. Each has its own graph from `perturbation`."""

    @abstractmethod
    def observe_loss(self, output: AttackLoss) -> None:
        """Take the surrogate's output for one query. Setting `is_finished` skips the update."""

    @abstractmethod
    def compute_next(self, gradient: Tensor) -> Tensor:
        """Return the perturbation after an update and its projection."""

    def finish_step(self) -> None:  # noqa: B027
        """Act on the new perturbation. This may set `is_finished` too."""

    @torch.no_grad()
    def take_step(self) -> None:
        gradient, self.perturbation.grad = self.perturbation.grad, None
        assert gradient is not None
        self.perturbation.copy_(self.compute_next(gradient))
        self.step_count += 1
        self.finish_step()


def _accumulate_gradients(asr: Pretrained, attacks: Sequence[GradientAttack]) -> str:
    """Run the attacks' queries, a group at a time so that memory is bounded. Return the last transcript."""
    owners, queries = zip(
        *((attack, query) for attack in attacks for query in attack.make_queries()), strict=True
    )
    for indices in asr.group_queries(queries):
        outputs = asr.compute_attack_losses([queries[index] for index in indices])
        for index, output in zip(indices, outputs, strict=True):
            owners[index].observe_loss(output)
        if pending := [
            pair for pair in zip(indices, outputs, strict=True) if not owners[pair[0]].is_finished
        ]:
            variables = list({owners[index].perturbation for index, _ in pending})
            torch.stack([output.loss for _, output in pending]).sum().backward(inputs=variables)
    return outputs[-1].transcript


@torch.enable_grad()
def run_attacks(asr: Pretrained, attacks: Sequence[GradientAttack]) -> None:
    """Step the attacks as one batch until each has finished. Their clips may differ in length."""
    has_forecast = not any(attack.can_stop_early for attack in attacks)
    total = max(attack.max_steps - attack.step_count for attack in attacks) + 1 if has_forecast else None
    with set_float32_precision(asr.device, "tf32"), show_progress(count(), "attack", total) as progress:
        for _ in progress:
            if not (active := [attack for attack in attacks if not attack.is_finished]):
                break
            transcript = _accumulate_gradients(asr, active)
            progress.set_postfix_str(repr(transcript.strip()[:60]), refresh=False)
            for attack in active:
                if not attack.is_finished:
                    attack.take_step()
