"""Operators whose reference is PyTorch, and whose tensors are whatever an example returns."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import checks
from .declared import Function, Operator
from .errors import DeclarationError, Misuse
from .space import ANY_SIZE, USUAL_TYPES, Point, Setting, Space, Value, allowed_sizes, checked_settings, parse_case

Values = dict[str, Any]


@dataclass(frozen=True)
class Opinion:
    """Of the checker that a problem's own format has."""

    passes: bool
    checker: str
    remark: str = ""


@dataclass(frozen=True, kw_only=True)
class Instance:
    """An operator at one point of its axes."""

    example: Callable[[int], Values]  # From a seed, which the usual generators already have.
    function: Function  # The reference, which takes the values by name.
    widened: Callable[[Any], Function] | None = None  # The same with its own weights in another type.
    weight_bytes: int = 0
    forward: Function | None = None  # The part of a backward pass's reference that is no work of its kernels.
    # From the values and the outputs by name, and a way to put those together as the reference returns them.
    own_check: Callable[[Values, Values, Callable[[Values], Any]], Opinion] | None = None
    context: Any = None  # For the kernels that are built from it.


@dataclass(frozen=True, kw_only=True)
class ExampleOperator(Operator):
    at: Callable[[Values, Any], Instance]  # From the axes and a PyTorch type.
    takes_dtype: bool
    checked_cases: list[Point]
    constant: Sequence[str] = ()
    has_backward: bool = False
    is_problem: bool = False  # Only what it returns counts, whatever it does to its inputs.
    frees_inputs: bool = False  # Its kernels may overwrite any input.
    sweep: list[Point] = field(default_factory=list)  # In place of the sweep that its sizes would give.


def example_operator(
    common: dict[str, Any],
    *,
    example: Function,
    cases: list[str],
    parameters: Mapping[str, Setting],
    sizes: Mapping[str, range | Sequence[int]],
    dtypes: list[str] | None,
    constant: Sequence[str],
    backward: bool,
) -> ExampleOperator:
    """`common` has the fields of every operator, but for its space."""
    checks.require_function("example", example)
    defaults = _defaults(example, cases)
    takes_dtype = "dtype" in defaults
    usual_type = defaults.pop("dtype", None)
    checks.require_among("sizes", sizes, [name for name, value in defaults.items() if type(value) is int])
    checks.require_among("parameters", parameters, list(defaults))
    is_size = {name: type(value) is int and (value > 0 or name in sizes) for name, value in defaults.items()}
    usual = {name: value for name, value in defaults.items() if is_size[name] and name not in parameters}
    allowed = {name: allowed_sizes(name, sizes.get(name, ANY_SIZE)) for name in usual}
    for name, size in usual.items():
        if size not in allowed[name]:
            raise DeclarationError(f"the example's default {name}={size} is not among its `sizes`")
    settings = _settings({name: defaults[name] for name in defaults if name not in usual}, cases)
    settings |= checked_settings(parameters)
    types = _types(usual_type, dtypes) if takes_dtype else ["fp32"]
    space = Space(allowed, usual, settings, types).with_cases([parse_case(text, allowed, settings) for text in cases])
    reference = common["reference"]

    def at(axes: Values, dtype: Any) -> Instance:
        keywords = axes | ({"dtype": dtype} if takes_dtype else {})
        return Instance(example=lambda _: _by_name(example(**keywords), reference), function=reference)

    small = [space.usual_point, *({**case, **usual} for case in space.cases)]
    return ExampleOperator(
        **common,
        space=space,
        at=at,
        takes_dtype=takes_dtype,
        checked_cases=[case for index, case in enumerate(small) if case not in small[:index]],
        constant=checks.listed("constant", constant),
        has_backward=backward,
    )


def _words_of(name: str, cases: list[str]) -> list[str]:
    return [word.partition("=")[2] for text in cases for word in text.split() if word.partition("=")[0] == name]


def _defaults(example: Function, cases: list[str]) -> Values:
    defaults = {}
    for name, one in inspect.signature(example).parameters.items():
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            continue
        if one.default is one.empty and name != "dtype":
            raise DeclarationError(f"the example's keyword {name} needs a default, which is the case that is validated")
        if name == "dtype" or isinstance(one.default, Value) or (one.default is None and _words_of(name, cases)):
            checks.require_name(name)
            defaults[name] = None if one.default is one.empty else one.default
    return defaults


def _settings(defaults: Values, cases: list[str]) -> dict[str, Setting]:
    return {
        name: list(dict.fromkeys([value, *_words_of(name, cases)])) if isinstance(value, str) else value
        for name, value in defaults.items()
    }


def _types(usual: Any, dtypes: list[str] | None) -> list[str]:
    """The cases' default comes first. Names may repeat in another spelling."""
    if dtypes or usual is None:
        return dtypes or list(USUAL_TYPES)
    is_usual = str(usual) in ("torch.bfloat16", "torch.float16", "torch.float32")
    return [str(usual), *(USUAL_TYPES if is_usual else ())]


def _by_name(made: Any, reference: Function) -> Values:
    if isinstance(made, Mapping):
        return dict(made)
    values, names = list(made) if isinstance(made, tuple | list) else [made], list(checks.arguments_of(reference))
    if made is None or len(values) > len(names):
        raise Misuse(f"it must return a dict with the arguments of the reference: {', '.join(names)}")
    return dict(zip(names, values, strict=False))
