"""A GPU MODE problem is a folder with task.yml and reference.py. A solution has custom_kernel."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from ..declared import Function, Kernel
from ..errors import Misuse, Skip, in_one_line
from ..examples import ExampleOperator, Instance, Opinion, Values
from ..host.registry import import_file
from ..space import ANY_SIZE, VALUE_KINDS, Point, Setting, Space

# Some problems add the seed to their values, so other draws stay near it.
SEED_SPREAD = 9973
LONGEST_REMARK = 200


def is_problem(path: Path) -> bool:
    return (path / "task.yml").is_file()


def _read_yaml(path: Path) -> Any:
    if importlib.util.find_spec("yaml") is None:
        raise Misuse(f"reading {path.name} needs PyYAML, which {sys.executable} lacks")
    return importlib.import_module("yaml").safe_load(path.read_bytes())


class Files:
    """Lets a problem import the files that its task.yml lists, by the names that it gives them."""

    def __init__(self, folder: Path, task: dict[str, Any]) -> None:
        listed = [one for one in task["files"] if one["name"].endswith(".py") and not one["source"].startswith("@")]
        self.sources = {Path(one["name"]).stem: (folder / one["source"]).resolve() for one in listed}

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        return importlib.util.spec_from_file_location(name, self.sources[name]) if name in self.sources else None

    def reference(self) -> ModuleType:
        """Each problem has a worker of its own, so no other's modules of these names are in the way."""
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
            sys.dont_write_bytecode = True
        return importlib.import_module("reference")


def _obstacle(folder: Path, task: dict[str, Any]) -> str:
    """A competition's file, two folders up, names the GPUs of its problems."""
    if task.get("multi_gpu"):
        return "the problem is for several GPUs"
    gpus = list(task.get("gpus") or [])
    for path in folder.parent.parent.glob("*.yaml"):
        competition = _read_yaml(path)
        for entry in competition.get("problems", []) if isinstance(competition, dict) else []:
            gpus += entry.get("gpus", []) if entry.get("directory") == f"{folder.parent.name}/{folder.name}" else []
    is_foreign = bool(gpus) and all(str(gpu).startswith("MI") for gpu in gpus)
    return f"the problem is for another vendor's GPU ({', '.join(sorted(set(gpus)))})" if is_foreign else ""


def _own_check(reference: ModuleType, data: Any, output: Any) -> Opinion:
    try:
        said = reference.check_implementation(data, output)
    except Exception as error:
        said = in_one_line(error)
    # Older problems return only the complaint.
    passes, remark = said if isinstance(said, tuple) else (not said, said)
    remark = "" if passes else " ".join(str(remark).split())[:LONGEST_REMARK]
    return Opinion(bool(passes), "the problem's check_implementation", remark)


def _space(specs: list[dict[str, Any]]) -> tuple[Space, list[Point], dict[str, dict[str, Any]]]:
    """Also gives the specs as cases, and what the words stand for on axes whose values are no numbers."""
    usual: dict[str, int] = {}
    settings: dict[str, Setting] = {}
    meanings: dict[str, dict[str, Any]] = {}

    def word(value: Any) -> str:
        return "x".join(map(word, value)) if isinstance(value, list) else "_".join(str(value).replace(",", " ").split())

    for name in dict.fromkeys(name for spec in specs for name in spec):
        values = [spec[name] for spec in specs if name in spec]
        is_always_set = len(values) == len(specs)
        if is_always_set and all(type(value) is int and value in ANY_SIZE for value in values):
            usual[name] = values[0]
        elif is_always_set and all(type(value) in (int, float) for value in values):
            settings[name] = float(values[0])
        else:
            meanings[name] = {word(value): value for value in values}
            settings[name] = [*([] if is_always_set else ["default"]), *meanings[name]]
    cases = [
        {"dtype": "fp32"} | {name: word(value) if name in meanings else value for name, value in spec.items()}
        for spec in specs
    ]
    return Space(dict.fromkeys(usual, ANY_SIZE), usual, settings, ["fp32"]), cases, meanings


def operator_of(folder: Path, name: str) -> ExampleOperator:
    """Reads the folder without running it."""
    task = _read_yaml(folder / "task.yml")
    if obstacle := _obstacle(folder, task):
        raise Skip(obstacle)
    tests, benchmarks = task.get("tests") or [], task.get("benchmarks") or []
    if not tests and not benchmarks:
        raise Misuse("its task.yml has no tests and no benchmarks")
    space, cases, meanings = _space([*tests, *benchmarks])
    checked, files = cases[: len(tests)] or cases, Files(folder, task)

    def at(axes: Values, _: Any) -> Instance:
        reference = files.reference()
        if missing := [name for name in ("generate_input", "ref_kernel") if not hasattr(reference, name)]:
            raise Misuse(f"its reference.py has no {missing[0]}")
        spec = {name: value for name, value in axes.items() if name not in meanings}
        spec |= {name: known[axes[name]] for name, known in meanings.items() if axes[name] in known}

        def example(seed: int) -> Values:
            reseeded = {"seed": spec["seed"] + (seed - 1) % SEED_SPREAD} if "seed" in spec else {}
            return {"data": reference.generate_input(**spec | reseeded)}

        def own_check(values: Values, got: Values, as_returned: Callable[[Values], Any]) -> Opinion:
            return _own_check(reference, values["data"], as_returned(got))

        has_check = hasattr(reference, "check_implementation")
        return Instance(
            example=example, function=_by_name(reference.ref_kernel), own_check=own_check if has_check else None
        )

    return ExampleOperator(
        name=name,
        summary="a GPU MODE problem",
        place=(str(folder / "task.yml"), 1),
        space=space.with_cases(cases[len(tests) :] or cases),
        at=at,
        takes_dtype=False,
        checked_cases=checked,
        is_problem=True,
        frees_inputs=True,
        # Its sizes have limits that only its own tests show.
        sweep=[case | ({"values": kind} if kind != "normal" else {}) for kind in VALUE_KINDS for case in checked],
    )


def _by_name(function: Function) -> Function:
    return lambda data: function(data)


def kernel_of(op: ExampleOperator, path: Path, name: str) -> Kernel:
    """A problem's reference.py may stand as its solution."""
    is_own = path.parent.samefile(Path(op.place[0]).parent) and path.name == "reference.py"
    load: Callable[[], ModuleType] = cache(
        lambda: sys.modules["reference"] if is_own else import_file(path, "submission")
    )

    def build(_: Instance) -> Function:
        function = getattr(load(), "ref_kernel" if is_own else "custom_kernel", None)
        if function is None:
            raise Misuse(f"{path} has no custom_kernel")
        return _by_name(function)

    return Kernel(op=op.name, name=name, place=(str(path), 1), build=build, load=load, role="solution")
