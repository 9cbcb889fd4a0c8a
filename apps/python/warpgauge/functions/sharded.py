"""Runs a function of rows on each rank's part of a DTensor."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def is_sharded(x: object) -> bool:
    return type(x) is not Tensor and hasattr(x, "device_mesh")


def whole(x: Any) -> Any:
    return x.full_tensor() if is_sharded(x) else x


class ShardedRows:
    """As for PyTorch's own functions, a row that is sharded or a partial sum is made whole first."""

    def __init__(self, x: Any, axis: int = -1) -> None:
        from torch.distributed.tensor import Replicate

        self.mesh, self.shape, self.axis = x.device_mesh, x.shape, axis % x.dim()
        self.placements = [Replicate() if one.is_partial() or one.is_shard(self.axis) else one for one in x.placements]
        self.local = self.part_of(x)

    def part_of(self, tensor: Any) -> Any:
        """Of a tensor with the same leading axes. A plain one is this rank's part already."""
        return tensor.redistribute(self.mesh, self.placements).to_local() if is_sharded(tensor) else tensor

    def joined(self, local: Tensor) -> Tensor:
        from torch.distributed.tensor import DTensor

        shape = list(self.shape)
        shape[self.axis] = local.shape[self.axis]
        stride = torch.empty(shape, device="meta").stride()
        return DTensor.from_local(local, self.mesh, self.placements, shape=torch.Size(shape), stride=stride)


def on_rows(function: Callable[[Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    rows = ShardedRows(x, axis)
    return rows.joined(function(rows.local))
