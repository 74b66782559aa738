"""A wav2vec2-family model on a padded batch, giving each clip the logits that it has alone.

Four steps would otherwise see the padding: the waveform's normalization, the first convolution's group
norm, the positional convolution and attention. The encoder masks the last two, given the frame counts.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from lib.recognizers.kernels import FAMILY

WAVEFORM_EPSILON = 1e-7  # the feature extractor's
PADDING_MULTIPLE = 4000  # samples; cuDNN plans each new shape anew


@contextmanager
def set_float32_precision(device: torch.device, precision: str) -> Iterator[None]:
    """Use "ieee" or "tf32" on a GPU. TF32, which is cuDNN's default, moves logits by more than a near tie."""
    backends: Any = torch.backends
    settings = (backends.cudnn.conv, backends.cuda.matmul) if device.type == "cuda" else ()
    previous = [each.fp32_precision for each in settings]
    for each in settings:
        each.fp32_precision = precision
    try:
        yield
    finally:
        for each, value in zip(settings, previous, strict=True):
            each.fp32_precision = value


def supports_batches(model: Any) -> bool:
    return model.config.model_type in FAMILY and getattr(model.base_model, "adapter", None) is None


def group_by_length(lengths: Sequence[int], max_samples: int) -> Iterator[list[int]]:
    """Yield indices of clips of similar length, with at most `max_samples` in a batch once it is padded."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[index] > max_samples:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def _make_mask(lengths: Tensor, size: int) -> Tensor:
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def _standardize(values: Tensor, lengths: Tensor, epsilon: float) -> Tensor:
    """Standardize clips x channels x time over each clip's own `lengths`. The padding becomes zero."""
    mask, counts = _make_mask(lengths, values.shape[2])[:, None], lengths[:, None, None]
    centered = (values - (values * mask).sum(2, keepdim=True) / counts) * mask
    return (
        centered
        * (torch.linalg.vector_norm(centered, dim=2, keepdim=True).square() / counts + epsilon).rsqrt()
    )


def compute_batch_logits(model: Any, extractor: Any, waveforms: Sequence[Tensor]) -> list[Tensor]:
    """Return frames x tokens for each waveform."""
    lengths = torch.tensor([len(waveform) for waveform in waveforms], device=model.device)
    padded = pad_sequence([waveform.to(model.device) for waveform in waveforms], batch_first=True)
    base, hidden = model.base_model, functional.pad(padded, (0, -padded.shape[1] % PADDING_MULTIPLE))[:, None]
    if extractor.do_normalize:
        hidden = _standardize(hidden, lengths, WAVEFORM_EPSILON)
    for block in base.feature_extractor.conv_layers:
        lengths = (lengths - block.conv.kernel_size[0]) // block.conv.stride[0] + 1
        if isinstance(norm := getattr(block, "layer_norm", None), nn.GroupNorm):  # a group for each channel
            hidden = _standardize(block.conv(hidden), lengths, norm.eps)
            hidden = block.activation(hidden * norm.weight[:, None] + norm.bias[:, None])
        else:
            hidden = block(hidden)
    projected = base.feature_projection(hidden.transpose(1, 2))
    hidden = projected[0] if isinstance(projected, tuple) else projected  # wav2vec2 adds its input
    encoded = base.encoder(hidden, attention_mask=_make_mask(lengths, hidden.shape[1]))[0]
    return [logits[:count] for logits, count in zip(model.lm_head(encoded), lengths.tolist(), strict=True)]
