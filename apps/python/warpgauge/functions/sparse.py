"""`topk` and its result, shaped as triton_kernels has them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .gather import all_gather_rows
from .library import INTEGERS, as_matrix, require, require_rows, row_count, with_leading_axes
from .sharded import ShardedRows, is_sharded
from .topk import dispatch_tables, select


class IntegerType(NamedTuple):
    bitwidth: int
    is_signed: bool


BIT = IntegerType(1, is_signed=False)


class Storage(NamedTuple):
    words: Tensor

    @property
    def data(self) -> Tensor:
        return self.words.view(torch.uint32)  # Only on demand, as older PyTorch cannot vmap it.


class Bitmatrix(NamedTuple):
    """`storage.data` is uint32 (rows, words), column-major. Bit c % 32 of word c // 32 marks column c."""

    storage: Storage
    shape: tuple[int, int]

    @property
    def shape_max(self) -> list[int]:
        """With the padding rows."""
        return [self.storage.data.shape[0], self.shape[1]]

    @property
    def device(self) -> torch.device:
        return self.storage.data.device

    @property
    def dtype(self) -> IntegerType:
        return BIT


class BitmatrixMetadata(NamedTuple):
    """The dispatch tables, as int32. Unused entries are -1."""

    col_sum: Tensor
    col_sorted_indx: Tensor
    row_sorted_indx: Tensor


def _is_capturing() -> bool:
    return (
        not torch.compiler.is_compiling() and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    )


@dataclass
class SparseMatrix:
    vals: Tensor
    indx: Tensor
    mask: Bitmatrix
    _metadata: BitmatrixMetadata | None = None

    def __post_init__(self) -> None:
        self._captured = _is_capturing()

    @property
    def mask_metadata(self) -> BitmatrixMetadata:
        """Computed on first use. A CUDA graph's replay must renew both the indices and the tables, or neither."""
        is_beside_indices = _is_capturing() == self._captured
        if self._metadata is not None and (is_beside_indices or self._captured):
            return self._metadata
        indices: Any = self.indx
        indices = indices.to_local() if is_sharded(indices) else indices
        require("indx", indices, INTEGERS)
        metadata = BitmatrixMetadata(*dispatch_tables(indices, self.mask.shape[1]))
        if is_beside_indices:
            self._metadata = metadata
        return metadata


def topk(
    x: Tensor,
    k: int,
    apply_softmax: bool = True,
    dim: int = -1,
    y_indx: Tensor | None = None,
    n_rows: int | Tensor | None = None,
    all_gather: bool = False,
    *,
    lengths: Tensor | None = None,
    int32: bool = False,
    bitmatrix: bool = True,
) -> SparseMatrix:
    """The k largest along the last axis in ascending column order, with a softmax over those k if asked.

    `y_indx` replaces the selection. Rows from `n_rows` on are padding; a one-element tensor is read on the device.
    `all_gather` returns the rows of all ranks of the default process group, which must have equal shapes.
    Each row has only its first `lengths` columns. Indices are int32 on request or above 32,767 columns, else int16.
    Without `bitmatrix`, the mask has no words. The mask, its tables and `n_rows` count rows over all leading axes.
    """
    require_rows("x", x)
    if is_sharded(x):
        if n_rows is not None or all_gather:
            raise ValueError("n_rows and all_gather do not apply to a DTensor, whose ranks each have rows of their own")
        shard = ShardedRows(x)
        options = {"lengths": shard.part_of(lengths), "int32": int32, "bitmatrix": bitmatrix}
        local = topk(shard.local, k, apply_softmax, dim, shard.part_of(y_indx), **options)
        return SparseMatrix(shard.joined(local.vals), shard.joined(local.indx), local.mask)
    matrix = as_matrix(x)
    rows, cols = matrix.shape
    if dim not in (-1, x.dim() - 1):
        raise ValueError(f"dim must be the last axis, not {dim}")
    if not 1 <= k <= cols:
        raise ValueError(f"k must be from 1 to the {cols} columns of x, not {k}")
    if all_gather and (x.dim() < 2 or not dist.is_initialized()):
        raise ValueError("all_gather needs torch.distributed.init_process_group, and an x of two axes or more")
    if y_indx is not None:
        require("y_indx", y_indx, INTEGERS, (*x.shape[:-1], k), beside=x)
        y_indx = as_matrix(y_indx)
    if lengths is not None:
        require("lengths", lengths, INTEGERS, x.shape[:-1], beside=x)
    n_rows, on_device = row_count(n_rows, matrix)

    values, indices, words = select(
        matrix, k, bool(apply_softmax), y_indx, n_rows, on_device, lengths, bool(int32), bool(bitmatrix)
    )
    if all_gather:
        values, indices = (all_gather_rows(part).view(-1, *x.shape[1:-1], k) for part in (values, indices))
        rows, n_rows = rows * dist.get_world_size(), None
        words = torch.nn.functional.pad(all_gather_rows(words.T).T, (0, -rows % 32)).contiguous()[:, :rows]
    else:
        values, indices = with_leading_axes(values, x), with_leading_axes(indices, x)
    mask = Bitmatrix(Storage(words.T), (rows if n_rows is None else n_rows, cols))
    return SparseMatrix(values, indices, mask)
