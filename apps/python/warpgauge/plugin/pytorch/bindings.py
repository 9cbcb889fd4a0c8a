"""Calls a kernel on PyTorch tensors."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..checks import arguments_of
from ..declared import Function
from ..errors import Misuse, Skip
from ..examples import Instance
from ..host.bindings import Binding
from ..host.memory import Buffer, as_tensor
from .backward import Differentiation
from .tensors import as_bits, assign


class TorchBinding(Binding):
    def view(self, buffer: Buffer) -> Tensor:
        return as_tensor(buffer)

    def adopt(self, name: str, returned: Any) -> tuple[Tensor, bool]:
        device = self.outputs[name].device
        if not isinstance(returned, Tensor) or returned.device != device:
            raise Misuse(f"it must return {name} as a tensor on {device}")
        is_plain = type(returned) in (Tensor, torch.nn.Parameter) and returned.layout == torch.strided
        if not is_plain or returned.is_neg() or returned.is_conj():
            kind = type(returned).__name__ if type(returned) is not Tensor else "lazy or sparse tensor"
            raise Misuse(f"it returned {name} as a {kind}, and only a plain tensor counts")
        return Tensor.detach(returned), Tensor.is_floating_point(returned)

    def address_of(self, result: Tensor) -> int:
        return result.data_ptr()

    def assign(self, output: Tensor, result: Tensor) -> None:
        assign(output, result)

    def clear(self, output: Tensor) -> None:
        as_bits(output).zero_()

    def poison(self, result: Tensor, poisoned: Tensor) -> None:
        if not result.is_inference():
            assign(result, poisoned)


class BackwardBinding(TorchBinding):
    """The forward pass is part of the staging."""

    def __init__(self, instance: Instance, *arguments: Any) -> None:
        self.way_back: Differentiation = instance.context
        super().__init__(*arguments)
        self.to_return = list(self.way_back.inputs.values())
        self.results: list[Tensor] = []

    def _bound(self, function: Function, case: dict[str, Any]) -> Callable[[], Any]:
        assert self.signature
        values = {name: value for name, value in self.signature.values.items() if name not in self.way_back.outputs}
        self.signature = replace(self.signature, values=values)
        known = [*values, *self.signature.axes, *self.config]
        if any(is_required and name not in known for name, is_required in arguments_of(function).items()):
            raise Skip("it writes its outputs, so it is not differentiable")
        for name in self.way_back.inputs:
            self.inputs[name] = self.inputs[name].detach().requires_grad_()
        return super()._bound(function, case)

    def stage(self) -> None:
        with torch.enable_grad():
            super().stage()
            returned = self.call()
        self.results = [] if returned is None else self.way_back.chosen(returned)
        if not any(result.requires_grad for result in self.results):
            raise Skip("it is not differentiable")

    def run(self) -> None:
        leaves = [self.inputs[name] for name in self.way_back.inputs]
        incoming = [self.inputs[name].view(x.shape) for name, x in self.way_back.outputs.items()]
        self.keep(torch.autograd.grad(self.results, leaves, incoming, allow_unused=True))
