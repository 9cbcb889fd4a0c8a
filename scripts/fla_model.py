"""flash-linear-attention's own RWKV-7 model, for tests and benchmarks."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

import warpgauge


def small_model(width: int, layers: int, device: str) -> torch.nn.Module:
    """Randomly initialised, with bytes for tokens."""
    from fla.models import RWKV7Config, RWKV7ForCausalLM

    torch.manual_seed(0)
    return RWKV7ForCausalLM(RWKV7Config(hidden_size=width, num_hidden_layers=layers, vocab_size=256)).to(device)


@contextmanager
def switched() -> Iterator[None]:
    warpgauge.patch_fla()
    try:
        yield
    finally:
        warpgauge.unpatch_fla()
