"""RWKV-7 under flash-linear-attention's names. All three functions choose the fastest kernel for their inputs.

Inputs are (B, T, H, width), and states are fp32 (sequences, H, K, V). Each returns `o` and the final state or None.
When a gradient is needed they save checkpoints, unless `save_checkpoints` is False.
`recurrent` keeps all arithmetic in fp32. Inputs may have any mix of types.
"""

from typing import Any

import torch
from torch import Tensor

from .context_parallel import run_across_ranks
from .internals import is_transformed
from .library import DEVICE_TYPE, FLOATS, INTEGERS, are_alike, as_type, require, require_heads
from .operation import needs_gradient
from .rwkv7_ops import forward, forward_saving, input_names, state_shape, update_pool

LARGEST_HEAD = 256
Result = tuple[Tensor, Tensor | None]


def fused_mul_recurrent_rwkv7(
    r: Tensor,
    w: Tensor,
    k: Tensor,
    v: Tensor,
    kk: Tensor,
    a: Tensor,
    scale: float | None = 1.0,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    reverse: bool = False,
    cu_seqlens: Tensor | None = None,
    head_first: bool = False,
    *,
    save_checkpoints: bool = True,
    recurrent: bool = False,
) -> Result:
    """The recurrence with -kk for a and kk * a for b."""
    return _run(
        [r, w, k, v, kk, a],
        True,
        scale,
        initial_state,
        output_final_state,
        reverse,
        cu_seqlens,
        head_first,
        save_checkpoints,
        recurrent,
    )


def fused_recurrent_rwkv7(
    r: Tensor,
    w: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = True,
    cu_seqlens: Tensor | None = None,
    head_first: bool = False,
    *,
    save_checkpoints: bool = True,
    recurrent: bool = False,
) -> Result:
    """S <- diag(exp(w)) S + b (a^T S) + k v^T, and o = scale r^T S. A scale of None means K^-0.5."""
    return _run(
        [r, w, k, v, a, b],
        False,
        scale,
        initial_state,
        output_final_state,
        False,
        cu_seqlens,
        head_first,
        save_checkpoints,
        recurrent,
    )


def chunk_rwkv7(
    r: Tensor,
    w: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    scale: float | None = 1.0,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    safe_gate: bool = False,
    chunk_size: int | None = None,
    disable_recompute: bool = False,
    cp_context: Any = None,
    lower_bound: float | None = None,
    head_first: bool = False,
    *,
    save_checkpoints: bool = True,
    recurrent: bool = False,
) -> Result:
    """As `fused_recurrent_rwkv7`. Upstream's tuning arguments are accepted and have no effect.

    With `cp_context`, the inputs are this rank's share of the tokens, and every rank must run both passes.
    """
    if cp_context is not None:
        if initial_state is not None or output_final_state:
            raise ValueError("with cp_context there is neither an initial_state nor output_final_state")
        cu_seqlens = cp_context.cu_seqlens
        if cp_context.group is not None and not head_first:
            return _run_shared([r, w, k, v, a, b], cp_context, scale, save_checkpoints, recurrent), None
    return _run(
        [r, w, k, v, a, b],
        False,
        scale,
        initial_state,
        output_final_state,
        False,
        cu_seqlens,
        head_first,
        save_checkpoints,
        recurrent,
        o_like=r,
    )


def rwkv7_with_pool(
    r: Tensor,
    w: Tensor,
    k: Tensor,
    v: Tensor,
    kk: Tensor,
    a: Tensor,
    pool: Tensor,
    slots: Tensor,
    *,
    scale: float = 1.0,
    cu_seqlens: Tensor | None = None,
    dplr: bool = False,
) -> Tensor:
    """Continues sequence i from `pool[slots[i]]`, updates that entry in place and returns `o`. It has no gradient.

    The pool is (entries, H, K, V) in fp32, fp16 or bf16. A slot of -1 skips its sequence and gives zeros.
    With `dplr`, the fifth and sixth arguments are a and b.
    """
    inputs = [r, w, k, v, kk, a]
    _check(inputs, not dplr, cu_seqlens)
    sequences, *state = state_shape(r, v, cu_seqlens)
    require("pool", pool, FLOATS, (None, *state), beside=r)
    require("slots", slots, INTEGERS, (sequences,), beside=r)
    if needs_gradient((*inputs, pool)) or is_transformed():
        raise RuntimeError("rwkv7_with_pool has no gradient: call it under torch.no_grad(), outside any transform")
    o = update_pool(*_in_one_type(inputs, False), pool, slots, cu_seqlens, not dplr, float(scale))
    return _as_output(o, v)


