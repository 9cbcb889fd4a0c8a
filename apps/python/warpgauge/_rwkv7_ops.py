"""The custom ops behind the RWKV-7 functions."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from ._library import FLOATS, call, empty_like, native

RECURRENT = 1  # Rwkv7Algorithm::recurrent
NO_POOL = {"pool": None, "pool_dtype": 0, "pool_entries": 0, "slots": None}


def input_names(gated: bool) -> tuple[str, ...]:
    return ("r", "w", "k", "v", "kk", "a") if gated else ("r", "w", "k", "v", "a", "b")


def state_shape(r: Tensor, v: Tensor, cu_seqlens: Tensor | None) -> tuple[int, ...]:
    return r.shape[0] if cu_seqlens is None else cu_seqlens.shape[0] - 1, r.shape[2], r.shape[3], v.shape[3]


def _new_state(r: Tensor, v: Tensor, cu_seqlens: Tensor | None, wanted: bool) -> Tensor:
    """A custom op cannot return None, so an empty tensor stands for a state that is not wanted."""
    return r.new_empty(state_shape(r, v, cu_seqlens) if wanted else (0,), dtype=torch.float32)


@cache
def _checkpoint_rates(dtype: torch.dtype, keys: int, values: int, recurrent: bool) -> tuple[int, int]:
    """A head's bytes for every 32 tokens and for every sequence, so that sizes can stay symbolic."""
    sizes = (FLOATS.index(dtype), keys, values, RECURRENT * recurrent)
    return native.rwkv7_checkpoint_bytes(*sizes, 0, 32), native.rwkv7_checkpoint_bytes(*sizes, 1, 0)


