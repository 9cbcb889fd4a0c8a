"""Every private name of PyTorch that the package uses. None of them has a public twin that is as quick."""

from collections.abc import Callable
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

Function = Callable[..., Any]


def is_transformed() -> bool:
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_intercepted() -> bool:
    return is_transformed() or torch._C._len_torch_dispatch_stack() > 0 or torch._C._is_tracing()


def current_device() -> int:
    return torch._C._cuda_getDevice()


def current_stream(device: int) -> int:
    return torch._C._cuda_getCurrentRawStream(device)


def quick_allocator(device_type: str) -> Any:
    """What compiled code allocates with, or None."""
    return getattr(torch._C._dynamo.guards, f"_empty_strided_{device_type}", None)


def autograd_kernel(op: Function, save: Function, backward: Function, jvp: Function) -> Function:
    """Differentiates one level and passes the call down, as PyTorch's own ops do.

    `torch.library.register_autograd` would fail under `torch.func.grad`, and give tangents of zero.
    """

    def forward(*arguments: Any) -> Any:
        *inputs, wants_gradients = arguments
        # Autograd has switched both modes off, but the levels below still need them.
        with (
            torch.set_grad_enabled(wants_gradients),
            forward_ad._set_fwd_grad_enabled(True),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            return op(*inputs)

    def tangents(ctx: Any, *incoming: Any) -> Any:
        with forward_ad._set_fwd_grad_enabled(True):
            return jvp(ctx, *incoming[:-1])

    methods = {
        "forward": forward,
        "setup_context": lambda ctx, inputs, output: save(ctx, inputs[:-1], output),
        "backward": backward,
        "jvp": tangents,
    }
    one_level: Any = type(
        "Warpgauge", (_SingleLevelFunction,), {name: staticmethod(method) for name, method in methods.items()}
    )

    def kernel(*arguments: Any) -> Any:
        with enable_single_level_autograd_function():
            return one_level.apply(*arguments, torch.is_grad_enabled())

    return kernel
