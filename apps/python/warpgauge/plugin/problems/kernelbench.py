"""A KernelBench problem is a file with Model, get_inputs and get_init_inputs. A solution has ModelNew."""

import ast
import copy
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ..checks import arguments_of
from ..declared import Function, Kernel
from ..errors import Misuse
from ..examples import ExampleOperator, Instance, Opinion, Values
from ..host.arrays import blocks_of, finite_rms
from ..host.registry import import_file
from ..pytorch.precision import tf32
from ..pytorch.tensors import NARROW, tensors_in
from ..space import ANY_SIZE, VALUE_KINDS, Space

MODEL_SEED = 42
# Both the relative and the absolute tolerance of KernelBench's allclose.
ALLCLOSE = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 1e-2}


def is_problem(path: Path) -> bool:
    return path.suffix == ".py" and b"get_inputs" in path.read_bytes()


def _assignments(tree: ast.Module) -> Iterator[tuple[str, ast.expr]]:
    """Each global name with its value, through `a = b = 1` and `a, b = 1, 2`."""
    for statement in tree.body:
        if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
            continue
        for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
            is_unpacked = isinstance(target, ast.Tuple) and isinstance(statement.value, ast.Tuple)
            pairs = zip(target.elts, statement.value.elts, strict=False) if is_unpacked else [(target, statement.value)]  # type: ignore[attr-defined]
            yield from ((name.id, value) for name, value in pairs if isinstance(name, ast.Name))


def _names_in(node: ast.AST) -> set[str]:
    return {one.id for one in ast.walk(node) if isinstance(one, ast.Name)}


def _integers(tree: ast.Module) -> dict[str, int]:
    """Those that follow from other globals are no axes, and are worked out anew."""
    integers: dict[str, int] = {}
    for name, value in _assignments(tree):
        integers.pop(name, None)
        if not _names_in(value) and type(number := eval(ast.unparse(value), {"__builtins__": {}})) is int:
            integers[name] = number
    return integers


def _globals_behind(tree: ast.Module, function: str) -> set[str]:
    sources = [*_assignments(tree), *((one.name, one) for one in tree.body if isinstance(one, ast.FunctionDef))]
    names = {function}
    for _ in sources:
        names |= {name for source, node in sources if source in names for name in _names_in(node)}
    return names


def _module_at(path: Path, text: bytes, axes: Values) -> ModuleType:
    """Runs the file with each axis set again after every statement that sets it."""
    tree, body = ast.parse(text, str(path)), []
    for statement in tree.body:
        assigned = {name for name, _ in _assignments(ast.Module([statement], []))}
        body += [statement, *(ast.parse(f"{name} = {axes[name]}").body[0] for name in assigned & axes.keys())]
    module = sys.modules["kernelbench_problem"] = ModuleType("kernelbench_problem")
    module.__file__ = str(path)
    exec(compile(ast.Module(body, []), str(path), "exec", dont_inherit=True), vars(module))
    return module


@dataclass(frozen=True)
class Recipe:
    """How a problem builds its model, and so each solution's."""

    module: ModuleType
    dtype: torch.dtype
    device: torch.device

    def build(self, kind: type) -> torch.nn.Module:
        with self.device:
            torch.manual_seed(MODEL_SEED)
            arguments = self.module.get_init_inputs()
            torch.manual_seed(MODEL_SEED)
            return kind(*arguments).to(self.device, self.dtype).requires_grad_(False)


def _as_function(model: torch.nn.Module) -> Function:
    def forward(**values: Any) -> Any:
        with torch.no_grad():
            return model(*values.values())

    return forward


def _with_default_settings(model: torch.nn.Module, allows_tf32: bool) -> Function:
    """PyTorch allows convolutions TF32 and products not, whatever a solution has set since."""
    function = _as_function(model)

    def forward(**values: Any) -> Any:
        with tf32(convolutions=allows_tf32, products=False):
            return function(**values)

    return forward


