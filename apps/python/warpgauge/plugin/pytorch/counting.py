"""The FLOPs of a reference, by PyTorch's own formulas."""

from typing import Any

from torch.utils.flop_counter import flop_registry

from ..errors import blaming
from ..host.calling import with_leaves
from .precision import EagerMode, uses_tf32
from .solver import Inputs, Solver


class Counting(EagerMode):
    """FlopCounterMode does the same, but imports the compiler and hooks into every module."""

    flops = 0
    uses_tf32 = False

    def __torch_dispatch__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        result = function(*arguments, **keywords or {})
        if formula := flop_registry.get(function.overloadpacket):
            self.flops += formula(*arguments, **keywords or {}, out_val=result)
        self.uses_tf32 |= uses_tf32(function)
        return result


def count_flops(solver: Solver, inputs: Inputs) -> tuple[float, bool]:
    """And whether PyTorch may take some of them in TF32."""
    reference, whole, forward = solver.reference, Counting(), Counting()

    def restarted() -> Any:
        tensors = inputs()
        whole.flops, whole.uses_tf32 = 0, False  # The example's own products are no part of it.
        return tensors

    with blaming("reference"):
        with whole:
            solver.as_written(restarted)
        if reference.instance.forward:
            values = with_leaves(reference.values, inputs())
            with forward:
                reference.instance.forward(**values)
    return float(whole.flops - forward.flops), whole.uses_tf32
