"""Runs a declared operator's functions, and describes it to the program."""

import inspect
import math
from typing import Any

import numpy as np

from warpgauge.plugin import FLOATS, INTEGERS, DeclaredOperator, Tensor, split_axis

from .calling import Misuse, keywords_for, named_results, require_shape
from .memory import Buffer, as_array

Arrays = dict[str, np.ndarray]
DEFAULT_ELEMENTS = 1 << 20
# A prime cut and a length past 1,024 expose a reference that works in blocks.
TRIAL_LENGTH, TRIAL_CUTS, TRIAL_OTHERS, MOST_TRIAL_ELEMENTS = 1100, (1, 517), 4, 1 << 22


def solve(op: DeclaredOperator, inputs: Arrays, sizes: dict[str, int], parameters: dict[str, Any]) -> Arrays:
    arguments = {name: _as_argument(op.inputs[name], array) for name, array in inputs.items()}
    with np.errstate(all="ignore"):
        returned = op.reference(**keywords_for(op.reference, arguments | parameters, sizes))
    results = {name: np.asarray(one, np.float64) for name, one in named_results(returned, list(op.outputs)).items()}
    for name, result in results.items():
        require_shape(name, result.shape, _shape(op.outputs[name], sizes))
    return results


def generate(op: DeclaredOperator, seed: int, sizes: dict[str, int], parameters: dict[str, Any]) -> Arrays:
    """The inputs that the program cannot draw itself: the user's own, and integers."""
    rng = np.random.default_rng(seed)
    made = op.generate(**keywords_for(op.generate, sizes | parameters, {"rng": rng})) if op.generate else {}
    if not isinstance(made, dict) or not made.keys() <= op.inputs.keys():
        raise Misuse(f"`generate` must return a dict with some of {', '.join(op.inputs)}")
    inputs = {name: np.asarray(array) for name, array in made.items()}
    for name, tensor in op.inputs.items():
        if name not in inputs and tensor.dtype in INTEGERS:
            if tensor.below is None:
                raise Misuse(f"`generate` must return {name}, which has no `below`")
            below = sizes[tensor.below] if isinstance(tensor.below, str) else tensor.below
            inputs[name] = rng.integers(0, below, _shape(tensor, sizes))
        if name in inputs:
            require_shape(name, inputs[name].shape, _shape(tensor, sizes))
        if tensor.dtype in INTEGERS and not np.array_equal(inputs[name], inputs[name].astype(tensor.dtype)):
            raise Misuse(f"the values of {name} do not fit {tensor.dtype}")
    return inputs


def flops(op: DeclaredOperator, sizes: dict[str, int], parameters: dict[str, Any]) -> float:
    count = float(op.flops(**keywords_for(op.flops, sizes | parameters, {}))) if op.flops else 0
    if not 0 <= count < math.inf:
        raise Misuse(f"`flops` returned {count}")
    return count


def store(arrays: Arrays, buffers: dict[str, Buffer]) -> None:
    for name, array in arrays.items():
        as_array(buffers[name])[...] = array


def describe(op: DeclaredOperator) -> dict[str, Any]:
    def slots(tensors: dict[str, Tensor]) -> list[dict[str, Any]]:
        return [{"name": name, "axes": one.axes, "dtype": one.dtype or ""} for name, one in tensors.items()]

    defaults = _default_sizes(op)
    # The first input gives a case its type.
    by_type = sorted(op.inputs.items(), key=lambda item: (None, *FLOATS, *INTEGERS).index(item[1].dtype))
    axes = {axis for tensor in (*op.inputs.values(), *op.outputs.values()) for axis in tensor.axes}
    return {
        "name": op.reference.__name__,
        "summary": (inspect.getdoc(op.reference) or "declared by a plug-in").splitlines()[0],
        "place": op.place,
        "inputs": slots(dict(by_type)),
        "outputs": slots(op.outputs),
        "terms": {axis: split_axis(axis) for axis in axes},
        "symbols": [
            {"name": name, "default": defaults[name]}
            | ({"range": [one[0], one[-1], one.step]} if isinstance(one, range) else {"list": one})
            for name, one in op.sizes.items()
        ],
        "parameters": list(op.parameters.items()),
        "cases": [{"dtype": op.dtypes[0], **defaults, **case} for case in op.cases or [{}]],
        "dtypes": op.dtypes,
        "independent": _independent(op, defaults),
        "generates": op.generate is not None or any(one.dtype in INTEGERS for one in op.inputs.values()),
        "counts_flops": op.flops is not None,
    }


