from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from .library import (
    DEVICE_TYPE,
    FLOATS,
    as_rows,
    as_type,
    call,
    empty_like,
    native,
    require,
    require_rows,
    type_code,
)
from .operation import Function, define
from .sharded import ShardedRows, is_sharded, on_rows


def softmax(x: Tensor, dim: int = -1, dtype: torch.dtype | None = None) -> Tensor:
    """As `torch.softmax`: x is first cast to `dtype`, which under autocast is fp32 by default."""
    require_rows("x", x, FLOATS if dtype is None else (*FLOATS, torch.float64))
    axes = x.dim()
    if not -axes <= dim < axes:
        raise IndexError(f"dim must be from {-axes} to {axes - 1}, not {dim}")
    if is_sharded(x):
        return on_rows(lambda local: softmax(local, dim, dtype), x, dim)
    if dtype is not None:
        if dtype not in FLOATS:
            raise TypeError(f"dtype must be {' or '.join(map(str, FLOATS))}, not {dtype}")
        x = x.to(dtype)
    elif torch.is_autocast_enabled(DEVICE_TYPE):
        x = x.float()
    if dim in (-1, axes - 1):
        return _forward(x)
    return _forward(x.movedim(dim, -1)).movedim(-1, dim).contiguous()


def softmax_fwd(x: Tensor) -> Tensor:
    """Softmax over the last axis, in x's type even under autocast."""
    require_rows("x", x)
    return on_rows(_forward, x, -1) if is_sharded(x) else _forward(x)


def softmax_bwd(dy: Tensor, y: Tensor) -> Tensor:
    """The gradient of softmax's input, from its output y."""
    require_rows("y", y)
    require("dy", dy, FLOATS, y.shape, beside=y)
    if is_sharded(y):
        rows = ShardedRows(y)
        return rows.joined(softmax_bwd(rows.part_of(dy), rows.local))
    return _backward(y, as_type(dy, y.dtype))


def _run_forward(x: Tensor) -> Tensor:
    rows, stride = as_rows(x)
    y, shape = empty_like(x), x.shape
    count = shape[:-1].numel()
    call(native.softmax_forward, x, dtype=type_code(x), rows=count, cols=shape[-1], x=rows, x_stride=stride, y=y)
    return y


def _run_backward(y: Tensor, dy: Tensor) -> Tensor:
    (y_rows, y_stride), (dy_rows, dy_stride) = as_rows(y), as_rows(as_type(dy, y.dtype))
    dx, shape = empty_like(y), y.shape
    call(
        native.softmax_backward,
        y,
        dtype=type_code(y),
        rows=shape[:-1].numel(),
        cols=shape[-1],
        y=y_rows,
        y_stride=y_stride,
        dy=dy_rows,
        dy_stride=dy_stride,
        dx=dx,
    )
    return dx


def _save(ctx: Any, *tensors: Tensor) -> None:
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)


def _dot(one: Tensor, other: Tensor) -> Tensor:
    return (one.float() * other.float()).sum(-1, keepdim=True)


def _second_gradients(ctx: Any, incoming: Tensor) -> tuple[Tensor, Tensor]:
    y, dy = ctx.saved_tensors
    return (incoming * (dy - _dot(y, dy)) - dy * _dot(incoming, y)).to(y.dtype), _backward(y, incoming)


def _primals(ctx: Any) -> list[Tensor]:
    return [unpack_dual(tensor).primal for tensor in ctx.saved_tensors]


def _second_tangents(ctx: Any, y_tangent: Tensor, dy_tangent: Tensor) -> Tensor:
    y, dy = _primals(ctx)
    return (y_tangent * (dy - _dot(y, dy)) - y * _dot(y_tangent, dy) + _backward(y, dy_tangent)).to(y.dtype)


def _batch_first(info: Any, axes: Sequence[int | None], tensors: Sequence[Tensor]) -> list[Tensor]:
    return [
        tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
        for tensor, axis in zip(tensors, axes, strict=True)
    ]


# The Jacobian is symmetric, so one kernel gives gradients and tangents.
_forward: Function = define(
    "softmax",
    "(Tensor x) -> Tensor",
    _run_forward,
    empty_like,
    save=lambda ctx, inputs, output: _save(ctx, output),
    gradients=lambda ctx, dy: (_backward(*ctx.saved_tensors, dy),),
    tangents=lambda ctx, tangent: _backward(*_primals(ctx), tangent),
    batched=lambda info, axes, *tensors: (_forward(*_batch_first(info, axes, tensors)), 0),
)
_backward: Function = define(
    "softmax_backward",
    "(Tensor y, Tensor dy) -> Tensor",
    _run_backward,
    lambda y, dy: empty_like(y),
    save=lambda ctx, inputs, output: _save(ctx, *inputs),
    gradients=_second_gradients,
    tangents=_second_tangents,
    batched=lambda info, axes, *tensors: (_backward(*_batch_first(info, axes, tensors)), 0),
)
