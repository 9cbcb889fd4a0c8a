"""The operations behind the RWKV-7 functions."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from .library import DEVICE_TYPE, TYPE_CODES, Layouts, allocator, call, dense, launch, native, new_tensors, type_code
from .operation import define, is_plain_call

RECURRENT = 1  # Rwkv7Algorithm::recurrent
NO_STATE = (0,)  # An op cannot return None, so an empty tensor stands for a state that is not wanted.
NO_POOL = {"pool": None, "pool_dtype": 0, "pool_entries": 0, "pool_stride": 0, "slots": None}
Tensors = tuple[Tensor, ...]


def input_names(gated: bool) -> tuple[str, ...]:
    return ("r", "w", "k", "v", "kk", "a") if gated else ("r", "w", "k", "v", "a", "b")


def state_shape(r: Tensor, v: Tensor, cu_seqlens: Tensor | None) -> tuple[int, ...]:
    batch, _, heads, keys = r.shape
    return batch if cu_seqlens is None else cu_seqlens.shape[0] - 1, heads, keys, v.shape[3]


@cache
def _checkpoint_rate(dtype: torch.dtype, keys: int, values: int, recurrent: bool) -> int:
    """A head's bytes for every 32 tokens, so that sizes can stay symbolic."""
    spans = 1 << 10
    total = native.rwkv7_checkpoint_bytes(TYPE_CODES[dtype], keys, values, RECURRENT * recurrent, 32 * spans)
    return -(-total // (16 * spans)) * 16  # Under vmap, each slice of a stack must be aligned.


def _new_checkpoints(r: Tensor, v: Tensor, recurrent: bool) -> Tensor:
    batch, tokens, heads, keys = r.shape
    rate = _checkpoint_rate(r.dtype, int(keys), int(v.shape[3]), recurrent)
    return r.new_empty(heads * (batch * tokens // 32 + 2) * rate, dtype=torch.uint8)


def _aligned(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """Alignment decides the kernel and so the checkpoints' format, on which both passes must agree."""
    if tensor is None or (tensor.dtype is dtype and tensor.is_contiguous() and tensor.data_ptr() % 16 == 0):
        return tensor
    return tensor.to(dtype, memory_format=torch.contiguous_format, copy=True)


def _w_type(r: Tensor, w: Tensor) -> torch.dtype:
    return r.dtype if w.dtype == r.dtype else torch.float32


def check_offsets(offsets: list[int], tokens: int) -> None:
    if offsets[0] != 0:
        raise ValueError(f"cu_seqlens must start at 0, not at {offsets[0]}")
    for at, (before, after) in enumerate(pairwise(offsets), 1):
        if after < before:
            raise ValueError(f"cu_seqlens decreases from {before} to {after} at position {at}")
    if offsets[-1] > tokens:
        raise ValueError(f"cu_seqlens ends at {offsets[-1]}, but there are {tokens} tokens")


def _offsets_beside(r: Tensor, cu_seqlens: Tensor) -> Tensor:
    """Those on the GPU are checked by the library, which cannot raise without waiting, and gives NaN instead."""
    if cu_seqlens.is_cpu:
        check_offsets(cu_seqlens.tolist(), r.shape[1])
        # The copy is not pinned, so the transfer has read it when this returns.
        cu_seqlens = cu_seqlens.clone().to(r.device, non_blocking=True)
    return dense(cu_seqlens, torch.int64)


def _fields(
    inputs: Sequence[Tensor],
    initial_state: Tensor | None,
    cu_seqlens: Tensor | None,
    gated: bool,
    recurrent: bool,
    checkpoints: Tensor | None,
) -> dict[str, Any]:
    r, w, k, v, first, second = inputs
    batch, tokens, heads, keys = r.shape
    dtype, w_type = r.dtype, _w_type(r, w)
    first, second = _aligned(first, dtype), _aligned(second, dtype)
    checkpoint_bytes = 0 if checkpoints is None else checkpoints.numel()
    return {
        "workspace": allocator(r),
        "dtype": type_code(r),
        "fp32_w": w_type != dtype,
        "sequences": batch if cu_seqlens is None else cu_seqlens.shape[0] - 1,
        "tokens": batch * tokens,
        "heads": heads,
        "key_dim": keys,
        "value_dim": v.shape[3],
        "r": _aligned(r, dtype),
        "w": _aligned(w, w_type),
        "k": _aligned(k, dtype),
        "v": _aligned(v, dtype),
        "kk": first if gated else None,
        "a": second if gated else first,
        "b": None if gated else second,
        "initial_state": _aligned(initial_state, torch.float32),
        "cu_seqlens": None if cu_seqlens is None else _offsets_beside(r, cu_seqlens),
        "algorithm": RECURRENT * recurrent,
        "checkpoints": checkpoints if checkpoint_bytes > 0 else None,
        "checkpoint_bytes": checkpoint_bytes,
    }


def _forward_layouts(shape: torch.Size, dtype: torch.dtype, state: tuple[int, ...]) -> Layouts:
    return ((*shape,), dtype), (state, torch.float32)


def _forward_outputs(r: Tensor, _w: Tensor, _k: Tensor, v: Tensor, *others: Any) -> Tensors:
    return new_tensors(r, _forward_layouts, v.shape, r.dtype, state_shape(r, v, others[3]) if others[7] else NO_STATE)


def _saving_outputs(*arguments: Any) -> Tensors:
    return *_forward_outputs(*arguments), _new_checkpoints(arguments[0], arguments[3], arguments[12])


def _launch_forward(arguments: tuple[Any, ...], o: Tensor, state: Tensor, checkpoints: Tensor | None = None) -> None:
    initial_state, cu_seqlens, gated, scale, reverse, output_final_state, recurrent = arguments[6:]
    f = _fields(arguments[:6], initial_state, cu_seqlens, gated, recurrent, checkpoints)
    f |= NO_POOL
    f["scale"], f["reverse"], f["o"], f["final_state"] = scale, reverse, o, state if output_final_state else None
    launch(native.rwkv7_forward, o, f)


def _run_forward(*arguments: Any) -> Tensors:
    outputs = _forward_outputs(*arguments)
    _launch_forward(arguments, *outputs)
    return outputs


def _run_saving(*arguments: Any) -> Tensors:
    outputs = _saving_outputs(*arguments)
    _launch_forward(arguments, *outputs)
    return outputs


def _run_pool(*arguments: Any) -> Tensor:
    *inputs, pool, slots, cu_seqlens, gated, scale = arguments
    # The kernels take dense states at any distance. Other layouts go through a copy.
    entry = pool.shape[1:].numel()
    has_dense_states = pool.is_contiguous() or (pool[0].is_contiguous() and pool.stride(0) >= entry)
    states = pool if has_dense_states else pool.contiguous()
    o = inputs[0].new_empty(*inputs[3].shape)
    fields = _fields(inputs, None, cu_seqlens, gated, False, None)
    fields.update(pool=states, pool_dtype=type_code(pool), pool_entries=pool.shape[0])
    fields.update(pool_stride=max(states.stride(0), entry), slots=dense(slots, torch.int32))
    fields.update(scale=scale, reverse=False, o=o, final_state=None)
    launch(native.rwkv7_forward, o, fields)
    if not has_dense_states:
        pool.copy_(states)
    return o


def update_pool(*arguments: Any) -> Tensor:
    if not is_plain_call(arguments):
        return _pool_op(*arguments)
    torch.autograd.graph.increment_version(arguments[6])
    return _run_pool(*arguments)


def _backward_outputs(r: Tensor, w: Tensor, k: Tensor, v: Tensor, *others: Any) -> Tensors:
    dr, dk, dv, d_first, d_second = (r.new_empty(like.shape) for like in (r, r, v, r, r))
    dw = r.new_empty(r.shape, dtype=_w_type(r, w))
    d_state = r.new_empty(NO_STATE if others[2] is None else state_shape(r, v, others[3]), dtype=torch.float32)
    return dr, dw, dk, dv, d_first, d_second, d_state


def _run_backward(*arguments: Any) -> Tensors:
    *inputs, initial_state, cu_seqlens, d_o, dfinal_state, gated, scale, reverse, recurrent, checkpoints = arguments
    *gradients, d_state = _backward_outputs(*arguments)
    fields = _fields(inputs, initial_state, cu_seqlens, gated, recurrent, checkpoints)
    fields.update(zip(("d" + name for name in input_names(gated)), gradients, strict=True))
    fields["db" if gated else "dkk"] = None
    call(
        native.rwkv7_backward,
        d_o,
        scale=scale,
        reverse=reverse,
        do=_aligned(d_o, inputs[0].dtype),
        dfinal_state=_aligned(dfinal_state, torch.float32),
        dinitial_state=None if initial_state is None else d_state,
        **fields,
    )
    return *gradients, d_state


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
    ctx.save_for_backward(*inputs[:8], output[2] if len(output) > 2 else None)
    *ctx.options, ctx.has_final_state, ctx.recurrent = inputs[8:]
    ctx.set_materialize_grads(False)  # Or each backward pass would fill zeros the size of the checkpoints.


def _gradients(ctx: Any, d_o: Tensor | None, dfinal_state: Tensor | None, *_: Any) -> Tensors:
    *inputs, initial_state, cu_seqlens, checkpoints = ctx.saved_tensors
    d_o = torch.zeros_like(inputs[3]) if d_o is None else d_o
    dfinal_state = dfinal_state if ctx.has_final_state else None
    found = _backward(*inputs, initial_state, cu_seqlens, d_o, dfinal_state, *ctx.options, ctx.recurrent, checkpoints)
    return found[:6] if initial_state is None else found


INPUTS = "Tensor r, Tensor w, Tensor k, Tensor v, Tensor first, Tensor second"
SEQUENCES = f"{INPUTS}, Tensor? initial_state, Tensor? cu_seqlens"
OPTIONS = "bool gated, float scale, bool reverse"
forward = define(
    "rwkv7",
    f"({SEQUENCES}, {OPTIONS}, bool output_final_state, bool recurrent) -> (Tensor, Tensor)",
    _run_forward,
    _forward_outputs,
    save=_save,
    gradients=_gradients,
)
# torch.compile's cache on disk knows an op by its name, so other sizes of checkpoints need another name.
forward_saving = define(
    "rwkv7_checkpointing",
    f"({SEQUENCES}, {OPTIONS}, bool output_final_state, bool recurrent) -> (Tensor, Tensor, Tensor)",
    _run_saving,
    _saving_outputs,
    save=_save,
    gradients=_gradients,
)
_backward = define(
    "rwkv7_backward",
    f"({SEQUENCES}, Tensor d_o, Tensor? dfinal_state, {OPTIONS}, bool recurrent, Tensor? checkpoints)"
    f" -> ({', '.join(['Tensor'] * 7)})",
    _run_backward,
    _backward_outputs,
)
_pool_op = torch.library.custom_op(
    "warpgauge::rwkv7_pool",
    _run_pool,
    mutates_args=("pool",),
    device_types=DEVICE_TYPE,
    schema=f"({INPUTS}, Tensor(a!) pool, Tensor slots, Tensor? cu_seqlens, bool gated, float scale) -> Tensor",
)
_pool_op.register_fake(lambda *arguments: arguments[0].new_empty(arguments[3].shape))
