"""All-gather of rows over the default process group, with its gradient."""

import torch
import torch.distributed as dist
from torch import Tensor

from .operation import define


def _gathered_output(rows: Tensor) -> Tensor:
    return rows.new_empty(dist.get_world_size() * rows.shape[0], rows.shape[1])


def _run_gather(rows: Tensor) -> Tensor:
    gathered = _gathered_output(rows)
    if rows.numel() > 0:
        # As bytes, since no backend carries int16.
        parts = gathered.flatten().view(torch.uint8).chunk(dist.get_world_size())
        dist.all_gather(list(parts), rows.detach().contiguous().flatten().view(torch.uint8))
    return gathered


def _own_rows_output(gathered: Tensor) -> Tensor:
    return gathered.new_empty(gathered.shape[0] // dist.get_world_size(), gathered.shape[1])


def _run_sum(gathered: Tensor) -> Tensor:
    total = gathered.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    dist.all_reduce(total)
    own = _own_rows_output(gathered)
    return own.copy_(total.narrow(0, dist.get_rank() * own.shape[0], own.shape[0]))


_sum_own_rows = define("sum_own_rows", "(Tensor gathered) -> Tensor", _run_sum, _own_rows_output)
all_gather_rows = define(
    "all_gather_rows",
    "(Tensor rows) -> Tensor",
    _run_gather,
    _gathered_output,
    gradients=lambda _, gradient: (_sum_own_rows(gradient),),
)
