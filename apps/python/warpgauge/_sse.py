from typing import Any

import torch
from torch import Tensor

from ._library import FLOATS, call, dense, empty_like, require

MOST_PARTITIONS = 256
Outputs = tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]
Gradients = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]


def softmax_and_mask(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, e: Tensor, num_writer: int, num_reader: int
) -> Outputs:
    """Expands (B, T, H, width) inputs into the N partitions that softmax(e) selects.

    Returns q_out, k_out, v_out and g_out as (B, T, N * H, width), then e_out, mask_w and mask_r as (B, T, N).
    """
    require("q", q, FLOATS, (None,) * 4)
    require("k", k, [q.dtype], q.shape, beside=q)
    require("v", v, [q.dtype], (*q.shape[:3], None), beside=q)
    require("g", g, [q.dtype], q.shape, beside=q)
    require("e", e, [q.dtype, torch.float32], (*q.shape[:2], None), beside=q)
    if not 1 <= e.shape[2] <= MOST_PARTITIONS:
        raise ValueError(f"e must have from 1 to {MOST_PARTITIONS} partitions, not {e.shape[2]}")
    if num_writer < 0 or num_reader < 0:
        raise ValueError(f"num_writer and num_reader must not be negative, but are {num_writer} and {num_reader}")
    return _forward(q, k, v, g, e, min(num_writer, MOST_PARTITIONS), min(num_reader, MOST_PARTITIONS))


def _sizes(q: Tensor, values: Tensor, router: Tensor) -> dict[str, int]:
    batch, tokens, heads, key_dim = q.shape
    widths = {"heads": heads, "key_dim": key_dim, "value_dim": values.shape[3], "partitions": router.shape[2]}
    return {"tokens": batch * tokens, "fp32_router": router.dtype != q.dtype, **widths}


def _forward_outputs(q: Tensor, k: Tensor, v: Tensor, g: Tensor, e: Tensor, *_: int) -> Outputs:
    def expanded(x: Tensor) -> Tensor:
        return x.new_empty(*x.shape[:2], e.shape[2] * x.shape[2], x.shape[3])

    mask_w, mask_r = (e.new_empty(e.shape, dtype=torch.int32) for _ in range(2))
    return expanded(q), expanded(k), expanded(v), expanded(g), empty_like(e), mask_w, mask_r


@torch.library.custom_op("warpgauge::softmax_and_mask", mutates_args=(), device_types="cuda")
def _forward(q: Tensor, k: Tensor, v: Tensor, g: Tensor, e: Tensor, num_writer: int, num_reader: int) -> Outputs:
    outputs = _forward_outputs(q, k, v, g, e)
    fields = dict(zip(("q_out", "k_out", "v_out", "g_out", "e_out", "mask_w", "mask_r"), outputs, strict=True))
    call(
        "sse_forward",
        q,
        num_writer=num_writer,
        num_reader=num_reader,
        **_sizes(q, v, e),
        **dense(q=q, k=k, v=v, g=g, e=e),
        **fields,
    )
    return outputs


def _backward_outputs(saved: list[Tensor], incoming: list[Tensor]) -> Gradients:
    q, e_out, dv_out = saved[0], saved[2], incoming[2]
    return empty_like(q), empty_like(q), q.new_empty(*q.shape[:3], dv_out.shape[3]), empty_like(q), empty_like(e_out)


@torch.library.custom_op("warpgauge::softmax_and_mask_backward", mutates_args=(), device_types="cuda")
def _backward(saved: list[Tensor], incoming: list[Tensor]) -> Gradients:
    gradients = _backward_outputs(saved, incoming)
    names = (
        "q",
        "k",
        "e_out",
        "mask_w",
        "mask_r",
        "dq_out",
        "dk_out",
        "dv_out",
        "dg_out",
        "de_out",
        "dq",
        "dk",
        "dv",
        "dg",
        "de",
    )
    fields = dense(**dict(zip(names, [*saved, *incoming, *gradients], strict=True)))
    call("sse_backward", saved[0], **_sizes(saved[0], incoming[2], saved[2]), **fields)
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: Outputs) -> None:
    ctx.save_for_backward(*inputs[:2], *output[4:])
    ctx.layouts = [(tensor.shape, tensor.dtype) for tensor in output[:5]]
    ctx.set_materialize_grads(False)  # Or each backward pass would fill zeros for the masks.


def _gradients(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
    saved = list(ctx.saved_tensors)
    filled = [
        saved[0].new_zeros(shape, dtype=dtype) if gradient is None else gradient
        for gradient, (shape, dtype) in zip(incoming[:5], ctx.layouts, strict=True)
    ]
    return *_backward(saved, filled), None, None


_forward.register_fake(_forward_outputs)
_backward.register_fake(_backward_outputs)
_forward.register_autograd(_gradients, setup_context=_save)
