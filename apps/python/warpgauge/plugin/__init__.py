"""Declares kernels and operators for `warpgauge --plugin FILE.py`. It needs neither PyTorch nor a GPU."""

from .decorators import kernel, operator
from .errors import DeclarationError, Skip
from .symbolic import Tensor

__all__ = ["DeclarationError", "Skip", "Tensor", "kernel", "operator"]
