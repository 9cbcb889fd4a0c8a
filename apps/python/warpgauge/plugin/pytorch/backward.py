"""The operator NAME_bwd: the gradients of NAME's reference, by autograd."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..errors import Misuse, is_out_of_memory
from ..examples import ExampleOperator, Instance, Values
from ..host.calling import keywords_for, leaves_of, with_leaves
from .tensors import NARROW, Tensors, result_names, tensors_in


def gradient_name(name: str, values: Values) -> str:
    return f"grad_{name}" if f"d{name}" in values else f"d{name}"


class Differentiation:
    def __init__(self, forward: Instance, axes: Values) -> None:
        self.forward, self.axes = forward, axes
        self.outputs: Tensors = {}  # On the meta device, by the name of the gradient that comes in for each.
        self.places: list[int] = []  # Of those among the tensors that the reference returns.
        self.inputs: dict[str, str] = {}  # The name of each one's gradient.

    def call_forward(self, **values: Any) -> Any:
        own = {name: value for name, value in values.items() if name not in self.outputs}
        return self.forward.function(**keywords_for(self.forward.function, own, self.axes))

    def _survey(self, values: Values) -> None:
        """The example may mark the inputs that get gradients. Otherwise they are all that the outputs depend on."""
        tensors = {name: x for name, x in tensors_in(values).items() if x.dtype in (*NARROW, torch.float64)}
        marked = {name: x for name, x in tensors.items() if x.requires_grad}
        leaves = {name: x.detach().requires_grad_() for name, x in (marked or tensors).items()}
        with torch.enable_grad():
            returned = self.call_forward(**with_leaves(values, leaves))
        names, results = result_names(returned, values), dict(leaves_of(returned))
        paths = [path for path in names if results[path].requires_grad]
        if not paths:
            raise Misuse("backward=True needs a reference that returns something differentiable")
        outputs = [results[path] for path in paths]
        found = torch.autograd.grad(outputs, [*leaves.values()], [*map(torch.ones_like, outputs)], allow_unused=True)
        used = [name for name, gradient in zip(leaves, found, strict=True) if gradient is not None]
        self.inputs = {name: gradient_name(name, values) for name in used}
        self.places = [list(names).index(path) for path in paths]
        self.outputs = {gradient_name(names[path], values): results[path].detach().to("meta") for path in paths}

    def example(self, seed: int) -> Values:
        values = self.forward.example(seed)
        if not self.outputs:
            try:
                with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
                    self._survey(values)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                self._survey(with_leaves(values, {name: x.to("meta") for name, x in tensors_in(values).items()}))
        return values | {name: torch.randn(x.shape, dtype=x.dtype) for name, x in self.outputs.items()}

    def chosen(self, returned: Any) -> list[Tensor]:
        results = [leaf for _, leaf in leaves_of(returned) if leaf is not None]
        if len(results) <= max(self.places):
            raise Misuse(f"it must return {max(self.places) + 1} tensor(s) or more, but returned {len(results)}")
        return [results[place] for place in self.places]

    def gradients(self, **values: Any) -> Tensors:
        tensors = tensors_in(values)
        leaves = {name: tensors[name].detach().requires_grad_() for name in self.inputs}
        with torch.enable_grad():
            outputs = self.chosen(self.call_forward(**with_leaves(values, leaves)))
        found = torch.autograd.grad(outputs, [*leaves.values()], [values[name] for name in self.outputs])
        return dict(zip(self.inputs.values(), found, strict=True))


def backward_of(op: ExampleOperator) -> ExampleOperator:
    def at(axes: Values, dtype: torch.dtype) -> Instance:
        way_back = Differentiation(op.at(axes, dtype), axes)
        return Instance(
            example=way_back.example, function=way_back.gradients, forward=way_back.call_forward, context=way_back
        )

    # Counts and tolerances are those of the forward pass.
    return replace(
        op,
        name=f"{op.name}_bwd",
        summary=f"the gradients of {op.name}",
        at=at,
        reference=None,
        flops=None,
        bytes=None,
        tolerance={},
        has_backward=False,
    )