def _in_one_type(inputs: list[Tensor], recurrent: bool) -> list[Tensor]:
    """A mix is promoted to fp32, unless autocast asks for its 16-bit type. w loses no bits."""
    r, w, k, v, first, second = inputs
    if r.dtype == k.dtype == v.dtype == first.dtype == second.dtype:
        return inputs
    dtypes = {r.dtype, k.dtype, v.dtype, first.dtype, second.dtype}
    dtype = torch.float32
    if not recurrent and torch.is_autocast_enabled(DEVICE_TYPE):
        narrow = torch.get_autocast_dtype(DEVICE_TYPE)
        dtype = narrow if dtypes == {narrow, torch.float32} else dtype
    return [as_type(r, dtype), w, *(as_type(tensor, dtype) for tensor in inputs[2:])]


def _as_output(o: Tensor, like: Tensor) -> Tensor:
    """Under autocast, a model's next layer expects the type that flash-linear-attention returns."""
    return o if o.dtype == like.dtype or not torch.is_autocast_enabled(DEVICE_TYPE) else o.to(like.dtype)


def _check(inputs: list[Tensor], gated: bool, cu_seqlens: Tensor | None) -> bool:
    """Returns whether the inputs have one type and shape."""
    r, v = inputs[0], inputs[3]
    shape = require_heads("r", r)
    alike = are_alike(*inputs)
    if not alike:
        for name, tensor in zip(input_names(gated), inputs, strict=True):
            require(name, tensor, FLOATS, (*shape[:3], None) if name == "v" else shape, r)
    keys, values = shape[3], (shape if alike else v.shape)[3]
    if not (1 <= keys <= LARGEST_HEAD and 1 <= values <= LARGEST_HEAD):
        name, size = ("v", values) if 1 <= keys <= LARGEST_HEAD else ("r", keys)
        raise ValueError(f"{name} must have a head size from 1 to {LARGEST_HEAD}, not {size}")
    if cu_seqlens is not None:
        on_host = isinstance(cu_seqlens, Tensor) and cu_seqlens.is_cpu
        require("cu_seqlens", cu_seqlens, INTEGERS, (None,), beside=cu_seqlens if on_host else r)
        if r.shape[0] != 1 or cu_seqlens.shape[0] == 0:
            raise ValueError(f"cu_seqlens must not be empty, and needs a batch size of 1, which is {r.shape[0]}")
    return alike


def _run(
    inputs: list[Tensor],
    gated: bool,
    scale: float | None,
    initial_state: Tensor | None,
    output_final_state: bool,
    reverse: bool,
    cu_seqlens: Tensor | None,
    head_first: bool,
    save_checkpoints: bool,
    recurrent: bool,
    o_like: Tensor | None = None,
) -> Result:
    if head_first:
        raise DeprecationWarning("head_first=True is not supported: pass tensors as (B, T, H, width)")
    alike = _check(inputs, gated, cu_seqlens)
    r, v = inputs[0], inputs[3]
    if initial_state is not None:
        require("initial_state", initial_state, FLOATS, state_shape(r, v, cu_seqlens), beside=r)
    scale = r.shape[3] ** -0.5 if scale is None else scale
    saves = save_checkpoints and needs_gradient((*inputs, initial_state))
    options = (gated, float(scale), bool(reverse), bool(output_final_state), bool(recurrent))
    outputs = (forward_saving if saves else forward)(
        *(inputs if alike else _in_one_type(inputs, recurrent)), initial_state, cu_seqlens, *options
    )
    o = outputs[0] if alike else _as_output(outputs[0], v if o_like is None else o_like)
    return o, outputs[1] if output_final_state else None


def _run_shared(
    inputs: list[Tensor], context: Any, scale: float | None, save_checkpoints: bool, recurrent: bool
) -> Tensor:
    _check(inputs, False, context.cu_seqlens)
    like, inputs = inputs[0], _in_one_type(inputs, recurrent)
    scale = like.shape[3] ** -0.5 if scale is None else scale

    def run(states: Tensor | None, wants_states: bool) -> Result:
        return _run(
            inputs, False, scale, states, wants_states, False, context.cu_seqlens, False, save_checkpoints, recurrent
        )

    return _as_output(run_across_ranks(inputs, context, scale, recurrent, run), like)
