from typing import Any

import torch
from torch import Tensor

from .library import (
    FLOATS,
    Layouts,
    are_alike,
    as_type,
    dense,
    empty_like,
    launch,
    native,
    new_tensors,
    require,
    require_heads,
    type_code,
)
from .operation import define

MOST_PARTITIONS = 256
Tensors = tuple[Tensor, ...]


def softmax_and_mask(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, e: Tensor, num_writer: int, num_reader: int
) -> Tensors:
    """Expands (B, T, H, width) inputs into the N partitions that softmax(e) selects. g has the width of k or of v.

    Returns q_out, k_out, v_out and g_out as (B, T, N * H, width), then e_out, mask_w and mask_r as (B, T, N). Each
    output has its input's type.
    """
    shape = require_heads("q", q)
    alike = are_alike(q, k, v, g)
    if not alike:
        require("k", k, FLOATS, shape, beside=q)
        require("v", v, FLOATS, (*shape[:3], None), beside=q)
        require("g", g, FLOATS, v.shape if isinstance(g, Tensor) and g.shape == v.shape else shape, beside=q)
    require("e", e, FLOATS, (shape[0], shape[1], None), beside=q)
    if not 1 <= (partitions := e.shape[2]) <= MOST_PARTITIONS:
        raise ValueError(f"e must have from 1 to {MOST_PARTITIONS} partitions, not {partitions}")
    if num_writer < 0 or num_reader < 0:
        raise ValueError(f"num_writer and num_reader must not be negative, but are {num_writer} and {num_reader}")
    counts = min(num_writer, MOST_PARTITIONS), min(num_reader, MOST_PARTITIONS)
    if (alike or q.dtype == k.dtype == v.dtype == g.dtype) and e.dtype in (q.dtype, torch.float32):
        return _forward(q, k, v, g, e, *counts)
    inputs = q, k, v, g, e
    *outputs, mask_w, mask_r = _forward(*(tensor.float() for tensor in inputs), *counts)
    return *(as_type(output, tensor.dtype) for output, tensor in zip(outputs, inputs, strict=True)), mask_w, mask_r


def _sizes(q: Tensor, values: Tensor, gates: Tensor, router: Tensor) -> dict[str, Any]:
    batch, tokens, heads, key_dim = q.shape
    fp32_router = router.dtype is not q.dtype
    if fp32_router and router.dtype != torch.float32:
        raise TypeError(f"the router must be {q.dtype} or torch.float32, not {router.dtype}")
    return {
        "dtype": type_code(q),
        "fp32_router": fp32_router,
        "tokens": batch * tokens,
        "heads": heads,
        "key_dim": key_dim,
        "value_dim": values.shape[3],
        "partitions": router.shape[2],
        "g_like_v": gates.shape[3] != key_dim,
    }


def _forward_layouts(
    shape: torch.Size, values: int, gates: int, partitions: int, dtype: torch.dtype, router_type: torch.dtype
) -> Layouts:
    batch, tokens, heads, keys = shape
    expanded = [((batch, tokens, heads * partitions, width), dtype) for width in (keys, keys, values, gates)]
    return expanded + [((batch, tokens, partitions), kind) for kind in (router_type, torch.int32, torch.int32)]


def _forward_outputs(q: Tensor, k: Tensor, v: Tensor, g: Tensor, e: Tensor, *_: int) -> Tensors:
    return new_tensors(q, _forward_layouts, q.shape, v.shape[3], g.shape[3], e.shape[2], q.dtype, e.dtype)


def _run_forward(q: Tensor, k: Tensor, v: Tensor, g: Tensor, e: Tensor, num_writer: int, num_reader: int) -> Tensors:
    dtype, f = q.dtype, _sizes(q, v, g, e)
    f["q"], f["e"], f["num_writer"], f["num_reader"] = q.contiguous(), e.contiguous(), num_writer, num_reader
    f["k"], f["v"], f["g"] = dense(k, dtype), dense(v, dtype), dense(g, dtype)
    outputs = _forward_outputs(q, k, v, g, e)
    f["q_out"], f["k_out"], f["v_out"], f["g_out"], f["e_out"], f["mask_w"], f["mask_r"] = outputs
    launch(native.sse_forward, q, f)
    return outputs


BACKWARD_INPUTS = ("q", "k", "e_out", "mask_w", "mask_r", "dq_out", "dk_out", "dv_out", "dg_out", "de_out")


def _backward_outputs(q: Tensor, k: Tensor, e_out: Tensor, *others: Tensor) -> Tensors:
    return *(q.new_empty((*q.shape[:3], incoming.shape[3])) for incoming in others[2:6]), empty_like(e_out)


def _run_backward(*inputs: Tensor) -> Tensors:
    gradients = _backward_outputs(*inputs)
    q, e_out = inputs[0], inputs[2]
    dtypes = (q.dtype, q.dtype, e_out.dtype, torch.int32, torch.int32, *(q.dtype,) * 4, e_out.dtype)
    fields = dict(zip(BACKWARD_INPUTS, map(dense, inputs, dtypes), strict=True))
    fields.update(zip(("dq", "dk", "dv", "dg", "de"), gradients, strict=True))
    launch(native.sse_backward, q, _sizes(q, inputs[7], inputs[8], e_out) | fields)
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
    ctx.save_for_backward(*inputs[:2], *output[4:])
    ctx.layouts = [(tensor.shape, tensor.dtype) for tensor in output[:5]]
    ctx.set_materialize_grads(False)  # Or each backward pass would fill zeros for the masks.


def _gradients(ctx: Any, *incoming: Tensor | None) -> Tensors:
    saved = ctx.saved_tensors
    filled = [
        saved[0].new_zeros(shape, dtype=dtype) if gradient is None else gradient
        for gradient, (shape, dtype) in zip(incoming[:5], ctx.layouts, strict=True)
    ]
    return _backward(*saved, *filled)


_forward = define(
    "softmax_and_mask",
    "(Tensor q, Tensor k, Tensor v, Tensor g, Tensor e, SymInt num_writer, SymInt num_reader)"
    f" -> ({', '.join(['Tensor'] * 7)})",
    _run_forward,
    _forward_outputs,
    save=_save,
    gradients=_gradients,
)
_backward = define(
    "softmax_and_mask_backward",
    f"({', '.join('Tensor ' + name for name in BACKWARD_INPUTS)}) -> ({', '.join(['Tensor'] * 5)})",
    _run_backward,
    _backward_outputs,
)
