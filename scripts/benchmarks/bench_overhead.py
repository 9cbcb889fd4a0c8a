#!/usr/bin/env python3
"""Times what one eager call costs the host, beside PyTorch's own functions. Exits with 1 if one is over its limit."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable

import torch

import warpgauge

CALLS = 200  # Few enough never to fill the GPU's queue.
LIMIT_US = 35
Call = Callable[[], object]


def calls_on(device: str) -> dict[str, tuple[Call, Call | None]]:
    """Ours, and PyTorch's if it has one."""
    x = torch.randn(16, 256, dtype=torch.bfloat16, device=device)
    heads = [-torch.rand(1, 1, 4, 64, dtype=torch.bfloat16, device=device) for _ in range(6)]
    r, w, k, v, kk, a = heads
    e, state = torch.randn(1, 1, 4, dtype=torch.bfloat16, device=device), torch.zeros(1, 4, 64, 64, device=device)
    return {
        "softmax": (lambda: warpgauge.softmax(x), lambda: torch.softmax(x, -1)),
        "topk": (lambda: warpgauge.topk(x, 8), lambda: torch.topk(x, 8)),
        "route": (lambda: warpgauge.route(x, 8), None),
        "softmax_and_mask": (lambda: warpgauge.softmax_and_mask(r, k, v, w, e, 1, 1), None),
        "rwkv7": (lambda: warpgauge.fused_mul_recurrent_rwkv7(r, w, k, v, kk, a, 1.0, state, True), None),
    }


def microseconds(call: Call) -> float:
    times = []
    for _ in range(21):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        times.append(1e6 * (time.perf_counter() - start) / CALLS)
    return statistics.median(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(3, "error: no usable GPU\n")
    print("function,ours_us,pytorch_us,limit_us")
    over = False
    for name, (ours, theirs) in calls_on("cuda").items():
        own, peer = microseconds(ours), microseconds(theirs) if theirs else None
        limit = 2 * peer if peer else LIMIT_US
        over |= own > limit
        print(name, *("" if figure is None else f"{figure:.1f}" for figure in (own, peer, limit)), sep=",")
    return int(over)


if __name__ == "__main__":
    sys.exit(main())
