"""A Triton matrix product with tuning configs, held against PyTorch's and placed on the roofline.

warpgauge bench matmul --plugin examples/matmul.py --variant all
warpgauge validate --sweep --op matmul --plugin examples/matmul.py
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from warpgauge.plugin import kernel, operator

BAND = 8  # Tiles down a column that run together, so that their rows of b come from L2.


def matrices(m: int = 192, n: int = 160, k: int = 320, dtype: torch.dtype = torch.bfloat16) -> dict[str, Tensor]:
    return {"a": torch.randn(m, k, dtype=dtype), "b": torch.randn(k, n, dtype=dtype)}


@operator(example=matrices, cases=["m=4096 n=4096 k=4096"], dtypes=["bf16", "fp16"])
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """a matrix product"""
    return a @ b


@triton.jit
def multiply_tile(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    m: int,
    n: int,
    k: int,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    DEPTH: tl.constexpr,
    BAND: tl.constexpr,
) -> None:
    down, across = tl.swizzle2d(tl.program_id(1), tl.program_id(0), tl.num_programs(1), tl.num_programs(0), BAND)
    rows = (down * ROWS + tl.arange(0, ROWS))[:, None]
    cols = (across * COLS + tl.arange(0, COLS))[None, :]
    total = tl.zeros([ROWS, COLS], tl.float32)
    for first in range(0, k, DEPTH):
        inner = first + tl.arange(0, DEPTH)
        left = tl.load(a + rows * k + inner[None, :], mask=(rows < m) & (inner[None, :] < k), other=0.0)
        right = tl.load(b + inner[:, None] * n + cols, mask=(inner[:, None] < k) & (cols < n), other=0.0)
        total = tl.dot(left, right, total)
    tl.store(out + rows * n + cols, total, mask=(rows < m) & (cols < n))


@kernel("matmul", configs={"COLS": [128, 256], "num_warps": [8, 4]})
def tiled(a: Tensor, b: Tensor, out: Tensor, m: int, n: int, k: int, COLS: int, num_warps: int) -> None:
    grid = triton.cdiv(n, COLS), triton.cdiv(m, 128)
    multiply_tile[grid](a, b, out, m, n, k, ROWS=128, COLS=COLS, DEPTH=64, BAND=BAND, num_warps=num_warps)
