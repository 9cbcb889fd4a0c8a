"""Declares kernels and operators for `warpgauge --plugin FILE.py`. It needs neither PyTorch nor a GPU."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

__all__ = ["DeclarationError", "Skip", "Tensor", "kernel", "operator"]

Function = TypeVar("Function", bound=Callable[..., Any])
Value = bool | int | float | str

FLOATS = ("bf16", "fp16", "fp32")
INTEGERS = ("int16", "int32", "int64")
MOST_AXES = 4
LARGEST_SIZE = 2**40
NAME = "[A-Za-z][A-Za-z0-9_]*"


class DeclarationError(Exception):
    pass


class Skip(Exception):
    """A kernel raises this, with the reason, for a case that it does not serve."""


@dataclass(frozen=True)
class Tensor:
    """A shape such as "rows 2*cols", with a type other than the case's. Integers are drawn from 0 to `below` - 1."""

    shape: str
    dtype: str | None = None
    below: str | int | None = None

    @property
    def axes(self) -> list[str]:
        return self.shape.split() or ["1"]


@dataclass(frozen=True)
class DeclaredOperator:
    reference: Callable[..., Any]
    place: tuple[str, int]
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    sizes: dict[str, range | list[int]]
    parameters: dict[str, Value | list[str]]
    cases: list[dict[str, Value]]
    dtypes: list[str]
    generate: Callable[..., Mapping[str, Any]] | None
    flops: Callable[..., float] | None
    independent: list[str] | None


@dataclass(frozen=True)
class DeclaredKernel:
    function: Callable[..., Any]
    place: tuple[str, int]
    op: str
    name: str
    device: str
    dtypes: list[str] | None
    omits: list[str]
    setup: bool


declared_operators: list[DeclaredOperator] = []
declared_kernels: list[DeclaredKernel] = []


def operator(
    *,
    inputs: Mapping[str, str | Tensor],
    outputs: Mapping[str, str | Tensor],
    cases: Sequence[str] = (),
    parameters: Mapping[str, Value | list[str]] | None = None,
    sizes: Mapping[str, range | Sequence[int]] | None = None,
    dtypes: Sequence[str] = FLOATS,
    generate: Callable[..., Mapping[str, Any]] | None = None,
    flops: Callable[..., float] | None = None,
    independent: Sequence[str] | None = None,
) -> Callable[[Function], Function]:
    """Makes a function of float64 and int64 NumPy arrays the reference of an operator of the same name.

    `parameters` has defaults, or lists of choices; the function's own defaults count too. `sizes` limits what a symbol
    can be. `generate(rng, ...)` returns some inputs by name. `independent` names the symbols along which a large case
    may be cut, and is otherwise found by trial. Every function takes tensors, sizes and parameters by name.
    """
    place = _caller()
    taken, given = _tensors("inputs", inputs), _tensors("outputs", outputs)
    tensors = [*taken.values(), *given.values()]
    symbols = list(dict.fromkeys(symbol for one in tensors for axis in one.axes if (symbol := split_axis(axis)[1])))
    _require_among("sizes", sizes or (), symbols)
    _require_among("independent", _listed("independent", independent or ()), symbols)
    allowed = {symbol: _allowed_sizes(symbol, (sizes or {}).get(symbol, range(LARGEST_SIZE + 1))) for symbol in symbols}
    for name, tensor in taken.items():
        if isinstance(tensor.below, str):
            _require_among(f"`below` of {name}", [tensor.below], symbols)
        if tensor.dtype in INTEGERS and tensor.below is None and generate is None:
            raise DeclarationError(f"the integers of {name} need `below`, or a function `generate`")

    def declare(reference: Function) -> Function:
        _require_name(reference.__name__)
        settings = _parameters(reference, parameters or {}, [*taken, *symbols])
        names = [*taken, *given, *symbols, *settings]
        for name in names:
            _require_name(name)
            if names.count(name) > 1:
                raise DeclarationError(f"{name} names two things")
        _require_arguments(reference, [*taken, *symbols, *settings])
        _require_arguments(generate, ["rng", *symbols, *settings])
        _require_arguments(flops, [*symbols, *settings])
        types = _dtypes(dtypes)
        points = [_case(text, allowed, settings, types) for text in _listed("cases", cases)]
        if points and (missing := [symbol for symbol in symbols if symbol not in points[0]]):
            raise DeclarationError(f"the first case gives the default sizes, but lacks {', '.join(missing)}")
        cuts = None if independent is None else list(independent)
        declared_operators.append(
            DeclaredOperator(reference, place, taken, given, allowed, settings, points, types, generate, flops, cuts)
        )
        return reference

    return declare


def kernel(
    op: str | Callable[..., Any],
    *,
    device: str = "cuda",
    dtypes: Sequence[str] | None = None,
    name: str | None = None,
    omits: Sequence[str] = (),
    setup: bool = False,
) -> Callable[[Function], Function]:
    """Makes a function an implementation of `op`. It gets PyTorch tensors on "cuda", and NumPy arrays on "cpu".

    It takes tensors, sizes and parameters by name, writes the outputs that it names, and returns the others, less those
    that it `omits`. With `setup` it is called once for each set of buffers, whose values change afterwards, and
    returns the function to time.
    """
    place = _caller()
    if not isinstance(op, str):
        if not any(op is declared.reference for declared in declared_operators):
            raise DeclarationError('@kernel needs its operator, as in @kernel("softmax_fwd")')
        op = op.__name__
    if device not in ("cuda", "cpu"):
        raise DeclarationError(f'device must be "cuda" or "cpu", not {device!r}')
    omitted = _listed("omits", omits)
    types = None if dtypes is None else _dtypes(dtypes)

    def declare(function: Function) -> Function:
        if not inspect.isroutine(function):
            raise DeclarationError(
                f"@kernel takes a function, not a {type(function).__name__}; write one that calls it"
            )
        declared_kernels.append(
            DeclaredKernel(function, place, op, name or function.__name__, device, types, omitted, setup)
        )
        return function

    return declare


