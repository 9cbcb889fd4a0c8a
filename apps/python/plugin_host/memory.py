"""The program's buffers as NumPy arrays and PyTorch tensors."""

import ctypes
from typing import Any, TypedDict

import numpy as np

NUMPY_TYPES = {"bf16": "uint16", "fp16": "float16", "fp32": "float32", "fp64": "float64"}
DLPACK_TYPES = {"int": 0, "uint": 1, "fp": 2, "bf": 4}
DLPACK_CPU, DLPACK_CUDA = 1, 2


class Buffer(TypedDict):
    data: int
    dtype: str
    shape: list[int]
    strides: list[int]  # In elements.


def is_floating(buffer: Buffer) -> bool:
    return "int" not in buffer["dtype"]


def extent(buffer: Buffer) -> range:
    """The addresses from its first byte to its last."""
    if 0 in buffer["shape"]:
        return range(0)
    last = sum((size - 1) * stride for size, stride in zip(buffer["shape"], buffer["strides"], strict=True))
    return range(buffer["data"], buffer["data"] + (last + 1) * int(buffer["dtype"][-2:]) // 8)


def as_array(buffer: Buffer) -> np.ndarray:
    """bf16 comes as its bits."""
    dtype = np.dtype(NUMPY_TYPES.get(buffer["dtype"], buffer["dtype"]))
    if 0 in buffer["shape"]:
        return np.empty(buffer["shape"], dtype)
    memory = memoryview((ctypes.c_char * len(extent(buffer))).from_address(buffer["data"]))
    return np.ndarray(buffer["shape"], dtype, memory, strides=[stride * dtype.itemsize for stride in buffer["strides"]])


def from_bf16(bits: np.ndarray) -> np.ndarray:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def to_bf16(values: np.ndarray) -> np.ndarray:
    """Rounds to nearest. A NaN that came from bf16 keeps its bits, so that an untouched input stays the same."""
    bits = values.view(np.uint32)
    rounded = np.where(np.isnan(values), bits | (bits & 0xFFFF != 0) << 22, bits + 0x7FFF + (bits >> 16 & 1))
    return (rounded >> 16).astype(np.uint16)


class ManagedTensor(ctypes.Structure):
    """DLPack's DLManagedTensor, with its nested structures written out."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
    )


_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_lent: list[ManagedTensor] = []  # PyTorch reads one when its tensor dies, and a kernel may keep a tensor for ever.


def as_tensor(buffer: Buffer, on_gpu: bool) -> Any:
    import torch

    sizes = ctypes.c_int64 * len(buffer["shape"])
    managed = ManagedTensor(
        data=buffer["data"],
        device_type=DLPACK_CUDA if on_gpu else DLPACK_CPU,
        ndim=len(buffer["shape"]),
        code=DLPACK_TYPES[buffer["dtype"][:-2]],
        bits=int(buffer["dtype"][-2:]),
        lanes=1,
        shape=sizes(*buffer["shape"]),
        strides=sizes(*buffer["strides"]),
    )
    _lent.append(managed)
    return torch.from_dlpack(_new_capsule(ctypes.addressof(managed), b"dltensor", None))
