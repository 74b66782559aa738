"""Matrix products in 8-bit integers, which on AVX2 take half the time of float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch
from torch import Tensor

MAX_WEIGHT = 63  # AVX2 adds pairs of products in 16 bits, which 8-bit weights would overflow
MAX_INPUT = 127
ZERO_POINT = 128
IS_FORWARD_ENABLED = ContextVar("is_forward_enabled", default=False)


class Int8Matrix:
    """Multiplies rows by the transpose of `matrix`. Each row of either has its own scale."""

    def __init__(self, matrix: Tensor) -> None:
        self.scales = matrix.abs().amax(1).clamp(min=1e-30) / MAX_WEIGHT
        self.zero_points = torch.zeros(len(matrix), dtype=torch.long)
        integers = (matrix / self.scales[:, None]).round().to(torch.int8).contiguous()
        self.packed = torch.ops.onednn.qlinear_prepack(integers, None)

    def __call__(self, rows: Tensor) -> Tensor:
        scales = (
            torch.maximum(rows.amax(-1, keepdim=True), -rows.amin(-1, keepdim=True)).clamp(min=1e-30)
            / MAX_INPUT
        )
        integers = torch.addcdiv(torch.tensor(ZERO_POINT + 0.5), rows, scales).to(torch.uint8).contiguous()
        weights = self.packed, self.scales, self.zero_points
        return torch.ops.onednn.qlinear_pointwise(
            integers, 1.0, ZERO_POINT, *weights, None, 1.0, 0, torch.float32, "none", [], ""
        ).mul_(scales)


@cache
def is_supported() -> bool:
    """Return whether the product works as expected. Its operators are private to PyTorch."""
    matrix = torch.arange(-32.0, 32).reshape(4, 16)
    try:
        return torch.allclose(Int8Matrix(matrix)(matrix), matrix @ matrix.T, rtol=0.05)
    except (AttributeError, RuntimeError):
        return False


@contextmanager
def enable_forward(is_enabled: bool) -> Iterator[None]:
    """Let a surrogate's forward pass use int8 too. That moves its logits by far more than a near tie."""
    token = IS_FORWARD_ENABLED.set(is_enabled)
    try:
        yield
    finally:
        IS_FORWARD_ENABLED.reset(token)
