#!/usr/bin/env python3
"""Times RWKV-7's forward plus backward pass from PyTorch, with its peak memory, beside flash-linear-attention's."""

import argparse
import csv
import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from fla.ops.rwkv7 import chunk_rwkv7

import warpgauge

IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {
    "tuned": warpgauge.chunk_rwkv7,
    "tuned_rebuilding": partial(warpgauge.chunk_rwkv7, save_checkpoints=False),
    "fla_chunk_bounded": partial(chunk_rwkv7, safe_gate=True, lower_bound=-0.61),
}


def make_inputs(shape: list[int]) -> list[torch.Tensor]:
    r, w, k, v, kk, a = (torch.randn(shape, device="cuda", dtype=torch.bfloat16) for _ in range(6))
    kk = torch.nn.functional.normalize(kk, dim=-1)
    return [tensor.requires_grad_() for tensor in (r, -0.6065 * w.sigmoid(), k / 2, v, -kk, kk * a.sigmoid())]


def measure(function: Callable[..., Any], inputs: list[torch.Tensor]) -> tuple[float, int]:
    """The median microseconds of a step, and the bytes that it needs beyond its inputs."""
    d_o = torch.randn_like(inputs[3])

    def step() -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        torch.autograd.grad(function(*inputs)[0], inputs, d_o)
        stop.record()
        stop.synchronize()
        return 1e3 * start.elapsed_time(stop)

    step()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    return statistics.median(step() for _ in range(11)), torch.cuda.max_memory_allocated() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="+", metavar="BxTxHxK", help="such as 8x4096x64x64")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["op", "case", "dtype", "impl", "status", "time_us", "peak_bytes", "device"])
    for text in parser.parse_args().shapes:
        shape = [int(size) for size in text.split("x")]
        case = "batch={} tokens={} heads={} head_dim={}".format(*shape)
        inputs = make_inputs(shape)
        for name, function in IMPLEMENTATIONS.items():
            time, peak = measure(function, inputs)
            writer.writerow(
                ["rwkv7_step", case, "bf16", name, "pass", f"{time:.1f}", peak, torch.cuda.get_device_name()]
            )
            sys.stdout.flush()


if __name__ == "__main__":
    main()
