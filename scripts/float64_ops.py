"""The operators in plain PyTorch. They compute in the type of their inputs, which is float64 for goldens."""

from collections.abc import Sequence

import torch
from torch import Tensor


def softmax_backward(y: Tensor, dy: Tensor) -> Tensor:
    y, dy = y.double(), dy.double()
    return y * (dy - (y * dy).sum(-1, keepdim=True))


def top_columns(x: Tensor, k: int) -> Tensor:
    """Ascending columns of the k largest, with ties going to the lower column."""
    return x.argsort(dim=-1, descending=True, stable=True)[..., :k].sort().values


def topk(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    columns = top_columns(x, k)
    return x.gather(-1, columns).softmax(-1), columns


def sse_expand(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, p: Tensor, num_writer: int, num_reader: int
) -> tuple[Tensor, ...]:
    """q_out, k_out, v_out, g_out, mask_w and mask_r from the rounded probabilities."""
    writers, readers = (
        torch.zeros_like(p).scatter_(-1, top_columns(p, count), 1) for count in (num_writer, num_reader)
    )
    pairs = ((q, p * readers), (k, p * writers), (v, writers), (g, writers))
    expanded = [(x[:, :, None] * weights[..., None, None]).flatten(2, 3) for x, weights in pairs]
    return (*expanded, writers.int(), readers.int())


def rwkv7(inputs: Sequence[Tensor], state: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """`inputs` are r, w, k, v, a and b as (B, T, H, width), and `state` is (B, H, K, V)."""
    outputs = []
    for r, w, k, v, a, b in zip(*(x.unbind(1) for x in inputs), strict=True):
        sa = (a[..., None] * state).sum(-2, keepdim=True)
        state = w.exp()[..., None] * state + b[..., None] * sa + k[..., None] * v[..., None, :]
        outputs.append(scale * (r[..., None] * state).sum(-2))
    return torch.stack(outputs, 1), state
