#!/usr/bin/env python3
"""Times a recurrence's forward plus backward pass and its peak memory, beside flash-linear-attention's."""

import argparse
import csv
import statistics
import sys
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import torch
from fla.ops.gla import chunk_gla
from fla.ops.kda import chunk_kda
from fla.ops.rwkv7 import chunk_rwkv7
from torch import Tensor
from torch.nn.functional import logsigmoid, normalize

import warpgauge

Function = Callable[..., Any]


def our_kda(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, scale: float) -> Any:
    written = beta[..., None] * k
    return warpgauge.chunk_rwkv7(q, g, written, v, (-k * g.exp()).to(k.dtype), written, scale)


def our_gla(q: Tensor, k: Tensor, v: Tensor, g: Tensor, scale: float) -> Any:
    zeros = torch.zeros_like(k)
    return warpgauge.chunk_rwkv7(q, g, k, v, zeros, zeros, scale)


MODELS: dict[str, dict[str, Function]] = {
    "rwkv7": {
        "tuned": warpgauge.chunk_rwkv7,
        "tuned_rebuilding": partial(warpgauge.chunk_rwkv7, save_checkpoints=False),
        "fla_chunk_bounded": partial(chunk_rwkv7, safe_gate=True, lower_bound=-0.61),
    },
    "kda": {"tuned": our_kda, "fla_chunk": chunk_kda},
    "gla": {"tuned": our_gla, "fla_chunk": chunk_gla},
}


def make_inputs(model: str, shape: list[int], padded_share: float) -> list[Tensor]:
    r, w, k, v, kk, a = torch.randn(6, *shape, device="cuda", dtype=torch.bfloat16).unbind()
    kk, strong = normalize(kk, dim=-1), 2 * logsigmoid(w.float())
    inputs = {
        "rwkv7": (r, -0.6065 * w.sigmoid(), k / 2, v, -kk, kk * a.sigmoid()),
        "kda": (r, kk, v, strong, a[..., 0].sigmoid()),
        "gla": (r, k, v, strong),
    }[model]
    tokens = torch.arange(shape[1], device="cuda").clamp(max=round(shape[1] * (1 - padded_share)))
    return [tensor[:, tokens].requires_grad_() for tensor in inputs]


def measure(function: Function, inputs: list[Tensor], d_o: Tensor) -> tuple[float, int]:
    """The median microseconds of a step, and the bytes that it needs beyond its inputs."""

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
    parser.add_argument("--model", choices=MODELS, default="rwkv7")
    parser.add_argument(
        "--padded", type=float, nargs="+", default=[0], help="shares of each sequence that are one token"
    )
    arguments = parser.parse_args()
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["op", "case", "impl", "time_us", "peak_bytes", "distance_from_tuned", "device"])
    for text, share in product(arguments.shapes, arguments.padded):
        shape = [int(size) for size in text.split("x")]
        case = "batch={} tokens={} heads={} head_dim={} padded={:g}".format(*shape, share)
        inputs, ours = make_inputs(arguments.model, shape, share), None
        for name, unscaled in MODELS[arguments.model].items():
            function = partial(unscaled, scale=shape[3] ** -0.5)
            o = function(*inputs)[0].detach().float()
            ours = o if ours is None else ours
            time, peak = measure(function, inputs, torch.randn_like(o, dtype=torch.bfloat16))
            distance = f"{(o - ours).norm() / ours.norm():.2g}"
            writer.writerow(
                [f"{arguments.model}_step", case, name, f"{time:.1f}", peak, distance, torch.cuda.get_device_name()]
            )
            sys.stdout.flush()


if __name__ == "__main__":
    main()
