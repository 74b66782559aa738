"""A gradient through any transform: its own where it has one, and a straight-through one elsewhere.

The second is the BPDA of Athalye et al., "Obfuscated gradients give a false sense of security" (2018).
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, TypeGuard, cast

import numpy as np
import torch
from scipy import signal
from torch import Tensor
from torch.nn.functional import pad
from torch.overrides import TorchFunctionMode

from lib.attacks.approximations import APPROXIMATIONS
from lib.attacks.bounds import replace_gradient
from lib.audio import Audio, quantize_to_pcm16, validate_audio
from lib.defenses.defense import Preprocessor
from lib.seeds import call_with, make_rng
from lib.transforms import Transform, chain, list_steps

ROUNDING_FUNCTIONS = ("round", "floor", "ceil", "trunc")


class _IdentityRounding(TorchFunctionMode):
    """Gives rounding the gradient of the identity, in place of torch's zero."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        return (
            replace_gradient(result, args[0])
            if getattr(function, "__name__", "") in ROUNDING_FUNCTIONS
            else result
        )


def _apply_with_autograd(step: Transform, waveform: Tensor, rng: np.random.Generator) -> Tensor:
    with _IdentityRounding():
        return call_with(rng, step, waveform.clone())


def _has_approximation(step: Transform) -> TypeGuard[partial]:
    return isinstance(step, partial) and step.func in APPROXIMATIONS


def _apply_straight_through(
    step: Transform, waveform: Tensor, rng: np.random.Generator, in_torch: bool
) -> Tensor:
    """The gradient is an approximation's, or else that of the delay which best explains the output."""
    before = waveform.detach().numpy()
    after = validate_audio(call_with(rng, step, waveform.detach().clone() if in_torch else before.copy()))
    if _has_approximation(step):
        return replace_gradient(torch.tensor(after), APPROXIMATIONS[step.func](waveform, **step.keywords))
    lag = int(signal.correlate(after, before).argmax()) - len(before) + 1 if after.any() else 0
    return replace_gradient(torch.tensor(after), pad(waveform, (lag, len(after) - len(before) - lag)))


def _select_gradient_method(step: Transform, probe: Audio) -> Preprocessor:
    waveform = torch.tensor(probe, requires_grad=True)
    try:
        output = _apply_with_autograd(step, waveform, make_rng("probe"))
    except Exception:  # it needs NumPy; any other error shows when it is given that
        output = None
    if (
        isinstance(output, Tensor)
        and output.requires_grad
        and torch.autograd.grad(output.square().sum(), waveform)[0].any()
    ):
        return partial(_apply_with_autograd, step)
    return partial(_apply_straight_through, step, in_torch=output is not None)


@torch.enable_grad()
def make_differentiable(transform: Transform, probe: Audio) -> Preprocessor:
    """The transform as `(wave, rng) -> wave` in torch. Each step of a chain gets the best gradient it has."""
    return chain(*(_select_gradient_method(step, probe) for step in list_steps(transform)))


def list_gradient_methods(path: Preprocessor) -> Iterator[str]:
    """Yield how each step of a result of `make_differentiable` gets its gradient."""
    for route in cast(list[partial], list_steps(path)):
        if route.func is _apply_with_autograd:
            yield "autograd"
        else:
            yield "differentiable approximation" if _has_approximation(route.args[0]) else "straight-through"


def apply_to_array(path: Preprocessor, audio: Audio, rng: np.random.Generator) -> Audio:
    """What a result of `make_differentiable` does to audio, as 16-bit samples."""
    return quantize_to_pcm16(torch.as_tensor(path(torch.tensor(audio), rng)).detach().numpy())
