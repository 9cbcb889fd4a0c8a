"""The yardstick and the truth of one case, within the memory that there is."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from ..errors import Misuse, is_out_of_memory
from ..host.arrays import block_size, rounded
from ..host.facts import element
from .reference import Cut, Finish, Reference
from .tensors import Tensors, assign, give_back_memory, memory_of

# The truth is tried in these, in turn. None is the reference as written.
PRECISIONS = {torch.float64: "in float64", torch.float32: "in float32", None: "as written"}
FIRST_PIECES = 8
# A case whose tensors take this share of the memory in float64 is cut without waiting for it to run out.
CROWDED_SHARE = 1 / 4

Inputs = Callable[[], Tensors]  # A call uses them up, so each attempt asks anew.


class Solver:
    def __init__(self, reference: Reference, device: torch.device, find_cut: Callable[[], Cut | None]) -> None:
        self.reference, self.device, self._find_cut = reference, device, find_cut
        self.precisions = list(PRECISIONS)
        self.pieces: dict[torch.dtype | None, int] = {}
        self.like: Tensors = {}  # Empty tensors with the outputs' shapes and types.
        self.elements = 0

    @cached_property
    def cut(self) -> Cut | None:
        return self._find_cut()

    @property
    def checked(self) -> str:
        return f"all by the reference {PRECISIONS[self.precisions[0]]}"

    def as_written(self, inputs: Inputs) -> Tensors:
        return self._solve(inputs, None, lambda _, x: x)

    def truth(self, inputs: Inputs) -> Tensors:
        """Rounded to the outputs' types."""
        if 8 * self.elements > CROWDED_SHARE * memory_of(self.device) and self.cut:
            self.pieces.setdefault(torch.float64, FIRST_PIECES)
        while True:
            try:
                outputs = self._solve(inputs, self.precisions[0], self._rounded)
                if {name: x.shape for name, x in outputs.items()} != {name: x.shape for name, x in self.like.items()}:
                    raise Misuse("the shapes of its outputs change from draw to draw")
                return outputs
            except Exception:
                if len(self.precisions) == 1:
                    raise
            del self.precisions[0]
            give_back_memory(self.device)

    def _rounded(self, name: str, x: Tensor) -> Tensor:
        dtype = self.like[name].dtype
        if x.dtype == dtype or x.is_complex() or x.numel() <= block_size(x):
            return x.to(dtype) if x.is_complex() else rounded(x, element(dtype))
        result, flat = x.new_empty(x.shape, dtype=dtype), x.reshape(-1)
        for target, source in zip(result.view(-1).split(block_size(x)), flat.split(block_size(x)), strict=True):
            assign(target, rounded(source, element(dtype)))
        return result

    def _solve(self, inputs: Inputs, wide: torch.dtype | None, finish: Finish) -> Tensors:
        while True:
            pieces = self.pieces.get(wide, 1)
            try:
                if pieces == 1 or not self.cut:
                    return {name: finish(name, x) for name, x in self.reference.call(inputs(), wide).items()}
                return self.reference.in_pieces(inputs(), self.cut, -(-self.cut.size // pieces), wide, finish)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                lack = type(error)(str(error))  # Without the frames, which hold the tensors.
            give_back_memory(self.device)
            if not self.cut or pieces >= self.cut.size:
                raise lack
            self.pieces[wide] = FIRST_PIECES if pieces == 1 else 4 * pieces
