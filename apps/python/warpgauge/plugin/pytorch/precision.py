"""Runs a reference in a wider type than it is written in."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from .tensors import NARROW

CUDNN_PRODUCTS = ("convolution", "convolution_backward", "cudnn_convolution", "_cudnn_rnn")
CUBLAS_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "addbmm")


class EagerMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first call would import the compiler, which takes seconds.


class Widening(EagerMode):
    """Every 16- or 32-bit floating tensor, and every cast to such a type, becomes `wide`."""

    def __init__(self, wide: torch.dtype) -> None:
        super().__init__()
        self.types = dict.fromkeys(NARROW, wide)
        if wide == torch.float64:
            self.types[torch.complex64] = torch.complex128
        self.uses_tf32 = False  # As written, it might have.

    def widened(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.to(self.types[value.dtype]) if value.dtype in self.types else value
        if isinstance(value, torch.dtype):
            return self.types.get(value, value)
        return type(value)(map(self.widened, value)) if type(value) in (list, tuple) else value

    def __torch_dispatch__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function is torch.ops.aten.view.dtype:
            source, dtype = arguments
            if source.dtype in self.types.values() and source.element_size() != dtype.itemsize:
                raise NotImplementedError("it reads the bits of floating-point numbers")
            return self.widened(function(source, dtype))
        self.uses_tf32 |= uses_tf32(function)
        keywords = {key: self.widened(value) for key, value in (keywords or {}).items()}
        return self.widened(function(*self.widened(arguments), **keywords))


def uses_tf32(function: Any) -> bool:
    name = function.overloadpacket.__name__
    return name in CUDNN_PRODUCTS + CUBLAS_PRODUCTS and _allows_tf32(name)


def _allows_tf32(function: str) -> bool:
    backend = torch.backends.cudnn if function in CUDNN_PRODUCTS else torch.backends.cuda.matmul
    try:
        return backend.allow_tf32
    except RuntimeError:  # It was set through the newer interface, which the older one refuses to read.
        return getattr(backend, "conv", backend).fp32_precision == "tf32"


@contextmanager
def tf32(*, convolutions: bool, products: bool) -> Iterator[None]:
    before = _allows_tf32(CUDNN_PRODUCTS[0]), _allows_tf32(CUBLAS_PRODUCTS[0])

    def allow(wanted: tuple[bool, bool], now: tuple[bool, bool]) -> None:
        for backend, should, does in zip((torch.backends.cudnn, torch.backends.cuda.matmul), wanted, now, strict=True):
            if should != does:
                backend.allow_tf32 = should

    allow((convolutions, products), before)
    try:
        yield
    finally:
        allow(before, (convolutions, products))


@contextmanager
def widening(mode: Widening) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(mode.types[torch.float32])
    try:
        if mode.types[torch.float32] == torch.float64:
            with mode:
                yield
        else:
            with tf32(convolutions=False, products=False), mode:
                yield
    finally:
        torch.set_default_dtype(before)
