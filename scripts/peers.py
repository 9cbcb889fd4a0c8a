"""Inputs, float64 results and implementations of each operator, for bench_peers.py.

An implementation takes one set of inputs and returns the call to time, which gives the outputs to check.
"""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

import float64_ops
import warpgauge

Axes = dict[str, int]
Function = Callable[..., Sequence[Tensor]]
Implementation = Callable[[list[Tensor]], Callable[[], Sequence[Tensor]]]


@dataclass
class Problem:
    make_inputs: Callable[[], list[Tensor]]
    exact: Implementation
    implementations: dict[str, Implementation]
    sample: Callable[[Tensor], Tensor] = lambda tensor: tensor[:4]  # The part that is held against float64.


def imported(module: str, name: str) -> Callable[..., Any]:
    """Imports on first use, so that a missing peer costs only its own row."""
    return lambda *arguments, **options: getattr(importlib.import_module(module), name)(*arguments, **options)


def forward(function: Function) -> Implementation:
    return lambda inputs: lambda: function(*inputs)


def backward(function: Function, leaves: int, checked: int) -> Implementation:
    """Times the backward pass alone. The inputs after the leaves are the incoming gradients."""

    def prepare(inputs: list[Tensor]) -> Callable[[], Sequence[Tensor]]:
        variables = [tensor.detach().requires_grad_() for tensor in inputs[:leaves]]
        outputs = function(*variables)
        return lambda: torch.autograd.grad(outputs, variables, inputs[leaves:], retain_graph=True)[:checked]

    return prepare


def with_pytorch(function: Function, wrap: Callable[[Function], Implementation]) -> dict[str, Implementation]:
    return {"pytorch": wrap(function), "torch.compile": wrap(torch.compile(function, dynamic=False))}


