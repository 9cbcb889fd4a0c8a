"""Joins a kernel to PyTorch's eager mode, compiler and function transforms.

A custom op costs the host several times what a launch does, and function transforms cannot see through it. So plain
eager calls go straight to the kernel, transforms go through an autograd.Function, and only tracers get the op.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._library import DEVICE_TYPE

Function = Callable[..., Any]
PLAIN = {Tensor, torch.nn.Parameter, int, float, bool, type(None)}


def is_transformed() -> bool:
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_plain_call(arguments: Sequence[Any]) -> bool:
    """Whether nothing is tracing, and all tensors have memory of their own."""
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0 or torch._C._is_tracing():
        return False
    return PLAIN.issuperset(map(type, arguments))


def needs_gradient(arguments: Sequence[Any]) -> bool:
    if torch.is_grad_enabled():
        for argument in arguments:
            if getattr(argument, "requires_grad", False):
                return True
    return False


def _slice_by_slice(function: Function) -> Function:
    def batched(info: Any, axes: Sequence[int | None], *arguments: Any) -> tuple[Any, Any]:
        results = [
            function(
                *(one if axis is None else one.select(axis, at) for one, axis in zip(arguments, axes, strict=True))
            )
            for at in range(info.batch_size)
        ]
        if isinstance(results[0], Tensor):
            return torch.stack(results), 0
        return tuple(map(torch.stack, zip(*results, strict=True))), (0,) * len(results[0])

    return batched


def _refusal(message: str) -> Function:
    def refuse(*_: Any) -> None:
        raise NotImplementedError(message)

    return refuse


def _without_tangents(name: str, function: Function) -> Function:
    """PyTorch would give a custom op's outputs tangents of zero."""

    @wraps(function)
    def checked(*arguments: Any) -> Any:
        if forward_ad._current_level >= 0 and torch._C._is_fwd_grad_enabled():
            raise NotImplementedError(f"the op warpgauge::{name} has no forward-mode derivative")
        return function(*arguments)

    return checked


def define(
    name: str,
    schema: str,
    run: Function,
    outputs: Function,
    *,
    save: Function = lambda ctx, inputs, output: None,
    gradients: Function | None = None,
    tangents: Function | None = None,
    batched: Function | None = None,
) -> Function:
    """Registers the op warpgauge::NAME, and returns a function that takes all of its arguments by position.

    `outputs` allocates what `run` returns. `gradients` may leave out the Nones at its end. Without `batched`, vmap
    makes a call for each slice.
    """
    differentiate = gradients or _refusal(f"warpgauge::{name} has no gradient; only softmax has a double backward")

    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        found = differentiate(ctx, *incoming)
        return *found, *(None,) * (len(ctx.needs_input_grad) - len(found))

    def dispatch(*arguments: Any) -> Any:
        if is_transformed():
            return transformed(*arguments)
        if not is_plain_call(arguments):
            return op(*arguments)
        return Eager.apply(*arguments) if needs_gradient(arguments) else run(*arguments)

    @torch.compiler.disable
    def transformed(*arguments: Any) -> Any:
        return Transformed.apply(*arguments)

    class Eager(torch.autograd.Function):
        """Has no setup_context, with which `apply` would inspect the signature on every call."""

        @staticmethod
        def forward(ctx: Any, *arguments: Any) -> Any:
            output = run(*arguments)
            save(ctx, arguments, output)
            return output

    class Transformed(torch.autograd.Function):
        forward = staticmethod(lambda *arguments: op(*arguments))
        setup_context = staticmethod(save)
        jvp = staticmethod(tangents or _refusal(f"warpgauge::{name} has no forward-mode derivative; only softmax has"))
        vmap = staticmethod(batched or _slice_by_slice(dispatch))

    for function in (Eager, Transformed):
        function.backward = staticmethod(backward)
    op = torch.library.custom_op(
        f"warpgauge::{name}", _without_tangents(name, run), mutates_args=(), device_types=DEVICE_TYPE, schema=schema
    )
    op.register_fake(_without_tangents(name, outputs))
    op.register_autograd(backward, setup_context=save)
    op.register_vmap(batched or _slice_by_slice(op))
    return dispatch
