"""RWKV-7 under flash-linear-attention's names. All three functions choose the fastest kernel for their inputs.

Inputs are (B, T, H, width), and states are fp32 (sequences, H, K, V). Each returns `o` and the final state or None.
"""

from typing import Any

import torch
from torch import Tensor

from ._library import FLOATS, INTEGERS, call, dense, empty_like, require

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
) -> Result:
    """The recurrence with -kk for a and kk * a for b."""
    return _run([r, w, k, v, kk, a], True, scale, initial_state, output_final_state, reverse, cu_seqlens, head_first)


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
) -> Result:
    """S <- diag(exp(w)) S + b (a^T S) + k v^T, and o = scale r^T S. A scale of None means K^-0.5."""
    return _run([r, w, k, v, a, b], False, scale, initial_state, output_final_state, False, cu_seqlens, head_first)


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
    cp_context: object = None,
    lower_bound: float | None = None,
    head_first: bool = False,
) -> Result:
    """As `fused_recurrent_rwkv7`. Upstream's tuning arguments are accepted and have no effect."""
    if cp_context is not None:
        raise NotImplementedError("cp_context must be None: context parallelism is not supported")
    return _run([r, w, k, v, a, b], False, scale, initial_state, output_final_state, False, cu_seqlens, head_first)


def _names(gated: bool) -> tuple[str, ...]:
    return ("r", "w", "k", "v", "kk", "a") if gated else ("r", "w", "k", "v", "a", "b")


def _run(
    inputs: list[Tensor],
    gated: bool,
    scale: float | None,
    initial_state: Tensor | None,
    output_final_state: bool,
    reverse: bool,
    cu_seqlens: Tensor | None,
    head_first: bool,
) -> Result:
    if head_first:
        raise DeprecationWarning("head_first=True is not supported: pass tensors as (B, T, H, width)")
    r, v = inputs[0], inputs[3]
    require("r", r, FLOATS, (None,) * 4)
    for name, tensor in zip(_names(gated), inputs, strict=True):
        dtypes = [r.dtype, torch.float32] if name == "w" else [r.dtype]
        require(name, tensor, dtypes, (*r.shape[:3], None) if name == "v" else r.shape, beside=r)
    for name, tensor in (("r", r), ("v", v)):
        if not 1 <= tensor.shape[3] <= LARGEST_HEAD:
            raise ValueError(f"{name} must have a head size from 1 to {LARGEST_HEAD}, not {tensor.shape[3]}")
    if cu_seqlens is not None:
        require("cu_seqlens", cu_seqlens, INTEGERS, (None,), beside=r)
        if r.shape[0] != 1 or cu_seqlens.shape[0] == 0:
            raise ValueError(f"cu_seqlens must not be empty, and needs a batch size of 1, which is {r.shape[0]}")
        cu_seqlens = cu_seqlens.long()
    if initial_state is not None:
        require("initial_state", initial_state, FLOATS, _state_shape(r, v, cu_seqlens), beside=r)
        initial_state = initial_state.float()
    scale = r.shape[3] ** -0.5 if scale is None else scale
    o, state = _forward(
        *inputs, initial_state, cu_seqlens, gated, float(scale), bool(reverse), bool(output_final_state)
    )
    return o, state if output_final_state else None


def _state_shape(r: Tensor, v: Tensor, cu_seqlens: Tensor | None) -> tuple[int, ...]:
    return r.shape[0] if cu_seqlens is None else cu_seqlens.shape[0] - 1, r.shape[2], r.shape[3], v.shape[3]


def _new_state(r: Tensor, v: Tensor, cu_seqlens: Tensor | None, wanted: bool) -> Tensor:
    """A custom op cannot return None, so an empty tensor stands for a state that is not wanted."""
    return r.new_empty(_state_shape(r, v, cu_seqlens) if wanted else (0,), dtype=torch.float32)


def _fields(
    inputs: list[Tensor], gated: bool, initial_state: Tensor | None, cu_seqlens: Tensor | None
) -> dict[str, Any]:
    r, w, v = inputs[0], inputs[1], inputs[3]
    sizes = dict(zip(("sequences", "heads", "key_dim", "value_dim"), _state_shape(r, v, cu_seqlens), strict=True))
    tensors = dense(initial_state=initial_state, cu_seqlens=cu_seqlens, **dict(zip(_names(gated), inputs, strict=True)))
    return {
        "tokens": r.shape[0] * r.shape[1],
        "fp32_w": w.dtype != r.dtype,
        "b" if gated else "kk": None,
        **sizes,
        **tensors,
    }


@torch.library.custom_op("warpgauge::rwkv7", mutates_args=(), device_types="cuda")
def _forward(
    r: Tensor,
    w: Tensor,
    k: Tensor,
    v: Tensor,
    first: Tensor,
    second: Tensor,
    initial_state: Tensor | None,
    cu_seqlens: Tensor | None,
    gated: bool,
    scale: float,
    reverse: bool,
    output_final_state: bool,
) -> tuple[Tensor, Tensor]:
    o, state = empty_like(v), _new_state(r, v, cu_seqlens, output_final_state)
    fields = _fields([r, w, k, v, first, second], gated, initial_state, cu_seqlens)
    call(
        "rwkv7_forward",
        r,
        scale=scale,
        reverse=reverse,
        o=o,
        final_state=state if output_final_state else None,
        **fields,
    )
    return o, state


def _backward_outputs(
    inputs: list[Tensor], initial_state: Tensor | None, cu_seqlens: Tensor | None, *_: Any
) -> list[Tensor]:
    return [*map(empty_like, inputs), _new_state(inputs[0], inputs[3], cu_seqlens, initial_state is not None)]


@torch.library.custom_op("warpgauge::rwkv7_backward", mutates_args=(), device_types="cuda")
def _backward(
    inputs: list[Tensor],
    initial_state: Tensor | None,
    cu_seqlens: Tensor | None,
    d_o: Tensor,
    dfinal_state: Tensor | None,
    gated: bool,
    scale: float,
    reverse: bool,
) -> list[Tensor]:
    *gradients, d_state = _backward_outputs(inputs, initial_state, cu_seqlens)
    fields = _fields(inputs, gated, initial_state, cu_seqlens) | dense(d_o=d_o, dfinal_state=dfinal_state)
    fields |= {"d" + name: gradient for name, gradient in zip(_names(gated), gradients, strict=True)}
    fields["db" if gated else "dkk"] = None
    call(
        "rwkv7_backward",
        inputs[0],
        scale=scale,
        reverse=reverse,
        dinitial_state=None if initial_state is None else d_state,
        **fields,
    )
    return [*gradients, d_state]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:8])
    *ctx.options, ctx.has_final_state = inputs[8:]


def _gradients(ctx: Any, d_o: Tensor, dfinal_state: Tensor) -> tuple[Tensor | None, ...]:
    *inputs, initial_state, cu_seqlens = ctx.saved_tensors
    *gradients, d_state = _backward(
        inputs, initial_state, cu_seqlens, d_o, dfinal_state if ctx.has_final_state else None, *ctx.options
    )
    return *gradients, None if initial_state is None else d_state, None, None, None, None, None


_forward.register_fake(lambda *a: (empty_like(a[3]), _new_state(a[0], a[3], a[7], a[11])))
_backward.register_fake(_backward_outputs)
_forward.register_autograd(_gradients, setup_context=_save)
