#!/usr/bin/env python3
"""Times examples/rwkv7_block.py in bf16: one compiled block's training step, and a whole model's decoding."""

import argparse
import re
import statistics
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples"))
from rwkv7_block import Block

STEPS = 10
# By the names of the kernels. The first that matches counts.
SHARES = {"recurrence": "warpgauge::", "products": "nvjet|gemm|cutlass|cublas|splitK", "rest": ""}


def milliseconds(work: Callable[[], object], calls: int = 1) -> float:
    """Of one call, with the host's time wherever the GPU waits for it."""
    times = []
    for _ in range(STEPS + 1):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(calls):
            work()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop) / calls)
    return statistics.median(times[1:])


def training(width: int, batch: int, tokens: int) -> dict[str, float]:
    block = Block(width).cuda().bfloat16()
    compiled = torch.compile(block, fullgraph=True)
    x, first_v, dy = (torch.randn(batch, tokens, width, device="cuda", dtype=torch.bfloat16) for _ in range(3))
    leaves = [x.requires_grad_(), first_v.requires_grad_(), *block.parameters()]

    def step() -> None:
        torch.autograd.grad(compiled(x, first_v)[0], leaves, dy)

    whole = milliseconds(step)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(STEPS):
            step()
        torch.cuda.synchronize()
    microseconds: Counter[str] = Counter()
    for event in profile.key_averages():
        share = next(name for name, pattern in SHARES.items() if re.search(pattern, event.key))
        microseconds[share] += event.self_device_time_total
    return {"training_ms": whole} | {f"training_{name}_ms": microseconds[name] / STEPS / 1e3 for name in SHARES}


@torch.no_grad()
def decoding(width: int, layers: int, vocabulary: int) -> dict[str, float]:
    """Greedy, at batch 1 and with random weights. Each step feeds the next."""
    with torch.device("cuda"):
        embedding = nn.Sequential(nn.Embedding(vocabulary, width), nn.LayerNorm(width)).bfloat16()
        blocks = [Block(width, first=layer == 0).bfloat16() for layer in range(layers)]
        head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary, bias=False)).bfloat16()
        token = torch.zeros(1, 1, dtype=torch.int64)
    states = [block.new_state(1) for block in blocks]

    def step() -> None:
        x, first_v = embedding(token), None
        for block, state in zip(blocks, states, strict=True):
            x, first_v = block(x, first_v, state)
        token.copy_(head(x).argmax(-1))

    eager = milliseconds(step, 4)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return {
        "million_parameters": sum(one.numel() for one in nn.ModuleList([embedding, *blocks, head]).parameters()) / 1e6,
        "eager_tokens_per_s": 1e3 / eager,
        "graph_tokens_per_s": 1e3 / milliseconds(graph.replay, 16),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("width", 2048), ("batch", 8), ("tokens", 4096), ("layers", 24), ("vocabulary", 65536)):
        parser.add_argument(f"--{name}", type=int, default=default)
    sizes = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(3, "error: no usable GPU\n")
    torch.manual_seed(0)
    figures = training(sizes.width, sizes.batch, sizes.tokens) | decoding(sizes.width, sizes.layers, sizes.vocabulary)
    print("measure,value,device")
    for name, value in figures.items():
        print(f"{name},{value:.1f},{torch.cuda.get_device_name()}")


if __name__ == "__main__":
    main()
