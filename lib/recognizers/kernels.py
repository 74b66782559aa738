"""Faster replacements for a frozen model's layers on x86, through oneDNN and bfloat16 where it is native."""

import copy
import os
import platform
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from lib.recognizers import int8

FAMILY = ("wav2vec2", "hubert")  # these share their layers' layout
TYPICAL_FRAMES = 128  # weights are laid out for products of about this many rows

# oneDNN and PyTorch each keep kernels for the last 1,024 shapes, and every clip brings new shapes: over ten
# minutes of speech that holds more than a gigabyte. An attack's step fits in this many.
KERNEL_CACHE_CAPACITY = "128"
KERNEL_CACHE_VARIABLES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")


def limit_kernel_caches() -> None:
    """Create the kernel caches, each of which reads its capacity from the environment at first use."""
    unset = [name for name in KERNEL_CACHE_VARIABLES if name not in os.environ]
    os.environ.update(dict.fromkeys(unset, KERNEL_CACHE_CAPACITY))
    try:
        if is_available(torch.device("cpu")):
            with torch.enable_grad():
                images = torch.zeros(2, 16, 1, 64, requires_grad=True)
                functional.conv2d(images, torch.zeros(16, 16, 1, 3), stride=2).sum().backward()
    finally:
        for name in unset:
            os.environ.pop(name, None)


@cache
def _has_packed_operators() -> bool:
    """Return whether oneDNN's packed product works as expected. Its operators are private to PyTorch."""
    matrix = torch.arange(6.0).reshape(2, 3)
    try:
        packed = torch.ops.mkldnn._reorder_linear_weight(matrix, TYPICAL_FRAMES)
        return torch.allclose(_multiply(matrix, packed, None), matrix @ matrix.T)
    except (AttributeError, RuntimeError):
        return False


def is_available(device: torch.device) -> bool:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return device.type == "cpu" and is_x86 and _has_packed_operators()


def get_fastest_dtype() -> torch.dtype:
    has_bfloat16 = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    return torch.bfloat16 if has_bfloat16() else torch.float32


def _multiply(rows: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(
        rows.to(packed.dtype).contiguous(), packed, bias, "none", [], ""
    )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, layer: "Linear") -> Tensor:
        ctx.layer = layer
        if layer.has_int8 and int8.IS_FORWARD_ENABLED.get():
            return layer.int8_matrix(rows).add_(0 if layer.offset is None else layer.offset)
        return _multiply(rows, layer.packed, layer.offset)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.multiply_transposed(gradients[0]), None


class Linear(nn.Module):
    """A linear layer whose weights are packed once for each direction."""

    def __init__(
        self, layer: nn.Linear, dtype: torch.dtype, output: torch.dtype, has_int8: bool = False
    ) -> None:
        super().__init__()
        self.matrix, self.dtype = layer.weight.detach(), dtype
        self.packed = self._pack(self.matrix)
        self.offset = None if layer.bias is None else layer.bias.detach().to(dtype)
        self.output, self.has_int8 = output, has_int8

    def _pack(self, matrix: Tensor) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(matrix.to(self.dtype).contiguous(), TYPICAL_FRAMES)

    @cached_property
    def int8_matrix(self) -> int8.Int8Matrix:
        return int8.Int8Matrix(self.matrix)

    @cached_property
    def multiply_transposed(self) -> Callable[[Tensor], Tensor]:
        if self.has_int8:
            return int8.Int8Matrix(self.matrix.T)
        return partial(_multiply, packed=self._pack(self.matrix.T), bias=None)

    def forward(self, rows: Tensor) -> Tensor:
        return _Product.apply(rows, self).to(self.output)


class Conv(nn.Module):
    """A 1-D convolution with the channels adjacent in memory, which only the 2-D operator keeps."""

    def __init__(self, layer: nn.Conv1d, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.kernel = self._make_planar(layer.weight.detach())
        self.offset = None if layer.bias is None else layer.bias.detach().to(dtype)
        self.geometry = (1, layer.stride[0]), (0, int(layer.padding[0])), 1, layer.groups

    def _make_planar(self, values: Tensor) -> Tensor:
        return values.to(self.dtype).unsqueeze(2).contiguous(memory_format=torch.channels_last)

    def forward(self, signal: Tensor) -> Tensor:
        return functional.conv2d(self._make_planar(signal), self.kernel, self.offset, *self.geometry).squeeze(
            2
        )


class _Int8Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, signal: Tensor, layer: "Int8GradientConv") -> Tensor:
        ctx.layer, ctx.length = layer, signal.shape[2]
        return Conv.forward(layer, signal)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        layer, (gradient,) = ctx.layer, gradients[0]
        taps = layer.transposed(gradient.T.contiguous()).unflatten(1, (layer.tap_count, -1))
        summed = taps.new_zeros(ctx.length, taps.shape[2])
        for index in range(layer.tap_count):
            summed[index :: layer.stride][: len(taps)] += taps[:, index]
        return summed.T[None], None


class Int8GradientConv(Conv):
    """For one clip, and a layer with no padding or groups."""

    def __init__(self, layer: nn.Conv1d, dtype: torch.dtype) -> None:
        super().__init__(layer, dtype)
        self.tap_count, self.stride = layer.kernel_size[0], layer.stride[0]
        self.transposed = int8.Int8Matrix(layer.weight.detach().permute(2, 1, 0).flatten(0, 1))

    def forward(self, signal: Tensor) -> Tensor:
        return _Int8Convolution.apply(signal, self)


class NormalizedConv(nn.Module):
    """wav2vec2's first block as one product: each channel's variance follows from the input's covariance."""

    def __init__(self, block: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.taps = block.conv.weight[:, 0].double()
        self.stride, self.norm, self.activation = block.conv.stride[0], block.layer_norm, block.activation
        self.dtype = dtype

    def forward(self, waveform: Tensor) -> Tensor:
        windows = waveform[0, 0].unfold(0, self.taps.shape[1], self.stride).double()
        windows = windows - windows.mean(0)
        variance = (self.taps @ (windows.T @ windows / len(windows)) * self.taps).sum(1)
        taps = self.taps * (self.norm.weight * (variance + self.norm.eps).rsqrt())[:, None]
        channels = functional.linear(windows.float(), taps.float(), self.norm.bias)
        return self.activation(channels.to(self.dtype)).T[None]


def make_accelerated_copy(
    model: Any, dtype: torch.dtype, exact: Sequence[str] = (), has_int8: bool = False
) -> Any:
    """A copy of a Whisper, or of a model of the `FAMILY`, with these layers, where they are available.

    Linear layers that `exact` names stay in float32. With `has_int8`, the others' gradients are in int8.
    """
    model = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})  # weights are shared
    if not is_available(model.device):
        return model
    if getattr(model.config, "feat_extract_norm", None) == "group":
        blocks = model.base_model.feature_extractor.conv_layers
        blocks[0] = NormalizedConv(blocks[0], dtype)
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.Linear):
            output = dtype if name.endswith("intermediate_dense") else torch.float32
            model.set_submodule(
                name,
                Linear(
                    module, torch.float32 if name in exact else dtype, output, has_int8 and name not in exact
                ),
            )
        elif isinstance(module, nn.Conv1d) and module.in_channels > 1 and model.config.model_type in FAMILY:
            is_plain = module.groups == 1 and module.padding == (0,)
            model.set_submodule(name, (Int8GradientConv if has_int8 and is_plain else Conv)(module, dtype))
    return model