def _shape(tensor: Tensor, sizes: dict[str, int]) -> list[int]:
    return [factor * sizes.get(symbol, 1) for factor, symbol in map(split_axis, tensor.axes)]


def _as_argument(tensor: Tensor, array: np.ndarray) -> np.ndarray:
    """A copy, since a reference may work in place."""
    copy = array.astype(np.int64 if tensor.dtype in INTEGERS else np.float64)
    return copy if tensor.shape.strip() else copy.reshape(())


def _at_least(allowed: range | list[int], size: int) -> int:
    if isinstance(allowed, range):
        return allowed[min(max(-((allowed.start - size) // allowed.step), 0), len(allowed) - 1)]
    return next((one for one in allowed if one >= size), allowed[-1])


def _default_sizes(op: DeclaredOperator) -> dict[str, int]:
    if op.cases:
        return {name: int(op.cases[0][name]) for name in op.sizes}
    rank = max(len(tensor.axes) for tensor in (*op.inputs.values(), *op.outputs.values()))
    return {name: _at_least(one, 2 ** (DEFAULT_ELEMENTS.bit_length() // rank)) for name, one in op.sizes.items()}


def _independent(op: DeclaredOperator, defaults: dict[str, int]) -> list[str]:
    tensors = [*op.inputs.values(), *op.outputs.values()]

    def can_be_cut(symbol: str) -> bool:
        uses = [[axis for axis in tensor.axes if split_axis(axis)[1] == symbol] for tensor in tensors]
        in_outputs = all(symbol in (tensor.axes[:-1] or tensor.axes) for tensor in op.outputs.values())
        return in_outputs and all(use in ([], [symbol]) for use in uses)

    if op.independent is None:
        return [symbol for symbol in op.sizes if can_be_cut(symbol) and _splits_on_trial(op, symbol, defaults)]
    for symbol in op.independent:
        if not can_be_cut(symbol):
            raise Misuse(f"to be independent, {symbol} must be a leading axis of every output, and in no tensor twice")
    return op.independent


def _splits_on_trial(op: DeclaredOperator, symbol: str, defaults: dict[str, int]) -> bool:
    """Whether the reference gives the same in pieces as whole, with the parameters of every declared case."""
    sizes = {name: _at_least(one, min(defaults[name], TRIAL_OTHERS)) for name, one in op.sizes.items()}
    sizes[symbol] = TRIAL_LENGTH
    is_free = op.sizes[symbol][0] <= 1 and getattr(op.sizes[symbol], "step", 0) == 1
    if not is_free or max(math.prod(_shape(one, sizes)) for one in op.inputs.values()) > MOST_TRIAL_ELEMENTS:
        return False

    def pieces(tensor: Tensor, array: np.ndarray) -> list[np.ndarray]:
        return np.split(array, TRIAL_CUTS, tensor.axes.index(symbol)) if symbol in tensor.axes else [array] * 3

    def splits(parameters: dict[str, Any]) -> bool:
        rng = np.random.default_rng(0)
        inputs = {name: rng.standard_normal(_shape(tensor, sizes)) for name, tensor in op.inputs.items()}
        inputs |= generate(op, 0, sizes, parameters)
        whole = solve(op, inputs, sizes, parameters)
        for at, length in enumerate(np.diff([0, *TRIAL_CUTS, TRIAL_LENGTH])):
            piece = {name: pieces(op.inputs[name], array)[at] for name, array in inputs.items()}
            for name, result in solve(op, piece, sizes | {symbol: int(length)}, parameters).items():
                if not np.allclose(result, pieces(op.outputs[name], whole[name])[at], rtol=1e-9, atol=1e-12):
                    return False
        return True

    usual = {name: value[0] if isinstance(value, list) else value for name, value in op.parameters.items()}
    trials = [usual | {name: type(usual[name])(case[name]) for name in case.keys() & usual} for case in op.cases]
    for name, value in op.parameters.items():
        others = value[1:] if isinstance(value, list) else [not value] if isinstance(value, bool) else []
        trials += [usual | {name: other} for other in others]
    try:
        return all(splits(dict(items)) for items in {tuple(one.items()) for one in (usual, *trials)})
    except Exception:  # It may refuse these sizes. A real fault shows when a case runs.
        return False
