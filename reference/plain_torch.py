"""The operators in plain PyTorch. They compute in the type of their inputs, which is float64 for goldens."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

SCORES: dict[str, Callable[[Tensor], Tensor]] = {
    "softmax": lambda x: x.softmax(-1),
    "sigmoid": torch.sigmoid,
    "sqrt_softplus": lambda x: torch.nn.functional.softplus(x, threshold=50).sqrt(),
}


def softmax_backward(y: Tensor, dy: Tensor) -> Tensor:
    y, dy = y.double(), dy.double()
    return y * (dy - (y * dy).sum(-1, keepdim=True))


def top_columns(x: Tensor, k: int) -> Tensor:
    """Ascending columns of the k largest, with ties going to the lower column."""
    return x.argsort(dim=-1, descending=True, stable=True)[..., :k].sort().values


def topk(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    columns = top_columns(x, k)
    return x.gather(-1, columns).softmax(-1), columns


def router_weights(x: Tensor, ids: Tensor, score: str, renormalize: bool = True, scale: float = 1) -> Tensor:
    chosen = SCORES[score](x).gather(-1, ids.long())
    return scale * (chosen / (chosen.sum(-1, keepdim=True) + 1e-20) if renormalize else chosen)


def route(
    x: Tensor,
    k: int,
    score: str = "softmax",
    bias: Tensor | None = None,
    groups: int = 1,
    groups_kept: int = 1,
    renormalize: bool = True,
    scale: float = 1,
) -> tuple[Tensor, Tensor]:
    keys = (SCORES[score](x) + (0 if bias is None else bias)).unflatten(-1, (groups, -1))
    group_keys = keys.topk(1 if bias is None else 2).values.sum(-1)
    stays = torch.zeros_like(group_keys, dtype=torch.bool).scatter(-1, top_columns(group_keys, groups_kept), True)
    ids = keys.where(stays[..., None], -torch.inf).flatten(-2).argsort(dim=-1, descending=True, stable=True)[..., :k]
    return router_weights(x, ids, score, renormalize, scale), ids


def router_blocks(ids: Tensor, n_cols: int, block: int) -> dict[str, Tensor]:
    count, blocks = ids.numel(), -(-(ids.numel() + n_cols * (block - 1)) // block)
    positions: list[int] = []
    experts: list[int] = []
    for expert in range(n_cols):
        own = (ids.flatten() == expert).nonzero().flatten().tolist()
        positions += own + [count] * (-len(own) % block)
        experts += [expert] * -(-len(own) // block)
    return {
        "sorted_ids": torch.tensor(positions + [count] * (blocks * block - len(positions))).int(),
        "block_experts": torch.tensor(experts + [-1] * (blocks - len(experts))).int(),
        "n_padded": torch.tensor([len(positions)]).int(),
    }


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
