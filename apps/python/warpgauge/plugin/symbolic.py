"""Operators whose reference is NumPy, and whose tensors have symbolic shapes."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import checks
from .declared import Function, Operator
from .errors import DeclarationError
from .space import ANY_SIZE, USUAL_TYPES, Setting, Space, Value, allowed_sizes, at_least, checked_settings, parse_case

MOST_AXES = 8
DEFAULT_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class Tensor:
    """A shape such as "rows 2*cols", with a type other than the case's. Integers are drawn from 0 to `below` - 1."""

    shape: str
    dtype: str | None = None
    below: str | int | None = None

    @property
    def axes(self) -> list[str]:
        return self.shape.split() or ["1"]

    def shape_at(self, sizes: Mapping[str, Any]) -> list[int]:
        return [factor * sizes.get(symbol, 1) for factor, symbol in map(split_axis, self.axes)]


@dataclass(frozen=True, kw_only=True)
class SymbolicOperator(Operator):
    reference: Function
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    generate: Function | None
    independent: list[str] | None

    def can_be_cut(self, symbol: str) -> bool:
        tensors = [*self.inputs.values(), *self.outputs.values()]
        uses = [[axis for axis in tensor.axes if split_axis(axis)[1] == symbol] for tensor in tensors]
        in_outputs = all(symbol in (tensor.axes[:-1] or tensor.axes) for tensor in self.outputs.values())
        return in_outputs and all(use in ([], [symbol]) for use in uses)


def split_axis(axis: str) -> tuple[int, str]:
    """The factor and the symbol of "cols", "2*cols" or "2"."""
    match = re.fullmatch(rf"([1-9][0-9]{{0,8}})|(?:([1-9][0-9]{{0,8}})\*)?({checks.NAME})", axis)
    if not match:
        raise DeclarationError(f"an axis is written as cols, 2*cols or 2, with spaces between axes, not as {axis!r}")
    return int(match[1] or match[2] or 1), match[3] or ""


def symbolic_operator(
    common: dict[str, Any],
    *,
    inputs: Mapping[str, str | Tensor] | None,
    outputs: Mapping[str, str | Tensor] | None,
    cases: list[str],
    parameters: Mapping[str, Setting],
    sizes: Mapping[str, range | Sequence[int]],
    dtypes: list[str] | None,
    generate: Function | None,
    independent: Sequence[str] | None,
) -> SymbolicOperator:
    """`common` has the fields of every operator, but for its space."""
    taken, given = _tensors("inputs", inputs), _tensors("outputs", outputs)
    tensors = [*taken.values(), *given.values()]
    symbols = list(dict.fromkeys(symbol for one in tensors for axis in one.axes if (symbol := split_axis(axis)[1])))
    checks.require_among("sizes", sizes, symbols)
    checks.require_among("tolerance", common["tolerance"], list(given))
    checks.require_among("independent", checks.listed("independent", independent or ()), symbols)
    checks.require_among("`below`", [one.below for one in taken.values() if isinstance(one.below, str)], symbols)
    allowed = {symbol: allowed_sizes(symbol, sizes.get(symbol, ANY_SIZE)) for symbol in symbols}
    signature = inspect.signature(common["reference"]).parameters
    own = {name: one.default for name, one in signature.items() if isinstance(one.default, Value)}
    settings = checked_settings({name: own[name] for name in own if name not in (*taken, *symbols)} | dict(parameters))
    names = [*taken, *given, *symbols, *settings]
    for name in names:
        checks.require_name(name)
        if names.count(name) > 1:
            raise DeclarationError(f"{name} names two things")
    checks.require_arguments(common["reference"], [*taken, *symbols, *settings])
    checks.require_arguments(generate, ["rng", *symbols, *settings])
    points = [parse_case(text, allowed, settings) for text in cases]
    if points and (missing := [symbol for symbol in symbols if symbol not in points[0]]):
        raise DeclarationError(f"the first case gives the default sizes, but lacks {', '.join(missing)}")
    side = 2 ** (DEFAULT_ELEMENTS.bit_length() // max(len(tensor.axes) for tensor in tensors))
    usual = {symbol: int(points[0][symbol]) if points else at_least(allowed[symbol], side) for symbol in symbols}
    # Without an input of the case's type, the program takes the type from the first floating one.
    has_choice = any(one.dtype is None for one in taken.values())
    types = (dtypes or list(USUAL_TYPES))[: None if has_choice else 1]
    op = SymbolicOperator(
        **common,
        space=Space(allowed, usual, settings, types).with_cases(points),
        inputs=taken,
        outputs=given,
        generate=generate,
        independent=None if independent is None else list(independent),
    )
    for symbol in op.independent or ():
        if not op.can_be_cut(symbol):
            raise DeclarationError(
                f"to be independent, {symbol} must be a leading axis of every output, and in no tensor twice"
            )
    return op


def _tensors(what: str, declared: Mapping[str, str | Tensor] | None) -> dict[str, Tensor]:
    if not isinstance(declared, Mapping) or not declared:
        raise DeclarationError(f'give `example`, or else {what} with at least one tensor, as in {{"x": "rows cols"}}')
    tensors = {name: one if isinstance(one, Tensor) else Tensor(one) for name, one in declared.items()}
    for name, tensor in tensors.items():
        if not isinstance(tensor.shape, str) or len(tensor.axes) > MOST_AXES:
            raise DeclarationError(f"the shape of {name} must be a string of up to {MOST_AXES} axes")
    return tensors
