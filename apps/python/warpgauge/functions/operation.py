"""Joins a kernel to PyTorch's eager mode, autograd, compiler and function transforms.

Each kernel is an op of the dispatcher, which serves every use. That costs the host several times what a launch does, so
a plain eager call on real memory goes straight to the kernel.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import has_torch_function

from . import internals
from .library import DEVICE_TYPE

Function = Callable[..., Any]
PLAIN_TENSORS = {Tensor, torch.nn.Parameter}
PLAIN_VALUES = {int, float, bool, type(None)}
_library = torch.library.Library("warpgauge", "FRAGMENT")


def plain_call_needs_gradient(arguments: Sequence[Any]) -> bool | None:
    """None unless the call is plain: nothing is watching, and each tensor's memory holds its values."""
    if torch.compiler.is_compiling() or internals.is_intercepted() or has_torch_function(arguments):
        return None
    wanted = False
    try:
        for argument in arguments:
            kind = type(argument)
            if kind in PLAIN_TENSORS:
                if argument.is_neg() or not argument.data_ptr():
                    return None
                wanted = wanted or argument.requires_grad
            elif kind not in PLAIN_VALUES:
                return None
    except RuntimeError:  # A transform's wrapper has no memory.
        return None
    return wanted and torch.is_grad_enabled()


def is_plain_call(arguments: Sequence[Any]) -> bool:
    return plain_call_needs_gradient(arguments) is not None


def needs_gradient(arguments: Sequence[Any]) -> bool:
    if torch.is_grad_enabled():
        for argument in arguments:
            if getattr(argument, "requires_grad", False):
                return True
    return False


def _slice_by_slice(function: Function) -> Function:
    def batched(info: Any, axes: Sequence[int | None], *arguments: Any) -> tuple[Any, Any]:
        def part(argument: Any, axis: int | None, at: int) -> Any:
            if axis is None:
                return argument
            # An empty batch needs one call for its shapes. A sum over nothing gives zeros that autograd follows.
            return argument.select(axis, at) if info.batch_size else argument.sum(axis, dtype=argument.dtype)

        def stacked(parts: Sequence[Tensor]) -> Tensor:
            return torch.stack(parts)[: info.batch_size]

        results = [
            function(*(part(*pair, at) for pair in zip(arguments, axes, strict=True)))
            for at in range(max(info.batch_size, 1))
        ]
        if isinstance(results[0], Tensor):
            return stacked(results), 0
        return tuple(map(stacked, zip(*results, strict=True))), (0,) * len(results[0])

    return batched


def _refusal(message: str) -> Function:
    def refuse(*_: Any) -> None:
        raise NotImplementedError(message)

    return refuse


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

    def forward(ctx: Any, *arguments: Any) -> Any:
        output = run(*arguments)
        save(ctx, arguments, output)
        return output

    # It has no setup_context, with which `apply` would inspect the signature on every call.
    eager: Any = type(
        name, (torch.autograd.Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    )

    def dispatch(*arguments: Any) -> Any:
        if (differentiates := plain_call_needs_gradient(arguments)) is None:
            return op(*arguments)
        return eager.apply(*arguments) if differentiates else run(*arguments)

    _library.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
    op = getattr(torch.ops.warpgauge, name).default
    jvp = tangents or _refusal(f"warpgauge::{name} has no forward-mode derivative; only softmax has")
    _library.impl(name, torch.compiler.disable(run), DEVICE_TYPE.upper())
    _library.impl(name, torch.compiler.disable(internals.autograd_kernel(op, save, backward, jvp)), "Autograd")
    torch.library.register_fake(op, outputs, lib=_library)
    torch.library.register_vmap(op, batched or _slice_by_slice(op), lib=_library)
    return dispatch
