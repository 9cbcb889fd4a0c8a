"""A Triton kernel with a bug that round shapes hide, and the same kernel mended.

warpgauge validate --sweep --op rms_norm --plugin examples/rms_norm.py
warpgauge bench rms_norm --plugin examples/rms_norm.py
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from warpgauge.plugin import kernel, operator


def inputs(rows: int = 64, cols: int = 1024, dtype: torch.dtype = torch.bfloat16) -> dict[str, Tensor]:
    return {"x": torch.randn(rows, cols, dtype=dtype), "weight": torch.randn(cols, dtype=dtype)}


@operator(example=inputs, cases=["rows=16384 cols=4096"])
def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    """each row over its root mean square, times a weight"""
    return torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-6)


@triton.jit
def normalise_row(
    x: tl.tensor, weight: tl.tensor, out: tl.tensor, cols: int, BLOCK: tl.constexpr, BUG: tl.constexpr
) -> None:
    col = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * cols + col
    values = tl.load(x + at, mask=col < cols, other=0.0).to(tl.float32)
    mean = tl.sum(values * values) / (BLOCK if BUG else cols)
    tl.store(out + at, values / tl.sqrt(mean + 1e-6) * tl.load(weight + col, mask=col < cols), mask=col < cols)


@kernel("rms_norm")
def mine(x: Tensor, weight: Tensor, out: Tensor, rows: int, cols: int) -> None:
    normalise_row[(rows,)](x, weight, out, cols, triton.next_power_of_2(cols), BUG=True, num_warps=8)


@kernel("rms_norm")
def mended(x: Tensor, weight: Tensor, out: Tensor, rows: int, cols: int) -> None:
    normalise_row[(rows,)](x, weight, out, cols, triton.next_power_of_2(cols), BUG=False, num_warps=8)
