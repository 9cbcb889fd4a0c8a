"""The little that lets one rule serve both NumPy arrays and PyTorch tensors."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from .facts import Element, program
from .memory import from_bf16, to_bf16

Array = Any
Item = TypeVar("Item")
Result = TypeVar("Result")
CPU_BLOCK, GPU_BLOCK = 1 << 18, 1 << 25


def library_of(x: Array) -> Any:
    return np if isinstance(x, np.ndarray | np.generic) else sys.modules["torch"]


def count_of(x: Array) -> int:
    return x.size if isinstance(x, np.ndarray) else x.numel()


def block_size(x: Array) -> int:
    """Elements that are worked on at a time, in float64."""
    return GPU_BLOCK if getattr(x, "is_cuda", False) else CPU_BLOCK


def as_float64(x: Array) -> Array:
    return x.astype(np.float64) if isinstance(x, np.ndarray) else x.double()


def as_steps(x: Array) -> Array:
    """Integers that are one apart for neighbouring values."""
    if isinstance(x, np.ndarray):
        return x.astype(np.int64)
    if not x.is_floating_point():
        return x.long()
    bits = x.view(library_of(x).uint8).long()
    has_sign = "e8m0" not in str(x.dtype) and "float4" not in str(x.dtype)
    return library_of(x).where(bits >= 128, 128 - bits, bits) if has_sign else bits


def rounded(x: Array, kind: Element) -> Array:
    """In the output's type, with bf16 as float32 for NumPy. What only just overflows becomes the largest number."""
    xp = library_of(x)
    with np.errstate(all="ignore"):
        if kind.is_floating and kind.bytes == 2:
            is_near = abs(x) <= kind.largest * (1 + 4 * kind.tolerance)
            x = xp.where(is_near, xp.clip(x, -kind.largest, kind.largest), x) if x.dtype == xp.float64 else x
        if xp is not np:
            return x.to(getattr(xp, kind.long_name))
        return from_bf16(to_bf16(x.astype(np.float32))) if kind.name == "bf16" else x.astype(kind.long_name)


def blocks_of(x: Array) -> Iterator[Array]:
    flat = x.reshape(-1)
    return (flat[start : start + block_size(x)] for start in range(0, len(flat), block_size(x)))


def each(function: Callable[[Item], Result], items: Iterable[Item], *, in_parallel: bool) -> list[Result]:
    """NumPy uses one core, but lets go of the interpreter while it works."""

    def quietly(item: Item) -> Result:
        with np.errstate(all="ignore"):
            return function(item)

    items, results = list(items), []
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0))) if in_parallel and len(items) > 1 else None
    try:
        for result in (pool.map if pool else map)(quietly, items):
            results.append(result)
            program.sign_of_life()
    finally:
        if pool:
            pool.shutdown(cancel_futures=True)
    return results


def finite_rms(x: Array) -> float:
    squares = count = 0.0
    for block in map(as_float64, blocks_of(x)):
        is_finite = library_of(x).isfinite(block)
        squares += float((library_of(x).where(is_finite, block, 0) ** 2).sum())
        count += int(is_finite.sum())
    return (squares / max(count, 1)) ** 0.5
