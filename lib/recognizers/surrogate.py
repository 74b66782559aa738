"""A copy of a wav2vec2 model for attacks to descend: nearly the same output, and a better gradient.

The true gradient is chaotic: noise of one 16-bit unit can reverse it. Damping what flows back through
the residual branches (after Wu et al., "Skip connections matter", 2020) leaves the part that still holds
a step away. The constants were chosen on the development speakers.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lib.recognizers import int8, kernels

FEED_FORWARD_GAIN = 0.55
ATTENTION_GAIN = 0.85
SHARP_LAYERS = 1 / 3  # the top of the encoder, whose attention is all but a hard choice
FUSED_FRAMES = 700  # past so many, the fused attention kernel is the quicker, and needs far less memory


def _reshape_gradient(module: nn.Module, reshape: Callable[[Tensor], Tensor]) -> None:
    def hook(_module: nn.Module, _inputs: Any, output: Tensor) -> None:
        if output.requires_grad:
            output.register_hook(reshape)

    module.register_forward_hook(hook)


def _normalize_frames(gradient: Tensor) -> Tensor:
    """Keep a few frames from taking the whole step. Padding has no gradient, and is left out of the mean."""
    norms = gradient.float().norm(dim=1, keepdim=True)
    mean = norms.sum(2, keepdim=True) / (norms > 0).sum(2, keepdim=True).clamp(min=1)
    return (gradient * (norms / mean.clamp(min=1e-30) + 0.1).rsqrt()).to(gradient.dtype)


def _select_attention(encoder: Any, inputs: Any) -> None:
    encoder.config._attn_implementation = "sdpa" if inputs[0].shape[1] > FUSED_FRAMES else "eager"


def _get_sharp_layers(model: Any) -> Any:
    layers = model.base_model.encoder.layers
    return layers[round(len(layers) * (1 - SHARP_LAYERS)) :]


def make_surrogate(model: Any) -> Any:
    """The copy to descend, or the model itself if it is of another architecture."""
    if model.config.model_type not in kernels.FAMILY:
        return model
    # Sharp attention scores run into the thousands, too large for bfloat16's three digits.
    sharp = [
        part
        for layer in _get_sharp_layers(model)
        for part in (layer.attention.q_proj, layer.attention.k_proj)
    ]
    exact = [name for name, module in model.named_modules() if module in (*sharp, model.lm_head)]
    dtype = kernels.get_fastest_dtype()
    model = kernels.make_accelerated_copy(model, dtype, exact, dtype == torch.float32 and int8.is_supported())
    if kernels.is_available(model.device):
        model.base_model.encoder.register_forward_pre_hook(_select_attention)
    _reshape_gradient(model.base_model.feature_extractor.conv_layers[-1], _normalize_frames)
    for layer in model.base_model.encoder.layers:
        _reshape_gradient(layer.feed_forward, lambda gradient: gradient * FEED_FORWARD_GAIN)
        _reshape_gradient(layer.attention.out_proj, lambda gradient: gradient * ATTENTION_GAIN)
    for layer in _get_sharp_layers(model):
        for projection in (layer.attention.q_proj, layer.attention.k_proj):
            projection.register_forward_pre_hook(lambda _module, inputs: (inputs[0].detach(),))
    return model
