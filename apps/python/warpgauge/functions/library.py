"""Argument checks, and calls into the kernel library.

A small call takes the host longer than the GPU, so this package allocates by the shortest route, and reads each
attribute of a tensor once.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib import import_module
from itertools import starmap
from typing import Any

import torch
from torch import Tensor

from . import internals

native = import_module("warpgauge._native")

DEVICE_TYPE: str = native.device_type
FLOATS = (torch.bfloat16, torch.float16, torch.float32)
INTEGERS = (torch.int16, torch.int32, torch.int64)
TYPE_CODES = {dtype: code for code, dtype in enumerate(FLOATS)}
IS_ON_DEVICE = f"is_{DEVICE_TYPE}"
Layouts = Sequence[tuple[tuple[int, ...], torch.dtype]]
_empty_strided = internals.quick_allocator(DEVICE_TYPE)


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
    if not (getattr(tensor, IS_ON_DEVICE) or tensor.is_meta) if beside is None else tensor.device != beside.device:
        raise ValueError(
            f"{name} must be on {'a CUDA device' if beside is None else beside.device}, not {tensor.device}"
        )
    if tensor.dtype not in dtypes:
        raise TypeError(f"{name} must be {' or '.join(map(str, dict.fromkeys(dtypes)))}, not {tensor.dtype}")
    if shape is not None and (sizes := tensor.shape) != shape and not _fits(sizes, shape):
        wanted = ", ".join("*" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} must have shape ({wanted}), not {tuple(sizes)}")


def require_heads(name: str, x: Tensor) -> torch.Size:
    """Returns (B, T, H, width)."""
    require(name, x, FLOATS)
    shape = x.shape
    if len(shape) != 4:
        raise ValueError(f"{name} must have shape (*, *, *, *), not {tuple(shape)}")
    return shape


def are_alike(first: Tensor, *others: Tensor) -> bool:
    """The usual case, which is much quicker to see than `require` is to pass."""
    dtype, shape, device = first.dtype, first.shape, first.device
    for other in others:
        if not isinstance(other, Tensor) or other.dtype != dtype or other.shape != shape or other.device != device:
            return False
    return True


def _fits(sizes: torch.Size, shape: Sequence[int | None]) -> bool:
    if len(sizes) != len(shape):
        return False
    for axis, want in enumerate(shape):  # noqa: SIM110 (a generator takes twice as long)
        if want is not None and sizes[axis] != want:
            return False
    return True


def require_rows(name: str, x: Tensor, dtypes: Sequence[torch.dtype] = FLOATS) -> None:
    require(name, x, dtypes)
    if x.dim() == 0:
        raise ValueError(f"{name} must have at least one axis")


def row_count(n_rows: int | Tensor | None, x: Tensor) -> tuple[int | None, Tensor | None]:
    """Checks `n_rows` against a matrix, and returns it as known to the host or else to the device."""
    if isinstance(n_rows, Tensor):
        require("n_rows", n_rows, INTEGERS, (1,) * n_rows.dim(), beside=x)
        return None, n_rows
    if n_rows is not None and not 0 <= n_rows <= x.shape[0]:
        raise ValueError(f"n_rows must be from 0 to the {x.shape[0]} rows, not {n_rows}")
    return n_rows, None


def as_type(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def as_matrix(x: Tensor) -> Tensor:
    return x if x.dim() == 2 else x.reshape(x.shape[:-1].numel(), x.shape[-1])


def with_leading_axes(matrix: Tensor, x: Tensor) -> Tensor:
    return matrix if x.dim() == 2 else matrix.view(*x.shape[:-1], matrix.shape[1])


def as_rows(x: Tensor) -> tuple[Tensor, int]:
    """A tensor with contiguous rows at equal distances, and that distance or 0. Copies only if no such view exists."""
    if x.is_contiguous():
        return x, 0
    rows = as_matrix(x)
    if rows.stride(1) != 1 or rows.stride(0) < rows.shape[1]:
        return rows.contiguous(), 0
    return rows, rows.stride(0)


def dense(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """The kernels take addresses, so every tensor is given the type and layout that they assume."""
    if tensor is None:
        return None
    if tensor.dtype != dtype:
        if (tensor.dtype in INTEGERS) != (dtype in INTEGERS):
            raise TypeError(f"expected a tensor of {dtype}, not of {tensor.dtype}")
        if dtype in INTEGERS and tensor.dtype.itemsize > dtype.itemsize:
            tensor = tensor.clamp(-1, torch.iinfo(dtype).max)  # An index out of range must not wrap into it.
        tensor = tensor.to(dtype)
    return tensor.contiguous()


@lru_cache(maxsize=256)
def _with_strides(layouts_of: Callable[..., Layouts], given: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    return [(sizes, torch.empty(sizes, device="meta").stride(), dtype) for sizes, dtype in layouts_of(*given)]


def new_tensors(like: Tensor, layouts_of: Callable[..., Layouts], *given: Any) -> tuple[Tensor, ...]:
    """Dense and uninitialised, on `like`'s device. `layouts_of(*given)` is remembered."""
    if type(like) is Tensor and _empty_strided and not like.is_meta and like.get_device() == internals.current_device():
        return tuple(starmap(_empty_strided, _with_strides(layouts_of, given)))
    return tuple(like.new_empty(sizes, dtype=dtype) for sizes, dtype in layouts_of(*given))


def empty_like(x: Tensor) -> Tensor:
    return torch.empty_like(x, memory_format=torch.contiguous_format)


def type_code(x: Tensor) -> int:
    code = TYPE_CODES.get(x.dtype)
    if code is None:
        raise TypeError(f"expected a tensor of bf16, fp16 or fp32, not of {x.dtype}")
    return code


def call(function: Callable[..., None], like: Tensor, **fields: Any) -> None:
    launch(function, like, fields)


def launch(function: Callable[..., None], like: Tensor, fields: dict[str, Any]) -> None:
    """On the current stream of `like`'s device."""
    device = like.get_device()
    if device != internals.current_device():
        with torch.cuda.device(device):
            return launch(function, like, fields)
    function(internals.current_stream(device), fields)


def allocator(like: Tensor) -> Callable[[int], Tensor]:
    """The `workspace` field of functions that may need scratch memory."""
    return lambda size: like.new_empty(size, dtype=torch.uint8)