def _allclose(want: Any, got: Values, tolerance: float) -> Opinion:
    checker = f"KernelBench's allclose at {tolerance:g}"
    wanted = list(tensors_in(want).values())
    for one, other in zip(got.values(), wanted, strict=True):
        for block, wanted_block in zip(blocks_of(one), blocks_of(other), strict=True):
            if not torch.allclose(wanted_block, block, rtol=tolerance, atol=tolerance):
                gap = float((block.double() - wanted_block.double()).abs().max())
                return Opinion(False, checker, f"it is {gap:.2g} from PyTorch's result")
    rms = min(map(finite_rms, wanted))
    return Opinion(True, checker, f"that absolute tolerance is wide for outputs of RMS {rms:.2g}" if rms < 1 else "")


def _instance(path: Path, text: bytes, axes: Values, dtype: torch.dtype, models: dict[Any, Any]) -> Instance:
    recipe = Recipe(_module_at(path, text, axes), dtype, torch.get_default_device())
    key = repr(recipe.module.get_init_inputs()), dtype, recipe.device
    if key not in models:  # A sweep changes the inputs' sizes, and seldom the model.
        models.clear()
        model = recipe.build(recipe.module.Model)
        models[key] = model, cache(lambda wide: copy.deepcopy(model).to(wide))
    model, widened = models[key]
    names = list(arguments_of(model.forward))

    def example(_: int) -> Values:
        inputs = recipe.module.get_inputs()
        cast = [x.to(dtype) if isinstance(x, Tensor) and x.dtype in NARROW else x for x in inputs]
        return {names[at] if len(names) >= len(cast) else f"input{at}": x for at, x in enumerate(cast)}

    reference = _with_default_settings(model, allows_tf32=True)
    return Instance(
        example=example,
        function=reference,
        widened=lambda wide: _with_default_settings(widened(wide), allows_tf32=wide == torch.float64),
        weight_bytes=sum(x.numel() * x.element_size() for x in model.parameters()),
        own_check=lambda values, got, _: _allclose(
            reference(**values), got, ALLCLOSE.get(dtype, min(ALLCLOSE.values()))
        ),
        context=recipe,
    )


def operator_of(path: Path, name: str) -> ExampleOperator:
    """Reads the file without running it."""
    text = path.read_bytes()
    tree = ast.parse(text, str(path))
    defined = {one.name for one in tree.body if isinstance(one, ast.FunctionDef | ast.ClassDef)}
    if missing := {"Model", "get_inputs", "get_init_inputs"} - defined - {name for name, _ in _assignments(tree)}:
        raise Misuse(f"it lacks {', '.join(sorted(missing))}")
    integers = _integers(tree)
    sizes = {name: value for name, value in integers.items() if value > 0 and not name.startswith("_")}
    free = _globals_behind(tree, "get_inputs") - _globals_behind(tree, "get_init_inputs")
    # Inputs from [0, 1) leave ReLU and its kind untested, so the sweep also gives them signs.
    kinds = ("normal", "signed", *(VALUE_KINDS[1:] if b"randn" in text else ()))
    others: dict[str, Any] = {name: value for name, value in integers.items() if value <= 0}
    space = Space(dict.fromkeys(sizes, ANY_SIZE), sizes, others, ["fp32"], [], frozenset(sizes.keys() - free), kinds)
    models: dict[Any, Any] = {}
    return ExampleOperator(
        name=name,
        summary="a KernelBench problem",
        place=(str(path), 1),
        space=space.with_cases([]),
        at=lambda axes, dtype: _instance(path, text, axes, dtype, models),
        takes_dtype=True,
        checked_cases=[space.usual_point],
        is_problem=True,
    )


def kernel_of(op: ExampleOperator, path: Path, name: str) -> Kernel:
    """A problem may stand as its own solution."""
    is_own = path.samefile(op.place[0])
    load: Callable[[], ModuleType] = cache(lambda: import_file(path, f"solution_{name}"))

    def build(instance: Instance) -> Function:
        kind = instance.context.module.Model if is_own else getattr(load(), "ModelNew", None)
        if kind is None:
            raise Misuse(f"{path} has no ModelNew")
        return _as_function(instance.context.build(kind))

    return Kernel(op=op.name, name=name, place=(str(path), 1), build=build, load=load, role="solution")