def split_axis(axis: str) -> tuple[int, str]:
    """The factor and the symbol of "cols", "2*cols" or "2"."""
    match = re.fullmatch(rf"([1-9][0-9]{{0,8}})|(?:([1-9][0-9]{{0,8}})\*)?({NAME})", axis)
    if not match:
        raise DeclarationError(f"an axis is written as cols, 2*cols or 2, with spaces between axes, not as {axis!r}")
    return int(match[1] or match[2] or 1), match[3] or ""


def arguments_of(function: Callable[..., Any]) -> dict[str, bool]:
    """Whether each named argument is required. `**keywords` counts as "**"."""
    return {
        "**" if one.kind is one.VAR_KEYWORD else name: one.default is one.empty and one.kind is not one.VAR_KEYWORD
        for name, one in inspect.signature(function).parameters.items()
        if one.kind is not one.VAR_POSITIONAL
    }


def _caller() -> tuple[str, int]:
    frame = inspect.stack(0)[2]
    return frame.filename, frame.lineno


def _listed(what: str, words: Sequence[str]) -> list[str]:
    if isinstance(words, str) or not all(isinstance(word, str) for word in words):
        raise DeclarationError(f"{what} must be a list of strings, not {words!r}")
    return list(words)


def _require_name(name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(NAME, name):
        raise DeclarationError(f"the name {name!r} must be a letter followed by letters, digits and underscores")


def _require_among(what: str, words: Any, known: Sequence[str]) -> None:
    for word in words:
        if word not in known:
            raise DeclarationError(f"{what} has {word!r}, which is none of {', '.join(known)}")


def _require_arguments(function: Callable[..., Any] | None, known: Sequence[str]) -> None:
    if function is not None:
        required = [name for name, needed in arguments_of(function).items() if needed]
        _require_among(f"the signature of {function.__name__}", required, known)


def _dtypes(names: Sequence[str]) -> list[str]:
    _require_among("dtypes", _listed("dtypes", names), FLOATS)
    if not names:
        raise DeclarationError("dtypes is empty")
    return list(names)


def _tensors(what: str, declared: Mapping[str, str | Tensor]) -> dict[str, Tensor]:
    if not isinstance(declared, Mapping) or not declared:
        raise DeclarationError(f'{what} must name at least one tensor, as in {{"x": "rows cols"}}')
    tensors = {name: one if isinstance(one, Tensor) else Tensor(one) for name, one in declared.items()}
    for name, tensor in tensors.items():
        if not isinstance(tensor.shape, str) or len(tensor.axes) > MOST_AXES:
            raise DeclarationError(f"the shape of {name} must be a string of up to {MOST_AXES} axes")
        _require_among(f"the dtype of {name}", [tensor.dtype] if tensor.dtype else [], FLOATS + INTEGERS)
        if tensor.below is not None and tensor.dtype not in INTEGERS:
            raise DeclarationError(f"{name} has `below`, which is for integers")
    return tensors


def _allowed_sizes(symbol: str, sizes: range | Sequence[int]) -> range | list[int]:
    allowed = sizes if isinstance(sizes, range) else sorted(sizes)
    ends = [*allowed[:1], *allowed[-1:]] if isinstance(allowed, range) else allowed
    if not ends or ends != sorted(ends) or not all(type(size) is int and 0 <= size <= LARGEST_SIZE for size in ends):
        raise DeclarationError(f"the sizes of {symbol} must be a list or a rising range of integers from 0 to 2^40")
    return allowed


def _parameters(
    reference: Callable[..., Any], declared: Mapping[str, Value | list[str]], others: Sequence[str]
) -> dict[str, Value | list[str]]:
    signature = inspect.signature(reference).parameters
    own = {
        name: one.default for name, one in signature.items() if isinstance(one.default, Value) and name not in others
    }
    settings: dict[str, Value | list[str]] = {**own, **declared}
    for name, value in settings.items():
        if isinstance(value, str):
            settings[name] = [value]
        elif isinstance(value, list | tuple) and value:
            settings[name] = _listed(f"the choices of {name}", value)
        elif not isinstance(value, int | float) or not math.isfinite(value):
            raise DeclarationError(f"the parameter {name} needs a finite number, a bool or a list of choices")
    return settings


def _case(
    text: str, sizes: Mapping[str, range | list[int]], parameters: Mapping[str, Value | list[str]], dtypes: list[str]
) -> dict[str, Value]:
    case: dict[str, Value] = {}
    for word in text.split():
        name, _, value = word.partition("=")
        _require_among(f"the case {text!r}", [name], [*sizes, *parameters, "dtype"])
        kind = dtypes if name == "dtype" else parameters.get(name, 0)
        if isinstance(kind, list):
            _require_among(f"the case {text!r}", [value], kind)
            case[name] = value
            continue
        try:
            case[name] = number = float(value) if isinstance(kind, float) else int(value)
        except ValueError:
            number = math.nan
        if not math.isfinite(number) or (name in sizes and number not in sizes[name]):
            raise DeclarationError(f"the case {text!r} has {word}, which is no value that {name} can have")
    return case
