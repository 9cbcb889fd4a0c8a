"""The two decorators of a plug-in."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from . import checks, declared
from .errors import DeclarationError
from .examples import example_operator
from .space import Setting
from .symbolic import Tensor, symbolic_operator

Function = TypeVar("Function", bound=Callable[..., Any])
MOST_VARIANTS = 1024


def operator(
    *misplaced: Any,
    example: Callable[..., Any] | None = None,
    cases: Sequence[str] = (),
    sizes: Mapping[str, range | Sequence[int]] | None = None,
    parameters: Mapping[str, Setting] | None = None,
    dtypes: Sequence[Any] | None = None,
    flops: Callable[..., float] | None = None,
    bytes: Callable[..., float] | None = None,
    tolerance: Mapping[str, float] | None = None,
    constant: Sequence[str] = (),
    backward: bool = False,
    inputs: Mapping[str, str | Tensor] | None = None,
    outputs: Mapping[str, str | Tensor] | None = None,
    generate: Callable[..., Mapping[str, Any]] | None = None,
    independent: Sequence[str] | None = None,
) -> Callable[[Function], Function]:
    """Makes a function the reference of an operator of the same name.

    With `example`, a function whose keywords are the axes and which returns the arguments, the reference is PyTorch.
    With `inputs` and `outputs`, which give symbolic shapes, it is NumPy. docs/plugins.md describes the other options.
    """
    place = _caller()
    if misplaced:
        raise DeclarationError("@operator takes keywords, as in @operator(example=inputs)")
    if example is not None and (inputs or outputs or generate or independent is not None):
        raise DeclarationError("`example` takes the place of `inputs`, `outputs`, `generate` and `independent`")
    if example is None and (constant or backward):
        raise DeclarationError("`constant` and `backward` need an `example`")
    limits = _mapping("tolerance", tolerance)
    if not all(isinstance(limit, int | float) and 0 < limit < math.inf for limit in limits.values()):
        raise DeclarationError('tolerance must give outputs numbers above 0, as in {"state": 8e-3}')
    shared: dict[str, Any] = {
        "cases": checks.listed("cases", cases),
        "parameters": _mapping("parameters", parameters),
        "sizes": _mapping("sizes", sizes),
        "dtypes": None if dtypes is None else checks.type_names(dtypes),
    }

    def declare(reference: Function) -> Function:
        if not inspect.isroutine(reference):
            raise DeclarationError(f"@operator takes a function, not a {type(reference).__name__}")
        checks.require_name(reference.__name__)
        summary = (inspect.getdoc(reference) or "declared by a plug-in").splitlines()[0]
        common = {"name": reference.__name__, "summary": summary, "place": place, "reference": reference}
        common |= {"flops": flops, "bytes": bytes, "tolerance": limits}
        op = (
            symbolic_operator(
                common, **shared, inputs=inputs, outputs=outputs, generate=generate, independent=independent
            )
            if example is None
            else example_operator(common, **shared, example=example, constant=constant, backward=backward)
        )
        for name, count in (("flops", flops), ("bytes", bytes)):
            if count is not None:
                checks.require_function(name, count)
            if example is None:
                checks.require_arguments(count, [*op.space.sizes, *op.space.parameters])
        declared.operators.append(op)
        return reference

    return declare


def kernel(
    op: str | Callable[..., Any],
    *,
    device: str = "cuda",
    dtypes: Sequence[Any] | None = None,
    name: str | None = None,
    omits: Sequence[str] = (),
    setup: bool = False,
    configs: Mapping[str, Sequence[Any]] | None = None,
) -> Callable[[Function], Function]:
    """Makes a function an implementation of `op`. It gets PyTorch tensors on "cuda" and "any", and arrays on "cpu".

    It takes tensors, sizes and parameters by name, writes the outputs that it names, and returns the others, less those
    that it `omits`. With `setup` it is called once for each set of buffers, whose values change afterwards, and
    returns the function to time. Each combination of `configs` is a variant, which it gets as keywords.
    """
    place = _caller()
    if not isinstance(op, str):
        if not any(op is one.reference for one in declared.operators):
            raise DeclarationError('@kernel needs its operator, as in @kernel("softmax_fwd")')
        op = op.__name__
    if device not in ("cuda", "cpu", "any"):
        raise DeclarationError(f'device must be "cuda", "cpu" or "any", not {device!r}')
    choices = _mapping("configs", configs)
    if not all(isinstance(values, list | tuple | range) and values for values in choices.values()):
        raise DeclarationError('configs must give each keyword a list of values, as in {"BLOCK": [64, 128]}')
    if math.prod(map(len, choices.values())) > MOST_VARIANTS:
        raise DeclarationError(f"configs may make up to {MOST_VARIANTS} variants")
    options: dict[str, Any] = {
        "omits": checks.listed("omits", omits),
        "dtypes": [] if dtypes is None else checks.type_names(dtypes),
        "configs": {key: list(values) for key, values in choices.items()},
    }

    def declare(function: Function) -> Function:
        if not inspect.isroutine(function):
            raise DeclarationError(
                f"@kernel takes a function, not a {type(function).__name__}; write one that calls it"
            )
        if "**" not in (arguments := checks.arguments_of(function)):
            checks.require_among("configs", choices, list(arguments))
        title = name or function.__name__
        declared.kernels.append(
            declared.Kernel(op=op, name=title, place=place, function=function, device=device, setup=setup, **options)
        )
        return function

    return declare


def _caller() -> declared.Place:
    frame = inspect.stack(0)[2]
    return frame.filename, frame.lineno


def _mapping(what: str, given: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise DeclarationError(f"{what} must be a dict, not {given!r}")
    return dict(given or {})