def normal(dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def softmax(axes: Axes, dtype: torch.dtype, is_backward: bool, _sse_module: ModuleType | None) -> Problem:
    def wrap(function: Function) -> Implementation:
        return backward(function, 1, 1) if is_backward else forward(function)

    def plain(x: Tensor) -> list[Tensor]:
        return [x.softmax(-1)]

    liger, quack = imported("liger_kernel.transformers.functional", "liger_softmax"), imported("quack", "softmax")
    implementations = {"tuned": wrap(lambda x: [warpgauge.softmax(x)]), **with_pytorch(plain, wrap)}
    implementations |= {"liger": wrap(lambda x: [liger(x)]), "quack": wrap(lambda x: [quack(x)])}
    return Problem(
        lambda: [normal(dtype, axes["rows"], axes["cols"]) for _ in range(1 + is_backward)],
        wrap(plain),
        implementations,
    )


def topk(axes: Axes, dtype: torch.dtype, is_backward: bool, _sse_module: ModuleType | None) -> Problem:
    def wrap(function: Function) -> Implementation:
        return backward(function, 1, 1) if is_backward else forward(function)

    def plain(x: Tensor) -> list[Tensor]:
        """Leaves out the bitmatrix, which favours this peer."""
        return [x.gather(1, x.topk(k, sorted=False).indices.sort().values).softmax(-1)]

    def upstream(x: Tensor) -> Sequence[Tensor]:
        """Its `topk` would also build the dispatch tables, which ours leaves until they are read."""
        return importlib.import_module("triton_kernels.topk").TopK.apply(x, k, True, 1, None, None, False)[:1]

    rows, k = axes["rows"], axes["k"]
    implementations = {"tuned": wrap(lambda x: [warpgauge.topk(x, k).vals]), **with_pytorch(plain, wrap)}
    implementations["triton_kernels"] = wrap(upstream)
    shapes = [(rows, axes["cols"]), (rows, k)][: 1 + is_backward]
    return Problem(
        lambda: [normal(dtype, *shape) for shape in shapes], wrap(lambda x: float64_ops.topk(x, k)[:1]), implementations
    )


def sse(axes: Axes, dtype: torch.dtype, is_backward: bool, sse_module: ModuleType | None) -> Problem:
    def wrap(function: Function) -> Implementation:
        return backward(function, 5, 5) if is_backward else forward(function)

    def plain(q: Tensor, k: Tensor, v: Tensor, g: Tensor, e: Tensor) -> list[Tensor]:
        p = e.softmax(-1)
        if p.dtype != dtype:  # The selection follows the rounded probabilities, in float64 too.
            p = p + (p.to(dtype) - p).detach()
        return [*float64_ops.sse_expand(q, k, v, g, p, *counts)[:4], p]

    def upstream(*inputs: Tensor) -> Sequence[Tensor]:
        if sse_module is None:
            raise ImportError("no --sse-module was given")
        return sse_module.softmax_and_mask(*inputs, *counts)[:5]

    def ours(q: Tensor, k: Tensor, v: Tensor, g: Tensor, e: Tensor) -> Sequence[Tensor]:
        return warpgauge.softmax_and_mask(q, k, v, g, e, *counts)[:5]

    counts = axes["writers"], axes["readers"]
    batch, tokens, heads, width, partitions = (
        axes[name] for name in ("batch", "tokens", "heads", "head_dim", "partitions")
    )
    shapes: list[tuple[int, ...]] = []
    for count in (heads, partitions * heads)[: 1 + is_backward]:
        shapes += [*[(batch, tokens, count, width)] * 4, (batch, tokens, partitions)]
    implementations = {"tuned": wrap(ours), **with_pytorch(plain, wrap), "sse_triton": wrap(upstream)}
    return Problem(
        lambda: [normal(dtype, *shape) for shape in shapes],
        wrap(plain),
        implementations,
        lambda tensor: tensor[:4, :16],
    )


def rwkv7(axes: Axes, dtype: torch.dtype, is_backward: bool, _sse_module: ModuleType | None) -> Problem:
    batch, tokens, heads, width = (axes[name] for name in ("batch", "tokens", "heads", "head_dim"))

    def make_inputs() -> list[Tensor]:
        r, w, k, v, kk, a, *incoming = (normal(dtype, batch, tokens, heads, width) for _ in range(6 + is_backward))
        state = normal(torch.float32, batch, heads, width, width).transpose(1, 2)  # Heads on axis 2, for `sample`.
        return [
            r,
            -0.6065 * w.sigmoid(),
            k / 2,
            v,
            torch.nn.functional.normalize(kk, dim=-1),
            a.sigmoid(),
            state,
            *incoming,
        ]

    def wrap(function: Callable[..., Any], gated: bool, **options: Any) -> Implementation:
        def run(*inputs: Tensor) -> Sequence[Tensor]:
            return function(
                *inputs[:6],
                scale=1.0,
                initial_state=inputs[6].transpose(1, 2),
                output_final_state=not is_backward,
                **options,
            )[:1]

        def prepare(inputs: list[Tensor]) -> Callable[[], Sequence[Tensor]]:
            if not gated:  # Not timed, which favours the peers that need a and b.
                inputs = [*inputs[:4], -inputs[4], inputs[4] * inputs[5], *inputs[6:]]
            return (backward(run, 7, 4) if is_backward else forward(run))(inputs)

        return prepare

    def plain(*inputs: Tensor, scale: float, initial_state: Tensor, output_final_state: bool) -> Sequence[Tensor]:
        return float64_ops.rwkv7([tensor.to(initial_state.dtype) for tensor in inputs], initial_state, scale)

    chunk = imported("fla.ops.rwkv7", "chunk_rwkv7")
    implementations = {"tuned": wrap(warpgauge.fused_mul_recurrent_rwkv7, True)}
    if tokens == 1:
        implementations |= {
            "pytorch": wrap(plain, False),
            "torch.compile": wrap(torch.compile(plain, dynamic=False), False),
        }
    else:
        # A promised bound on the decay lets this peer use longer chunks and more tensor-core code.
        implementations |= {"fla_chunk": wrap(chunk, False), "fla_chunk_bounded": wrap(chunk, False, lower_bound=-0.61)}
    if not is_backward:
        implementations["fla_recurrent"] = wrap(imported("fla.ops.rwkv7", "fused_mul_recurrent_rwkv7"), True)
    return Problem(make_inputs, wrap(plain, False), implementations, lambda tensor: tensor[:1, :, :1])


FAMILIES = {"softmax": softmax, "topk": topk, "sse": sse, "rwkv7": rwkv7}
