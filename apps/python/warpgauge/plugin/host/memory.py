"""The program's buffers as NumPy arrays and PyTorch tensors."""

import ctypes
from types import SimpleNamespace
from typing import Any, TypedDict

import numpy as np

from ..errors import Skip
from .facts import element


class Buffer(TypedDict):
    data: int
    dtype: str
    shape: list[int]
    strides: list[int]  # In elements.
    on_gpu: bool


Buffers = dict[str, Buffer]


def extent(buffer: Buffer) -> range:
    """The addresses from its first byte to its last."""
    if 0 in buffer["shape"]:
        return range(0)
    last = sum((size - 1) * stride for size, stride in zip(buffer["shape"], buffer["strides"], strict=True))
    return range(buffer["data"], buffer["data"] + (last + 1) * element(buffer["dtype"]).bytes)


def _host_bytes(buffer: Buffer) -> memoryview:
    return memoryview((ctypes.c_char * len(extent(buffer))).from_address(buffer["data"]))


def as_array(buffer: Buffer) -> np.ndarray:
    """bf16 comes as its bits."""
    name = "uint16" if buffer["dtype"] == "bf16" else element(buffer["dtype"]).long_name
    if name not in np.sctypeDict:
        raise Skip(f'NumPy has no {name}; declare the kernel with device="any"')
    dtype = np.dtype(name)
    if 0 in buffer["shape"]:
        return np.empty(buffer["shape"], dtype)
    strides = [stride * dtype.itemsize for stride in buffer["strides"]]
    return np.ndarray(buffer["shape"], dtype, _host_bytes(buffer), strides=strides)


def from_bf16(bits: np.ndarray) -> np.ndarray:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def to_bf16(values: np.ndarray) -> np.ndarray:
    """Rounds to nearest. A NaN that came from bf16 keeps its bits, so that an untouched input stays the same."""
    bits = values.view(np.uint32)
    rounded = np.where(np.isnan(values), bits | (bits & 0xFFFF != 0) << 22, bits + 0x7FFF + (bits >> 16 & 1))
    return (rounded >> 16).astype(np.uint16)


def read_array(buffer: Buffer) -> np.ndarray:
    return from_bf16(as_array(buffer)) if buffer["dtype"] == "bf16" else as_array(buffer)


def write_array(buffer: Buffer, values: np.ndarray) -> None:
    as_array(buffer)[...] = to_bf16(values.astype(np.float32)) if buffer["dtype"] == "bf16" else values


def as_tensor(buffer: Buffer) -> Any:
    import torch

    device, dtype = "cuda" if buffer["on_gpu"] else "cpu", getattr(torch, element(buffer["dtype"]).long_name)
    if 0 in buffer["shape"]:
        return torch.empty(buffer["shape"], dtype=dtype, device=device)
    if buffer["on_gpu"]:
        layout = {"data": (buffer["data"], False), "shape": (len(extent(buffer)),), "typestr": "|u1", "version": 2}
        memory = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout), device=device)
    else:
        memory = torch.frombuffer(_host_bytes(buffer), dtype=torch.uint8)
    tensor = torch.empty(0, dtype=dtype, device=device)
    return tensor.set_(memory.untyped_storage(), 0, buffer["shape"], buffer["strides"])
