"""The operations behind `topk`."""

from typing import Any

import torch
from torch import Tensor

from .library import allocator, as_rows, call, dense, empty_like, native, type_code
from .operation import define

MOST_INT16_COLUMNS = 32767
Triple = tuple[Tensor, Tensor, Tensor]


def row_fields(x: Tensor, n_rows: int | None, n_rows_on_device: Tensor | None) -> dict[str, Any]:
    matrix, stride = as_rows(x)
    rows, cols = x.shape
    return {
        "dtype": type_code(x),
        "rows": rows,
        "cols": cols,
        "x": matrix,
        "x_stride": stride,
        "n_rows": rows if n_rows is None else n_rows,
        "n_rows_on_device": dense(n_rows_on_device, torch.int32),
    }


def _by_width(indices: Tensor | None, cols: int) -> tuple[Tensor | None, Tensor | None]:
    """The library has one field for int16 indices and another for int32."""
    if indices is not None and indices.dtype == torch.int16 and cols <= MOST_INT16_COLUMNS:
        return indices.contiguous(), None
    return None, dense(indices, torch.int32)


def _forward_outputs(x: Tensor, k: int, int32: bool, bitmatrix: bool) -> Triple:
    rows, cols = x.shape
    index_type = torch.int32 if int32 or cols > MOST_INT16_COLUMNS else torch.int16
    # Lines of words are padded to 32 rows. Leaving the padding out of the shape saves a launch to fill it.
    lines = (cols + 31) // 32 if bitmatrix else 0
    words = x.new_empty_strided((lines, rows), ((rows + 31) // 32 * 32, 1), dtype=torch.int32)
    return x.new_empty(rows, k), x.new_empty(rows, k, dtype=index_type), words


def _run_forward(
    x: Tensor,
    k: int,
    apply_softmax: bool,
    given_indices: Tensor | None,
    n_rows: int | None,
    n_rows_on_device: Tensor | None,
    lengths: Tensor | None,
    int32: bool,
    bitmatrix: bool,
) -> Triple:
    values, indices, words = outputs = _forward_outputs(x, k, int32, bitmatrix)
    cols = x.shape[1]
    (y_indx, y_indx32), (given, given32) = _by_width(indices, cols), _by_width(given_indices, cols)
    call(
        native.topk_forward,
        x,
        k=k,
        apply_softmax=apply_softmax,
        given_indices=given,
        given_indices32=given32,
        lengths=dense(lengths, torch.int32),
        y_vals=values,
        y_indx=y_indx,
        y_indx32=y_indx32,
        bitmatrix=words if bitmatrix else None,
        **row_fields(x, n_rows, n_rows_on_device),
    )
    return outputs


def _run_backward(
    x: Tensor, indices: Tensor, dy_vals: Tensor, apply_softmax: bool, n_rows: int | None, on_device: Tensor | None
) -> Tensor:
    dx = empty_like(x)
    y_indx, y_indx32 = _by_width(indices, x.shape[1])
    call(
        native.topk_backward,
        x,
        k=indices.shape[1],
        apply_softmax=apply_softmax,
        y_indx=y_indx,
        y_indx32=y_indx32,
        dy_vals=dense(dy_vals, x.dtype),
        dx=dx,
        **row_fields(x, n_rows, on_device),
    )
    return dx


def _save(ctx: Any, inputs: tuple[Any, ...], output: Triple) -> None:
    x, _, ctx.apply_softmax, _, ctx.n_rows, n_rows_on_device = inputs[:6]
    ctx.save_for_backward(x, output[1], n_rows_on_device)
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, dy_vals: Tensor | None, *_: Any) -> tuple[Tensor, ...]:
    x, y_indx, n_rows_on_device = ctx.saved_tensors
    return () if dy_vals is None else (_backward(x, y_indx, dy_vals, ctx.apply_softmax, ctx.n_rows, n_rows_on_device),)


def _table_outputs(y_indx: Tensor, n_cols: int) -> Triple:
    def table(size: int) -> Tensor:
        return y_indx.new_empty(size, dtype=torch.int32)

    return table(n_cols), table(y_indx.numel()), table(y_indx.numel())


def _run_tables(indices: Tensor, n_cols: int) -> Triple:
    tables = _table_outputs(indices, n_cols)
    y_indx, y_indx32 = _by_width(indices, n_cols)
    call(
        native.topk_routing,
        indices,
        workspace=allocator(indices),
        count=indices.numel(),
        cols=n_cols,
        y_indx=y_indx,
        y_indx32=y_indx32,
        col_sum=tables[0],
        col_sorted_indx=tables[1],
        row_sorted_indx=tables[2],
    )
    return tables


ROW_COUNT = "SymInt? n_rows, Tensor? n_rows_on_device"
select = define(
    "topk",
    f"(Tensor x, SymInt k, bool apply_softmax, Tensor? given_indices, {ROW_COUNT}, Tensor? lengths, "
    "bool int32, bool bitmatrix) -> (Tensor, Tensor, Tensor)",
    _run_forward,
    lambda x, k, *options: _forward_outputs(x, k, *options[-2:]),
    save=_save,
    gradients=_gradients,
)
_backward = define(
    "topk_backward",
    f"(Tensor x, Tensor y_indx, Tensor dy_vals, bool apply_softmax, {ROW_COUNT}) -> Tensor",
    _run_backward,
    lambda x, *_: empty_like(x),
)
dispatch_tables = define(
    "topk_routing", "(Tensor y_indx, SymInt n_cols) -> (Tensor, Tensor, Tensor)", _run_tables, _table_outputs
)
