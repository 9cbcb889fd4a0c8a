"""Argument checks, and calls into the kernel library."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

native = import_module("._native", __package__)

FLOATS = (torch.bfloat16, torch.float16, torch.float32)
INTEGERS = (torch.int16, torch.int32, torch.int64)


def require(
    name: str,
    tensor: Tensor,
    dtypes: Sequence[torch.dtype],
    shape: Sequence[int | None] | None = None,
    beside: Tensor | None = None,
) -> None:
    """Raises an error that names the argument. None in `shape` stands for any size."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.device.type != "cuda" or (beside is not None and tensor.device != beside.device):
        raise ValueError(
            f"{name} must be on {'a CUDA device' if beside is None else beside.device}, not {tensor.device}"
        )
    if tensor.dtype not in dtypes:
        raise TypeError(f"{name} must be {' or '.join(map(str, dict.fromkeys(dtypes)))}, not {tensor.dtype}")
    if shape is None:
        return
    if tensor.dim() != len(shape) or any(
        want is not None and got != want for got, want in zip(tensor.shape, shape, strict=True)
    ):
        wanted = ", ".join("*" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} must have shape ({wanted}), not {tuple(tensor.shape)}")


def as_rows(x: Tensor) -> tuple[Tensor, int]:
    """A matrix with contiguous rows, and its row stride. Copies only if no such view exists."""
    rows = x.reshape(x.shape[:-1].numel(), x.shape[-1])
    if rows.stride(1) != 1 or rows.stride(0) < rows.shape[1]:
        return rows.contiguous(), rows.shape[1]
    return rows, rows.stride(0)


def dense(**tensors: Tensor | None) -> dict[str, Tensor | None]:
    return {name: None if tensor is None else tensor.contiguous() for name, tensor in tensors.items()}


def empty_like(x: Tensor) -> Tensor:
    return x.new_empty(x.shape)


def call(function: str, like: Tensor, **fields: Any) -> None:
    """Launches on the current stream of `like`'s device, with scratch memory if the function asks for some."""
    raw = {name: value.data_ptr() if isinstance(value, Tensor) else value for name, value in fields.items()}
    if like.dtype in FLOATS:
        raw["dtype"] = FLOATS.index(like.dtype)
    with torch.cuda.device(like.device):
        scratch: tuple[int, ...] = ()
        if query := getattr(native, function + "_workspace", None):
            workspace = like.new_empty(query(**raw), dtype=torch.uint8)
            scratch = (workspace.data_ptr(), workspace.numel())
        getattr(native, function)(*scratch, torch.cuda.current_stream().cuda_stream, **raw)
