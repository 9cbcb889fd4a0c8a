"""An operator of your own with two Triton kernels, one of which has a bug that round shapes hide.

warpgauge validate --sweep --op rms_norm --plugin examples/rms_norm.py
warpgauge bench rms_norm --plugin examples/rms_norm.py --impl masked,pytorch
"""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from warpgauge.plugin import kernel, operator

BLOCK = 1024


@operator(inputs={"x": "rows cols", "weight": "cols"}, outputs={"y": "rows cols"}, cases=["rows=16384 cols=4096"])
def rms_norm(x: np.ndarray, weight: np.ndarray, eps: float = 1e-6) -> np.ndarray:
    """each row over its root mean square, times a weight"""
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight


@triton.jit
def normalise_row(
    x: tl.tensor, weight: tl.tensor, y: tl.tensor, cols: int, eps: float, BLOCK: tl.constexpr, MASKED: tl.constexpr
) -> None:
    start = tl.program_id(0).to(tl.int64) * cols
    squares = tl.zeros([BLOCK], tl.float32)
    for first in range(0, cols, BLOCK):
        col = first + tl.arange(0, BLOCK)
        if MASKED:  # noqa: SIM108
            values = tl.load(x + start + col, mask=col < cols, other=0.0).to(tl.float32)
        else:  # The bug: the last block runs on into the next row.
            values = tl.load(x + start + col).to(tl.float32)
        squares += values * values
    factor = 1 / tl.sqrt(tl.sum(squares) / cols + eps)
    for first in range(0, cols, BLOCK):
        col = first + tl.arange(0, BLOCK)
        values = tl.load(x + start + col, mask=col < cols).to(tl.float32)
        weights = tl.load(weight + col, mask=col < cols).to(tl.float32)
        tl.store(y + start + col, values * factor * weights, mask=col < cols)


@kernel("rms_norm")
def masked(x: Tensor, weight: Tensor, y: Tensor, rows: int, cols: int, eps: float) -> None:
    normalise_row[(rows,)](x, weight, y, cols, eps, BLOCK, MASKED=True)


@kernel("rms_norm")
def unmasked(x: Tensor, weight: Tensor, y: Tensor, rows: int, cols: int, eps: float) -> None:
    normalise_row[(rows,)](x, weight, y, cols, eps, BLOCK, MASKED=False)


@kernel("rms_norm")
def pytorch(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)
