#!/usr/bin/env python3
"""Times a training step and eager decoding of flash-linear-attention's RWKV-7, before and after `patch_fla`.

Exits with 1 unless both improve.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import torch
from fla.models import RWKV7Config, RWKV7ForCausalLM

import warpgauge

DECODED_TOKENS = 64


def small_model(width: int, layers: int, device: str) -> torch.nn.Module:
    """Randomly initialised, with bytes for tokens."""
    torch.manual_seed(0)
    return RWKV7ForCausalLM(RWKV7Config(hidden_size=width, num_hidden_layers=layers, vocab_size=256)).to(device)


@contextmanager
def switched() -> Iterator[None]:
    warpgauge.patch_fla()
    try:
        yield
    finally:
        warpgauge.unpatch_fla()


def seconds_of(work: Callable[[], None]) -> tuple[float, float]:
    """Before and after the switch. The two take turns, so that a drift of the host's speed hits both."""
    times: list[list[float]] = [[], []]
    for _ in range(12):
        for after, own in enumerate(times):
            with switched() if after else nullcontext():
                torch.cuda.synchronize()
                start = time.perf_counter()
                work()
                torch.cuda.synchronize()
                own.append(time.perf_counter() - start)
    return statistics.median(times[0][1:]), statistics.median(times[1][1:])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("width", 1024), ("layers", 4), ("batch", 8), ("tokens", 2048)):
        parser.add_argument(f"--{name}", type=int, default=default)
    sizes = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(3, "error: no usable GPU\n")
    model = small_model(sizes.width, sizes.layers, "cuda")
    tokens = torch.randint(256, (sizes.batch, sizes.tokens), device="cuda")
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def train() -> None:
        optimiser.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimiser.step()

    @torch.no_grad()
    def decode() -> None:
        cache = None
        for token in tokens[:, :DECODED_TOKENS].split(1, 1):
            cache = model(token, past_key_values=cache, use_cache=True).past_key_values

    model.train()
    step = seconds_of(train)
    model.eval().bfloat16()
    decoding = seconds_of(decode)
    print("measure,before,after")
    print("training_step_ms", *(f"{1e3 * seconds:.2f}" for seconds in step), sep=",")
    decoded = tokens[:, :DECODED_TOKENS].numel()
    print("decoded_tokens_per_s", *(f"{decoded / seconds:.0f}" for seconds in decoding), sep=",")
    return int(step[1] >= step[0] or decoding[1] >= decoding[0])


if __name__ == "__main__":
    sys.exit(main())
