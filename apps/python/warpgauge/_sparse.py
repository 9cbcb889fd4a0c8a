"""`topk` and its result, shaped as triton_kernels has them."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from ._library import FLOATS, INTEGERS, require
from ._topk import all_gather_rows, route, select

MOST_COLUMNS = 32767


class Storage(NamedTuple):
    data: Tensor


class Bitmatrix(NamedTuple):
    """`storage.data` is uint32 (rows, words), column-major. Bit c % 32 of word c // 32 marks column c."""

    storage: Storage
    shape: tuple[int, int]


class BitmatrixMetadata(NamedTuple):
    """The dispatch tables, as int32. Unused entries are -1."""

    col_sum: Tensor
    col_sorted_indx: Tensor
    row_sorted_indx: Tensor


@dataclass
class SparseMatrix:
    vals: Tensor
    indx: Tensor
    mask: Bitmatrix
    _metadata: BitmatrixMetadata | None = None

    @property
    def mask_metadata(self) -> BitmatrixMetadata:
        """Computed on first use."""
        if self._metadata is None:
            self._metadata = BitmatrixMetadata(*route(self.indx, self.mask.shape[1]))
        return self._metadata


def topk(
    x: Tensor,
    k: int,
    apply_softmax: bool = True,
    dim: int = 1,
    y_indx: Tensor | None = None,
    n_rows: int | Tensor | None = None,
    all_gather: bool = False,
) -> SparseMatrix:
    """The k largest of each row in ascending column order, with a softmax over those k if asked.

    `y_indx` replaces the selection. Rows from `n_rows` on are padding; a one-element tensor is read on the device.
    `all_gather` returns the rows of all ranks of the default process group, which must have equal shapes.
    """
    require("x", x, FLOATS, (None, None))
    rows, cols = x.shape
    if dim not in (1, -1):
        raise ValueError(f"dim must be 1, not {dim}")
    if cols > MOST_COLUMNS:
        raise ValueError(f"x must have at most {MOST_COLUMNS} columns, not {cols}")
    if not 1 <= k <= cols:
        raise ValueError(f"k must be from 1 to the {cols} columns of x, not {k}")
    if all_gather and not dist.is_initialized():
        raise ValueError("all_gather needs torch.distributed.init_process_group")
    if y_indx is not None:
        require("y_indx", y_indx, INTEGERS, (rows, k), beside=x)
        y_indx = y_indx if y_indx.dtype == torch.int16 else y_indx.clamp(-1, MOST_COLUMNS).short()
    on_device = None
    if isinstance(n_rows, Tensor):
        require("n_rows", n_rows, INTEGERS, (1,) * n_rows.dim(), beside=x)
        on_device, n_rows = n_rows.int(), None
    elif n_rows is not None and not 0 <= n_rows <= rows:
        raise ValueError(f"n_rows must be from 0 to the {rows} rows of x, not {n_rows}")

    values, indices, words = select(x, k, bool(apply_softmax), y_indx, n_rows, on_device)
    if all_gather:
        values, indices, by_row = (all_gather_rows(part) for part in (values, indices, words.T[:rows]))
        rows = values.shape[0]
        words = torch.nn.functional.pad(by_row.T, (0, -rows % 32)).contiguous()
    mask = Bitmatrix(
        Storage(words.view(torch.uint32).T[:rows]), (rows if n_rows is None or all_gather else n_rows, cols)
    )
    return SparseMatrix(values, indices, mask)
