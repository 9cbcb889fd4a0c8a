"""A case of an operator in NumPy. The program draws most of its inputs."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from ..errors import blaming
from ..space import SCALES, SHIFTS
from ..symbolic import SymbolicOperator, Tensor
from .arrays import rounded
from .cases import PERTURBATION, Case, Request, zero_limit
from .facts import Element, element
from .memory import Buffers, read_array, write_array
from .numpy_reference import Arrays, Reference, is_integer
from .verdict import Answer


class NumpyCase(Case):
    op: SymbolicOperator

    def __init__(self, op: SymbolicOperator, request: Request) -> None:
        super().__init__(op, request)
        self.dtype, self.given = request["dtype"], request["given"]
        self.reference = Reference(op, request["sizes"], request["parameters"])
        self.work()
        with blaming("input generator"):
            self.generated = {} if self.given else self.reference.generate(self.seed, SCALES.get(self.values, 1))

    def kind(self, tensor: Tensor) -> Element:
        return element(tensor.dtype or self.dtype)

    def opened(self) -> dict[str, Any]:
        kinds = {name: self.kind(tensor) for name, tensor in self.op.inputs.items()}
        shift, scale = SHIFTS.get(self.values, 0), SCALES.get(self.values, 1)
        return {
            "spreads": {name: (shift if kind.name == "fp32" else 0, scale) for name, kind in kinds.items()},
            "generated": {name: "fp64" if kinds[name].is_floating else kinds[name].name for name in self.generated},
        }

    def hand_over(self, request: Request) -> None:
        for name, buffer in request["inputs"].items():
            write_array(buffer, self.generated.pop(name))

    def read(self, buffers: Buffers) -> Arrays:
        return {name: read_array(buffer) for name, buffer in buffers.items()}

    def _results(self, inputs: Arrays, precision: type) -> Arrays:
        kinds = {name: self.kind(tensor) for name, tensor in self.op.outputs.items()}
        with blaming("reference"):
            outputs = {
                name: np.empty(tensor.shape_at(self.reference.sizes), rounded(np.empty(0), kinds[name]).dtype)
                for name, tensor in self.op.outputs.items()
            }
            self.reference.in_parts(inputs, precision, lambda name, result: rounded(result, kinds[name]), outputs)
        return outputs

    def _answers(self, inputs: Arrays) -> Iterator[Answer]:
        floating = [name for name, tensor in self.op.inputs.items() if not is_integer(tensor)]
        truths, yardsticks = self._results(inputs, np.float64), self._results(self.for_yardstick(inputs), np.float32)
        limit = zero_limit(inputs[name] for name in floating)
        # The program's buffers are only lent, and ties may be asked for later.
        has_exact = any(map(is_integer, self.op.outputs.values()))
        kept = {name: array.copy() for name, array in inputs.items() if has_exact}

        @cache
        def neighbours() -> list[Arrays]:
            rng = np.random.default_rng(self.seed)
            moves = {name: rng.uniform(-PERTURBATION, PERTURBATION, kept[name].shape) for name in floating}
            return [
                self._results(kept | {name: kept[name] * (1 + sign * move) for name, move in moves.items()}, np.float64)
                for sign in (1, -1)
            ]

        for name, tensor in self.op.outputs.items():
            yield Answer(
                name,
                tensor.axes,
                self.kind(tensor),
                truths[name],
                yardsticks[name],
                lambda: limit,
                lambda name=name: (neighbours()[0][name], neighbours()[1][name]),  # type: ignore[misc]
            )

    def answers(self, request: Request) -> Iterator[Answer]:
        return self._answers(self.read(request["inputs"]))

    def unrounded_answers(self) -> Iterator[Answer]:
        if any(buffer["dtype"] == "fp64" for buffer in self.given.values()):
            yield from self._answers(self.read(self.given))

    def solve(self, request: Request) -> None:
        for name, result in self._results(self.read(request["inputs"]), np.float64).items():
            write_array(request["outputs"][name], result)

    def sameness(self) -> str:
        """The program's other draws may be only these inputs scaled, which some operators ignore."""
        with blaming("input generator"):
            fresh = self._results(self.reference.draw(self.seed + 1), np.float64)
        is_same = all(np.array_equal(fresh[name], one.target.truth, equal_nan=True) for name, one in self.own.items())
        is_zero = all(one.is_zero for one in self.own.values())
        return "its truth is the same for another draw" if is_same or is_zero else ""

    def work(self) -> dict[str, Any]:
        op, sizes = self.op, self.reference.sizes
        names = sizes | self.reference.parameters
        tensors = (*op.inputs.values(), *op.outputs.values())
        each_once = sum(math.prod(one.shape_at(sizes)) * self.kind(one).bytes for one in tensors)
        return {
            "flops": self.declared_count("FLOPs", op.flops, names) if op.flops else 0,
            "bytes": self.declared_count("bytes", op.bytes, names) if op.bytes else each_once,
            "uses_tf32": False,
        }
