"""Switches flash-linear-attention's RWKV-7 layers to our kernels."""

from importlib import import_module
from typing import Any

from . import rwkv7

LAYERS = "fla.layers.rwkv7"
NAMES = ("chunk_rwkv7", "fused_recurrent_rwkv7", "fused_mul_recurrent_rwkv7")
_originals: dict[str, Any] = {}


def patch_fla() -> None:
    """Makes every RWKV7Attention, built already or not, call our kernels until `unpatch_fla`."""
    layers = import_module(LAYERS)
    used = [name for name in NAMES if hasattr(layers, name)]
    if not used:
        raise RuntimeError(f"this version of {LAYERS} calls none of {', '.join(NAMES)}")
    for name in used:
        _originals.setdefault(name, getattr(layers, name))
        setattr(layers, name, getattr(rwkv7, name))


def unpatch_fla() -> None:
    while _originals:
        setattr(import_module(LAYERS), *_originals.popitem())
