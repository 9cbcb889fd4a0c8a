"""The gate of mixture-of-experts models."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .library import (
    FLOATS,
    INTEGERS,
    allocator,
    as_matrix,
    call,
    dense,
    empty_like,
    native,
    require,
    require_rows,
    row_count,
    with_leading_axes,
)
from .operation import define
from .sharded import ShardedRows, is_sharded, whole
from .topk import MOST_INT16_COLUMNS, ROW_COUNT, Triple, row_fields

MOST_EXPERTS = 1024
MOST_K = 32
SCORES = ("softmax", "sigmoid", "sqrt_softplus")


class Routing(NamedTuple):
    """Each token's experts, best first, as int32, and their weights in fp32."""

    weights: Tensor
    ids: Tensor


class Blocks(NamedTuple):
    sorted_ids: Tensor
    block_experts: Tensor
    n_padded: Tensor


def route(
    logits: Tensor,
    k: int,
    *,
    score: str = "softmax",
    bias: Tensor | None = None,
    groups: int = 1,
    groups_kept: int | None = None,
    renormalize: bool = True,
    scale: float = 1.0,
    n_rows: int | Tensor | None = None,
) -> Routing:
    """Chooses the k experts with the best `score(logits) + bias`, among the best `groups_kept` of `groups`.

    The weights are the chosen scores, divided by their sum if `renormalize`, times `scale`. The bias has no gradient.
    Tokens from `n_rows` on, counted over all leading axes, get ids of -1 and weights of 0.
    """
    require_rows("logits", logits)
    if is_sharded(logits):
        if n_rows is not None:
            raise ValueError("n_rows must be None for a DTensor, whose ranks each have rows of their own")
        rows = ShardedRows(logits)
        options: dict[str, Any] = {"groups": groups, "groups_kept": groups_kept, "renormalize": renormalize}
        local = route(rows.local, k, score=score, bias=whole(bias), scale=scale, **options)
        return Routing(rows.joined(local.weights), rows.joined(local.ids))
    x = as_matrix(logits)
    experts = x.shape[1]
    kept = groups if groups_kept is None else groups_kept
    if score not in SCORES:
        raise ValueError(f"score must be one of {', '.join(SCORES)}, not {score!r}")
    if not 1 <= experts <= MOST_EXPERTS:
        raise ValueError(f"logits must have from 1 to {MOST_EXPERTS} experts, not {experts}")
    if groups < 1 or experts % groups != 0:
        raise ValueError(f"groups must divide the {experts} experts, but is {groups}")
    if not 1 <= kept <= groups:
        raise ValueError(f"groups_kept must be from 1 to the {groups} groups, not {kept}")
    staying = experts // groups * kept
    if not 1 <= k <= min(MOST_K, staying):
        raise ValueError(f"k must be from 1 to {MOST_K} and at most the {staying} experts that stay, not {k}")
    if not math.isfinite(scale):
        raise ValueError(f"scale must be finite, not {scale}")
    if bias is not None:
        require("bias", bias, FLOATS, (experts,), beside=x)
    gate = (SCORES.index(score), bool(renormalize), float(scale), *row_count(n_rows, x))
    weights, ids = _forward(x, k, bias, groups, kept, *gate)
    return Routing(with_leading_axes(weights, logits), with_leading_axes(ids, logits))


def router_blocks(ids: Tensor, *, n_cols: int, block: int) -> Blocks:
    """Lays tokens out for a grouped matrix product, as vLLM's `moe_align_block_size` does, but deterministically.

    For each of the `n_cols` experts in turn, `sorted_ids` has its flat positions in `ids`, padded to whole blocks with
    `ids.numel()`. `block_experts` names each block's expert, or is -1 after the first `n_padded` entries.
    """
    require("ids", ids, INTEGERS)
    if not 1 <= n_cols <= MOST_INT16_COLUMNS:
        raise ValueError(f"n_cols must be from 1 to {MOST_INT16_COLUMNS}, not {n_cols}")
    if block < 1 or ids.numel() + (n_cols + 1) * (block - 1) >= 2**31:
        raise ValueError(f"block must be at least 1 and leave the layout below 2^31 entries, but is {block}")
    return Blocks(*_blocks(ids, n_cols, block))


def _gate_fields(x: Tensor, k: int, score: int, renormalize: bool, scale: float, *rows: Any) -> dict[str, Any]:
    return {"k": k, "score": score, "renormalize": renormalize, "scale": scale, **row_fields(x, *rows)}


def _forward_outputs(x: Tensor, k: int, *_: Any) -> tuple[Tensor, Tensor]:
    shape = x.shape[0], k
    return x.new_empty(*shape, dtype=torch.float32), x.new_empty(*shape, dtype=torch.int32)


def _run_forward(x: Tensor, k: int, bias: Tensor | None, groups: int, kept: int, *gate: Any) -> tuple[Tensor, Tensor]:
    weights, ids = _forward_outputs(x, k)
    fields, bias = _gate_fields(x, k, *gate), dense(bias, torch.float32)
    call(native.router_forward, x, bias=bias, groups=groups, groups_kept=kept, weights=weights, ids=ids, **fields)
    return weights, ids


def _run_backward(x: Tensor, ids: Tensor, dweights: Tensor, unbiased: bool, *gate: Any) -> Tensor:
    dx, fields = empty_like(x), _gate_fields(x, ids.shape[1], *gate)
    ids, dweights = dense(ids, torch.int32), dense(dweights, torch.float32)
    call(native.router_backward, x, ids=ids, dweights=dweights, unbiased=unbiased, dx=dx, **fields)
    return dx


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.options = inputs[2] is None, *inputs[5:-1]
    ctx.save_for_backward(inputs[0], output[1], inputs[-1])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, dweights: Tensor | None, *_: Any) -> tuple[Tensor, ...]:
    x, ids, n_rows_on_device = ctx.saved_tensors
    return () if dweights is None else (_backward(x, ids, dweights, *ctx.options, n_rows_on_device),)


def _block_outputs(ids: Tensor, n_cols: int, block: int) -> Triple:
    count = (ids.numel() + (n_cols + 1) * (block - 1)) // block
    sorted_ids, experts, n_padded = (ids.new_empty(size, dtype=torch.int32) for size in (count * block, count, 1))
    return sorted_ids, experts, n_padded


def _run_blocks(ids: Tensor, n_cols: int, block: int) -> Triple:
    outputs = _block_outputs(ids, n_cols, block)
    fields = dict(zip(Blocks._fields, outputs, strict=True), count=ids.numel(), cols=n_cols, block=block)
    call(native.router_blocks, ids, workspace=allocator(ids), ids=dense(ids, torch.int32), **fields)
    return outputs


GATE = f"int score, bool renormalize, float scale, {ROW_COUNT}"
_forward = define(
    "router",
    f"(Tensor x, SymInt k, Tensor? bias, SymInt groups, SymInt groups_kept, {GATE}) -> (Tensor, Tensor)",
    _run_forward,
    _forward_outputs,
    save=_save,
    gradients=_gradients,
)
_backward = define(
    "router_backward",
    f"(Tensor x, Tensor ids, Tensor dweights, bool unbiased, {GATE}) -> Tensor",
    _run_backward,
    lambda x, *_: empty_like(x),
)
_blocks = define(
    "router_blocks",
    "(Tensor ids, SymInt n_cols, SymInt block) -> (Tensor, Tensor, Tensor)",
    _run_blocks,
    _block_outputs,
)
