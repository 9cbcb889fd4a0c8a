"""The custom ops behind `topk`."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ._library import as_rows, call, dense, empty_like


def _forward_outputs(x: Tensor, k: int, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    rows, cols = x.shape
    words = x.new_empty((cols + 31) // 32, (rows + 31) // 32 * 32, dtype=torch.int32)
    return x.new_empty(rows, k), x.new_empty(rows, k, dtype=torch.int16), words


def _row_fields(x: Tensor, n_rows: int | None, n_rows_on_device: Tensor | None) -> dict[str, Any]:
    matrix, stride = as_rows(x)
    sizes = {"rows": x.shape[0], "cols": x.shape[1], "n_rows": x.shape[0] if n_rows is None else n_rows}
    return {**sizes, "x": matrix, "x_stride": stride, "n_rows_on_device": n_rows_on_device}


@torch.library.custom_op("warpgauge::topk", mutates_args=(), device_types="cuda")
def select(
    x: Tensor,
    k: int,
    apply_softmax: bool,
    given_indices: Tensor | None,
    n_rows: int | None,
    n_rows_on_device: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    values, indices, words = _forward_outputs(x, k)
    words[:, x.shape[0] :].zero_()
    fields = _row_fields(x, n_rows, n_rows_on_device) | dense(given_indices=given_indices)
    call("topk_forward", x, k=k, apply_softmax=apply_softmax, y_vals=values, y_indx=indices, bitmatrix=words, **fields)
    return values, indices, words


@torch.library.custom_op("warpgauge::topk_backward", mutates_args=(), device_types="cuda")
def _backward(
    x: Tensor, y_indx: Tensor, dy_vals: Tensor, apply_softmax: bool, n_rows: int | None, n_rows_on_device: Tensor | None
) -> Tensor:
    dx = empty_like(x)
    fields = _row_fields(x, n_rows, n_rows_on_device) | dense(y_indx=y_indx, dy_vals=dy_vals)
    call("topk_backward", x, k=y_indx.shape[1], apply_softmax=apply_softmax, dx=dx, **fields)
    return dx


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, _, ctx.apply_softmax, _, ctx.n_rows, n_rows_on_device = inputs
    ctx.save_for_backward(x, output[1], n_rows_on_device)
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, dy_vals: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    x, y_indx, n_rows_on_device = ctx.saved_tensors
    dx = None if dy_vals is None else _backward(x, y_indx, dy_vals, ctx.apply_softmax, ctx.n_rows, n_rows_on_device)
    return dx, None, None, None, None, None


def _routing_outputs(y_indx: Tensor, n_cols: int) -> tuple[Tensor, Tensor, Tensor]:
    def table(size: int) -> Tensor:
        return y_indx.new_empty(size, dtype=torch.int32)

    return table(n_cols), table(y_indx.numel()), table(y_indx.numel())


@torch.library.custom_op("warpgauge::topk_routing", mutates_args=(), device_types="cuda")
def route(y_indx: Tensor, n_cols: int) -> tuple[Tensor, Tensor, Tensor]:
    tables = _routing_outputs(y_indx, n_cols)
    fields = dict(zip(("col_sum", "col_sorted_indx", "row_sorted_indx"), tables, strict=True))
    call("topk_routing", y_indx, count=y_indx.numel(), cols=n_cols, y_indx=y_indx.contiguous(), **fields)
    return tables


def _gathered_output(rows: Tensor) -> Tensor:
    return rows.new_empty(dist.get_world_size() * rows.shape[0], rows.shape[1])


@torch.library.custom_op("warpgauge::all_gather_rows", mutates_args=(), device_types="cuda")
def all_gather_rows(rows: Tensor) -> Tensor:
    gathered = _gathered_output(rows)
    if rows.numel() > 0:
        # As bytes, since no backend carries int16.
        parts = gathered.flatten().view(torch.uint8).chunk(dist.get_world_size())
        dist.all_gather(list(parts), rows.contiguous().flatten().view(torch.uint8))
    return gathered


def _own_rows_output(gathered: Tensor) -> Tensor:
    return gathered.new_empty(gathered.shape[0] // dist.get_world_size(), gathered.shape[1])


@torch.library.custom_op("warpgauge::sum_own_rows", mutates_args=(), device_types="cuda")
def _sum_own_rows(gathered: Tensor) -> Tensor:
    total = gathered.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    dist.all_reduce(total)
    own = _own_rows_output(gathered)
    return own.copy_(total.narrow(0, dist.get_rank() * own.shape[0], own.shape[0]))


select.register_fake(_forward_outputs)
select.register_autograd(_gradients, setup_context=_save)
_backward.register_fake(lambda x, *_: empty_like(x))
route.register_fake(_routing_outputs)
all_gather_rows.register_fake(_gathered_output)
all_gather_rows.register_autograd(lambda _, gradient: _sum_own_rows(gradient))
_sum_own_rows.register_fake(_own_rows_output)
