"""Calls the functions of an operator in NumPy, on a large case in parts."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from ..errors import Misuse
from ..space import at_least
from ..symbolic import SymbolicOperator, Tensor
from .arrays import CPU_BLOCK, each
from .calling import keywords_for, named_results, require_shape
from .facts import element

Arrays = dict[str, np.ndarray]
# A prime cut and a length past 1,024 expose a reference that works in blocks.
TRIAL_LENGTH, TRIAL_CUTS, TRIAL_OTHERS, MOST_TRIAL_ELEMENTS = 1100, (1, 517), 4, 1 << 22


def is_integer(tensor: Tensor) -> bool:
    return tensor.dtype is not None and not element(tensor.dtype).is_floating


class Spread(np.random.Generator):
    """A generator whose standard normal draws are scaled."""

    factor = 1.0

    def standard_normal(self, *arguments: Any, **keywords: Any) -> Any:  # type: ignore[override]
        drawn = super().standard_normal(*arguments, **keywords)
        drawn *= self.factor
        return drawn

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:  # type: ignore[override]
        return super().normal(loc, np.multiply(scale, self.factor), size)


class Reference:
    def __init__(self, op: SymbolicOperator, sizes: Mapping[str, int], parameters: Mapping[str, Any]) -> None:
        self.op, self.sizes, self.parameters = op, dict(sizes), dict(parameters)

    def generate(self, seed: int, factor: float = 1) -> Arrays:
        """The inputs that the program cannot draw itself: the user's own, and integers."""
        op, rng = self.op, Spread(np.random.PCG64(seed))
        rng.factor = factor
        names = self.sizes | self.parameters
        made = op.generate(**keywords_for(op.generate, names, {"rng": rng})) if op.generate else {}
        if not isinstance(made, dict) or not made.keys() <= op.inputs.keys():
            raise Misuse(f"`generate` must return a dict with some of {', '.join(op.inputs)}")
        inputs = {name: np.asarray(array) for name, array in made.items()}
        for name, tensor in op.inputs.items():
            if name not in inputs and is_integer(tensor):
                below = 2 if tensor.dtype == "bool" else tensor.below
                if below is None:
                    raise Misuse(f"`generate` must return {name}, which has no `below`")
                below = self.sizes[below] if isinstance(below, str) else below
                inputs[name] = rng.integers(0, below, tensor.shape_at(self.sizes))
            if name in inputs:
                require_shape(name, inputs[name].shape, tensor.shape_at(self.sizes))
                inputs[name] = inputs[name].reshape(tensor.shape_at(self.sizes))
            if is_integer(tensor) and not np.array_equal(inputs[name], inputs[name].astype(tensor.dtype)):
                raise Misuse(f"the values of {name} do not fit {tensor.dtype}")
        return inputs

    def draw(self, seed: int) -> Arrays:
        rng = np.random.default_rng(seed)
        normal = {name: rng.standard_normal(tensor.shape_at(self.sizes)) for name, tensor in self.op.inputs.items()}
        return normal | self.generate(seed)

    def whole(self, inputs: Arrays, precision: type) -> Arrays:
        op = self.op
        arguments: dict[str, Any] = {}
        for name, array in inputs.items():
            tensor = op.inputs[name]
            kind = bool if tensor.dtype == "bool" else np.int64 if is_integer(tensor) else precision
            # A copy, since a reference may work in place.
            arguments[name] = array.astype(kind).reshape(array.shape if tensor.shape.strip() else ())
        with np.errstate(all="ignore"):
            returned = op.reference(**keywords_for(op.reference, arguments | self.parameters, self.sizes))
        results = {name: np.asarray(one) for name, one in named_results(returned, list(op.outputs)).items()}
        for name, result in results.items():
            tensor = op.outputs[name]
            require_shape(name, result.shape, tensor.shape_at(self.sizes))
            result = result if is_integer(tensor) else result.astype(np.float64, copy=False)
            results[name] = result.reshape(tensor.shape_at(self.sizes))
        return results

    def in_parts(self, inputs: Arrays, precision: type, finish: Any, outputs: Arrays) -> None:
        """Writes `finish(name, result)` of each part into the outputs."""

        def solve(spans: dict[str, slice]) -> None:
            def window(tensor: Tensor) -> tuple[slice, ...]:
                return tuple(spans.get(axis, slice(None)) for axis in tensor.axes)

            sizes = self.sizes | {symbol: span.stop - span.start for symbol, span in spans.items()}
            part = {name: array[window(self.op.inputs[name])] for name, array in inputs.items()}
            for name, result in Reference(self.op, sizes, self.parameters).whole(part, precision).items():
                outputs[name][window(self.op.outputs[name])] = finish(name, result)

        each(solve, self._parts(), in_parallel=True)

    def _elements(self, sizes: Mapping[str, int]) -> int:
        return sum(math.prod(one.shape_at(sizes)) for one in (*self.op.inputs.values(), *self.op.outputs.values()))

    def _parts(self) -> list[dict[str, slice]]:
        op, sizes, cuts = self.op, dict(self.sizes), {}
        for symbol in op.space.sizes if op.independent is None else op.independent:
            size, elements = sizes[symbol], self._elements(sizes)
            if elements <= CPU_BLOCK or size < 2 or (op.independent is None and not self._splits_on_trial(symbol)):
                continue
            # What every part needs whole sets how small a part is worth making.
            shared = self._elements(sizes | {symbol: 0})
            sizes[symbol] = step = max(size * max(CPU_BLOCK, shared) // (elements - shared), 1)
            cuts[symbol] = [slice(start, min(start + step, size)) for start in range(0, size, step)]
        return [dict(zip(cuts, spans, strict=True)) for spans in product(*cuts.values())]

    def _splits_on_trial(self, symbol: str) -> bool:
        """Whether the reference gives the same in pieces as whole."""
        op, allowed = self.op, self.op.space.sizes
        sizes = {name: at_least(one, min(self.sizes[name], TRIAL_OTHERS)) for name, one in allowed.items()}
        trial = Reference(op, sizes | {symbol: TRIAL_LENGTH}, self.parameters)
        is_free = allowed[symbol][0] <= 1 and getattr(allowed[symbol], "step", 0) == 1
        if not is_free or not op.can_be_cut(symbol) or self._elements(trial.sizes) > MOST_TRIAL_ELEMENTS:
            return False

        def pieces(tensor: Tensor, array: np.ndarray) -> list[np.ndarray]:
            return np.split(array, TRIAL_CUTS, tensor.axes.index(symbol)) if symbol in tensor.axes else [array] * 3

        try:
            inputs = trial.draw(0)
            whole = trial.whole(inputs, np.float64)
            for at, length in enumerate(np.diff([0, *TRIAL_CUTS, TRIAL_LENGTH])):
                piece = {name: pieces(op.inputs[name], array)[at] for name, array in inputs.items()}
                results = Reference(op, sizes | {symbol: int(length)}, self.parameters).whole(piece, np.float64)
                for name, result in results.items():
                    if not np.allclose(result, pieces(op.outputs[name], whole[name])[at], rtol=1e-9, atol=1e-12):
                        return False
        except Exception:  # It may refuse these sizes. A real fault shows when the case runs whole.
            return False
        return True
