"""Loads plug-ins, adds what their declarations imply, and describes it all to the program."""

import importlib.util
import math
import random
import re
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from ..checks import arguments_of
from ..declared import Kernel, Operator, kernels, operators
from ..errors import Misuse, Refusal
from ..examples import ExampleOperator
from ..space import Point
from ..symbolic import SymbolicOperator, Tensor, split_axis
from .facts import element
from .numpy_reference import is_integer
from .sweeps import Sweeper

NUMPY_TYPES = ("bf16", "fp16", "fp32", "int8", "int16", "int32", "int64", "uint8", "bool")
MOST_EXAMPLE_EDGES = 80


def preload(plugins: list[str], has_problems: bool) -> None:
    """Workers inherit these imports. A file that sets variables may need to do so first."""
    text = b"".join(Path(path).read_bytes() for path in plugins if Path(path).is_file())
    if (has_problems or re.search(rb"(import|from) +torch\b", text)) and b"environ" not in text:
        with suppress(Exception):  # The worker's own import will say what is wrong.
            importlib.import_module("torch._dynamo" if has_problems else "torch")


def import_file(path: Path, name: str) -> ModuleType:
    """With its folder on the path, and without leaving bytecode there."""
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return module


def load(path: Path) -> None:
    """As a module, so that a file which another has imported declares nothing twice."""
    if not path.is_file():
        raise Misuse("there is no such file")
    path = path.resolve()
    if any(vars(module).get("__file__") == str(path) for module in list(sys.modules.values()) if module):
        return
    before = len(operators) + len(kernels)
    import_file(path, path.stem if path.stem not in sys.modules and "." not in path.stem else f"plugin_{before}")
    if len(operators) + len(kernels) == before:
        raise Misuse("it declares nothing with @kernel or @operator")


def complete() -> None:
    for index, op in enumerate(operators):
        try:
            operators[index] = _with_known_types(op)
        except Refusal as error:
            raise Refusal(f"plug-in {op.place[0]}:{op.place[1]}: {error}") from None
    for op in [op for op in operators if isinstance(op, ExampleOperator)]:
        _add_references_as_kernels(op)
        if op.has_backward:
            from ..pytorch.backward import backward_of

            operators.append(backward := backward_of(op))
            own = [one.name for one in _kernels_of(backward)]
            serving = [one for one in _kernels_of(op) if one.device != "cpu" and one.name not in own]
            kernels.extend(replace(one, op=backward.name, omits=[], is_backward=True) for one in serving)


def _with_known_types(op: Operator) -> Operator:
    dtypes = list(dict.fromkeys(element(name).name for name in op.space.dtypes))
    if isinstance(op, SymbolicOperator):
        if not all(element(name).is_floating for name in dtypes):
            raise Refusal("dtypes must be floating types")
        for name, tensor in (op.inputs | op.outputs).items():
            _check_type(name, tensor, must_be_drawn=name in op.inputs and op.generate is None)
    return replace(op, space=replace(op.space, dtypes=dtypes))


def _check_type(name: str, tensor: Tensor, must_be_drawn: bool) -> None:
    if tensor.dtype not in (None, *NUMPY_TYPES):
        raise Refusal(f"the dtype of {name} is {tensor.dtype!r}, which is none of {', '.join(NUMPY_TYPES)}")
    if tensor.below is not None and not is_integer(tensor):
        raise Refusal(f"{name} has `below`, which is for integers")
    if must_be_drawn and is_integer(tensor) and tensor.below is None and tensor.dtype != "bool":
        raise Refusal(f"the integers of {name} need `below`, or a function `generate`")


def _kernels_of(op: Operator) -> list[Kernel]:
    return [one for one in kernels if one.op.lower() == op.name.lower()]


def _compiled(instance: Any) -> Any:
    import torch

    return torch.compile(instance.function, dynamic=False)


def _add_references_as_kernels(op: ExampleOperator) -> None:
    """They come first, so that nothing a kernel does to PyTorch's settings changes their times."""
    taken = [one.name for one in _kernels_of(op)]
    eager = Kernel(op=op.name, name="pytorch", place=op.place, build=lambda instance: instance.function)
    implied = [
        replace(eager, role="baseline" if taken else "solution"),
        replace(eager, name="torch_compile", build=_compiled, role="on request"),
    ]
    kernels[:0] = [one for one in implied if one.name not in taken]


def describe() -> dict[str, Any]:
    return {"operators": list(map(_described_operator, operators)), "kernels": list(map(_described_kernel, kernels))}


def _described_kernel(kernel: Kernel) -> dict[str, Any]:
    arguments = arguments_of(kernel.function) if kernel.function else {}
    fields = ("op", "name", "place", "device", "dtypes", "omits", "role", "is_backward")
    return {field: getattr(kernel, field) for field in fields} | {
        "dtypes": [element(name).name for name in kernel.dtypes],
        "variants": list(kernel.variants),
        "arguments": {name: needed for name, needed in arguments.items() if name not in kernel.configs},
    }


def _described_operator(op: Operator) -> dict[str, Any]:
    space = op.space
    described = {
        "name": op.name,
        "summary": op.summary,
        "place": op.place,
        "parameters": list(space.parameters.items()),
        "values": space.value_kinds,
        "cases": space.cases,
        "checked_cases": [],
        "declares_flops": op.flops is not None,
        "declares_bytes": op.bytes is not None,
        "has_example": isinstance(op, ExampleOperator),
    }
    if isinstance(op, ExampleOperator):
        own = {"takes_dtype": op.takes_dtype, "is_problem": op.is_problem, "checked_cases": op.checked_cases}
        return described | own | {"sizes": list(space.usual.items())}
    assert isinstance(op, SymbolicOperator)

    def slots(tensors: Any) -> list[dict[str, Any]]:
        return [{"name": name, "axes": one.axes, "dtype": one.dtype or ""} for name, one in tensors]

    return described | {
        # The first input gives a case its type.
        "inputs": slots(sorted(op.inputs.items(), key=lambda item: (None, *NUMPY_TYPES).index(item[1].dtype))),
        "outputs": slots(op.outputs.items()),
        "terms": {axis: split_axis(axis) for one in (op.inputs | op.outputs).values() for axis in one.axes},
        "symbols": [
            {"name": name, "default": space.usual[name]}
            | ({"range": [one[0], one[-1], one.step]} if isinstance(one, range) else {"list": one})
            for name, one in space.sizes.items()
        ],
    }


def propose(op: Operator, kind: str, seed: int) -> list[Point]:
    if isinstance(op, SymbolicOperator):
        tensors = (op.inputs | op.outputs).values()
        sweeper = Sweeper(op.space, lambda at: sum(math.prod(one.shape_at(at)) for one in tensors), random.Random(seed))
    else:
        assert isinstance(op, ExampleOperator)
        if op.sweep:
            return {"edges": op.sweep, "realistic": op.space.cases, "small": op.checked_cases[:1]}[kind]
        from ..pytorch.sizing import measurer, weight_bytes

        sweeper = Sweeper(op.space, measurer(op), random.Random(seed), MOST_EXAMPLE_EDGES)
        if kind == "small" and op.space.fixed:
            return [sweeper.with_small_weights(lambda at: sweeper.elements(at) and weight_bytes(op, at))]
    return [sweeper.small] if kind == "small" else sweeper.edges() if kind == "edges" else sweeper.realistic()
