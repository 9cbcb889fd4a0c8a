"""Calls a reference on tensors by name, as written or widened, and whole or in pieces."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..checks import arguments_of
from ..errors import Misuse
from ..examples import Instance, Values
from ..host.calling import keywords_for, leaves_of, with_leaves
from ..host.facts import program
from .precision import Widening, widening
from .tensors import Tensors, assign, result_names

Finish = Callable[[str, Tensor], Tensor]


@dataclass(frozen=True)
class Cut:
    """An axis along which a case is so many separate problems."""

    size: int
    inputs: Mapping[str, int]  # Where the tensors that have it do.
    outputs: Mapping[str, int]


class Reference:
    def __init__(self, instance: Instance, values: Values, axes: Values) -> None:
        """`values` has None for each tensor."""
        self.instance, self.values, self.axes = instance, values, axes
        self.in_place: list[str] = []  # Inputs that are outputs too.
        self.form: Any = None  # What it returns, with names for the tensors.
        self.uses_tf32 = False
        for name, is_required in arguments_of(instance.function).items():
            if is_required and name not in values and name not in axes:
                raise Misuse(f"it takes {name}, but its example returns {', '.join(values) or 'nothing'}")

    def call(self, inputs: Tensors, wide: torch.dtype | None = None) -> Tensors:
        """What it returns and what it changes in place. The inputs are used up."""
        function, mode = self.instance.function, Widening(wide) if wide else None
        if mode:
            inputs = {name: mode.widened(x) for name, x in inputs.items()}
            function = self.instance.widened(wide) if self.instance.widened else function
        keywords = keywords_for(function, with_leaves(self.values, inputs), self.axes)
        with widening(mode) if mode else nullcontext():
            returned = function(**keywords)
        program.sign_of_life()
        self.uses_tf32 |= bool(mode and mode.uses_tf32 and any(x.is_cuda for x in inputs.values()))
        names, leaves = result_names(returned, self.values), dict(leaves_of(returned))
        self.form = with_leaves(returned, names)
        changed = {name: inputs[name] for name in self.in_place}
        fresh = {name: leaves[path] for path, name in names.items()}
        return {name: x.detach() for name, x in fresh.items() if all(x is not y for y in changed.values())} | changed

    def in_pieces(self, inputs: Tensors, cut: Cut, step: int, wide: torch.dtype | None, finish: Finish) -> Tensors:
        outputs: Tensors = {}
        for start in range(0, cut.size, step):
            length = min(step, cut.size - start)
            piece = {name: inputs[name].narrow(axis, start, length) for name, axis in cut.inputs.items()}
            for name, result in self.call(inputs | piece, wide).items():
                result, axis = finish(name, result), cut.outputs[name]
                if name not in outputs:
                    outputs[name] = result.new_empty([*result.shape[:axis], cut.size, *result.shape[axis + 1 :]])
                assign(outputs[name].narrow(axis, start, length), result)
        return outputs
