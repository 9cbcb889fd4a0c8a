from typing import Any

import torch
from torch import Tensor

from ._library import FLOATS, as_rows, call, empty_like, require


def softmax(x: Tensor) -> Tensor:
    """Softmax over the last axis."""
    require("x", x, FLOATS)
    if x.dim() == 0:
        raise ValueError("x must have at least one axis")
    return _forward(x)


@torch.library.custom_op("warpgauge::softmax", mutates_args=(), device_types="cuda")
def _forward(x: Tensor) -> Tensor:
    rows, stride = as_rows(x)
    y = empty_like(x)
    call("softmax_forward", x, rows=rows.shape[0], cols=rows.shape[1], x=rows, x_stride=stride, y=y)
    return y


@torch.library.custom_op("warpgauge::softmax_backward", mutates_args=(), device_types="cuda")
def _backward(y: Tensor, dy: Tensor) -> Tensor:
    (y_rows, y_stride), (dy_rows, dy_stride) = as_rows(y), as_rows(dy)
    dx = empty_like(y)
    rows, cols = y_rows.shape
    call(
        "softmax_backward", y, rows=rows, cols=cols, y=y_rows, y_stride=y_stride, dy=dy_rows, dy_stride=dy_stride, dx=dx
    )
    return dx


def _save(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
    ctx.save_for_backward(output)


_forward.register_fake(empty_like)
_backward.register_fake(lambda y, dy: empty_like(y))
_forward.register_autograd(lambda ctx, dy: _backward(ctx.saved_tensors[0], dy), setup_context=_save)