def _new_checkpoints(r: Tensor, v: Tensor, cu_seqlens: Tensor | None, recurrent: bool) -> Tensor:
    sequences, heads, keys, values = state_shape(r, v, cu_seqlens)
    per_tokens, per_sequence = _checkpoint_rates(r.dtype, int(keys), int(values), recurrent)
    return r.new_empty(
        heads * ((r.shape[0] * r.shape[1] + 31) // 32 * per_tokens + sequences * per_sequence), dtype=torch.uint8
    )


def _aligned(tensor: Tensor | None) -> Tensor | None:
    """Alignment decides the kernel and so the checkpoints' format, on which both passes must agree."""
    if tensor is None or (tensor.is_contiguous() and tensor.data_ptr() % 16 == 0):
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def _fields(
    inputs: list[Tensor], gated: bool, recurrent: bool, checkpoints: Tensor | None, **others: Tensor | None
) -> dict[str, Any]:
    r, w, v = inputs[0], inputs[1], inputs[3]
    shape = state_shape(r, v, others["cu_seqlens"])
    tensors = others | dict(zip(input_names(gated), inputs, strict=True))
    checkpoint_bytes = 0 if checkpoints is None else checkpoints.numel()
    return {
        **dict(zip(("sequences", "heads", "key_dim", "value_dim"), shape, strict=True)),
        **{name: _aligned(tensor) for name, tensor in tensors.items()},
        "tokens": r.shape[0] * r.shape[1],
        "fp32_w": w.dtype != r.dtype,
        "b" if gated else "kk": None,
        "algorithm": RECURRENT * recurrent,
        "checkpoints": checkpoints if checkpoint_bytes > 0 else None,
        "checkpoint_bytes": checkpoint_bytes,
    }


def _run_forward(arguments: tuple[Any, ...], checkpoints: Tensor | None) -> tuple[Tensor, Tensor]:
    *inputs, initial_state, cu_seqlens, gated, scale, reverse, output_final_state, recurrent = arguments
    o, state = _forward_outputs(*arguments)
    fields = _fields(inputs, gated, recurrent, checkpoints, initial_state=initial_state, cu_seqlens=cu_seqlens)
    final_state = state if output_final_state else None
    call("rwkv7_forward", inputs[0], scale=scale, reverse=reverse, o=o, final_state=final_state, **fields, **NO_POOL)
    return o, state


def _forward_outputs(*arguments: Any) -> tuple[Tensor, Tensor]:
    return empty_like(arguments[3]), _new_state(arguments[0], arguments[3], arguments[7], arguments[11])


FORWARD_ARGUMENTS = (
    "Tensor r, Tensor w, Tensor k, Tensor v, Tensor first, Tensor second, Tensor? initial_state, Tensor? cu_seqlens, "
    "bool gated, float scale, bool reverse, bool output_final_state"
)


@torch.library.custom_op(
    "warpgauge::rwkv7",
    mutates_args=(),
    device_types="cuda",
    schema=f"({FORWARD_ARGUMENTS}, bool recurrent=False) -> (Tensor, Tensor)",
)
def forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    return _run_forward((*arguments, False)[:13], None)  # The dispatcher leaves out an argument that has its default.


@torch.library.custom_op(
    "warpgauge::rwkv7_saving",
    mutates_args=(),
    device_types="cuda",
    schema=f"({FORWARD_ARGUMENTS}, bool recurrent) -> (Tensor, Tensor, Tensor)",
)
def forward_saving(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    checkpoints = _new_checkpoints(arguments[0], arguments[3], arguments[7], arguments[12])
    return *_run_forward(arguments, checkpoints), checkpoints


@torch.library.custom_op("warpgauge::rwkv7_pool", mutates_args=("pool",), device_types="cuda")
def update_pool(
    r: Tensor,
    w: Tensor,
    k: Tensor,
    v: Tensor,
    first: Tensor,
    second: Tensor,
    pool: Tensor,
    slots: Tensor,
    cu_seqlens: Tensor | None,
    gated: bool,
    scale: float,
) -> Tensor:
    o = empty_like(v)
    fields = _fields(
        [r, w, k, v, first, second], gated, False, None, initial_state=None, cu_seqlens=cu_seqlens, slots=slots
    )
    fields |= {"pool": pool, "pool_dtype": FLOATS.index(pool.dtype), "pool_entries": pool.shape[0]}
    call("rwkv7_forward", r, scale=scale, reverse=False, o=o, final_state=None, **fields)
    return o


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
    recurrent: bool = False,
    checkpoints: Tensor | None = None,
) -> list[Tensor]:
    *gradients, d_state = _backward_outputs(inputs, initial_state, cu_seqlens)
    fields = _fields(
        inputs,
        gated,
        recurrent,
        checkpoints,
        initial_state=initial_state,
        cu_seqlens=cu_seqlens,
        d_o=d_o,
        dfinal_state=dfinal_state,
    )
    fields |= {"d" + name: gradient for name, gradient in zip(input_names(gated), gradients, strict=True)}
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


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:8], output[2] if len(output) > 2 else None)
    *ctx.options, ctx.has_final_state, ctx.recurrent = inputs[8:]
    ctx.set_materialize_grads(False)  # Or each backward pass would fill zeros the size of the checkpoints.


def _gradients(ctx: Any, d_o: Tensor | None, dfinal_state: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    *inputs, initial_state, cu_seqlens, checkpoints = ctx.saved_tensors
    d_o = torch.zeros_like(inputs[3]) if d_o is None else d_o
    dfinal_state = dfinal_state if ctx.has_final_state else None
    *gradients, d_state = _backward(
        inputs, initial_state, cu_seqlens, d_o, dfinal_state, *ctx.options, ctx.recurrent, checkpoints
    )
    return *gradients, None if initial_state is None else d_state, *[None] * (len(ctx.needs_input_grad) - 7)


forward.register_fake(_forward_outputs)
forward_saving.register_fake(lambda *a: (*_forward_outputs(*a), _new_checkpoints(a[0], a[3], a[7], a[12])))
update_pool.register_fake(lambda *a: empty_like(a[3]))
_backward.register_fake(_backward_outputs)
forward.register_autograd(_gradients, setup_context=_save)
forward_saving.register_autograd(_gradients, setup_context=_save)
