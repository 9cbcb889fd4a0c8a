"""Finds the problems under some paths, and pairs solutions with them by name."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from ..declared import Kernel, kernels, operators
from ..errors import Refusal, Skip, in_one_line
from ..examples import ExampleOperator
from ..space import Space
from . import gpu_mode, kernelbench

OWN_NAMES = ("reference", "pytorch", "torch_compile")


def _in_natural_order(paths: Iterator[Path]) -> list[Path]:
    visible = (path for path in paths if not path.name.startswith((".", "__")))
    return sorted(visible, key=lambda path: [part.zfill(9) for part in re.split(r"(\d+)", path.name)])


def _problems_under(path: Path, is_named: bool = True) -> Iterator[tuple[ModuleType, Path]]:
    if path.name == "task.yml" and is_named:
        yield gpu_mode, path.parent
    elif gpu_mode.is_problem(path):
        yield gpu_mode, path
    elif path.is_dir():
        for child in _in_natural_order(path.iterdir()):
            yield from _problems_under(child, is_named=False)
    elif path.is_file() and (is_named or kernelbench.is_problem(path) or re.match(r"\d+_.*\.py$", path.name)):
        yield kernelbench, path


def _as_word(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII)


def _unusable(path: Path, name: str, error: Exception) -> ExampleOperator:
    """Its one row says why."""

    def at(*_: Any) -> NoReturn:
        raise error if isinstance(error, Skip) else Refusal(f"{path}: {in_one_line(error)}")

    space = Space({}, {}, {}, ["fp32"], kinds=()).with_cases([])
    return ExampleOperator(
        name=name,
        summary=in_one_line(error).removeprefix("Skip: "),
        place=(str(path), 1),
        space=space,
        at=at,
        takes_dtype=False,
        checked_cases=space.cases,
        is_problem=True,
        sweep=space.cases,
    )


def _solutions_of(problem: Path, folder: Path) -> Iterator[tuple[str, Path]]:
    """Each with a suffix for its name. The problem's own folder may be there too, as when there are several levels."""
    names = [f"{problem.stem}.py", f"{problem.name}/submission.py"]
    for path in (base / name for base in (folder / problem.parent.name, folder) for name in names):
        if path.is_file():
            yield "", path
            return
    level, number = re.fullmatch(r"level(\d+)", problem.parent.name), re.match(r"(\d+)_", problem.name)
    if level and number:  # As KernelBench's generator names them.
        paths = _in_natural_order(folder.glob(f"level_{level[1]}_problem_{number[1]}_sample_*_kernel.py"))
        yield from ((f"_{sample}" if (sample := path.stem.split("_")[5]) != "0" else "", path) for path in paths)


def _missing(op: ExampleOperator, name: str, folder: Path) -> Kernel:
    def load() -> NoReturn:
        raise Skip(f"{folder} has no solution for it")

    return Kernel(op=op.name, name=name, place=op.place, load=load, role="solution")


def declare_problems(paths: list[Path], solutions: list[Path], taken: list[str]) -> None:
    """`taken` has the names of the built-in operators and families."""
    for path in (*paths, *solutions):
        if not path.exists():
            raise Refusal(f"{path}: there is no such file or folder")
    found = list(dict.fromkeys(one for path in paths for one in _problems_under(path.resolve())))
    if not found:
        raise Refusal(f"{paths[0]} holds no KernelBench file and no folder with a task.yml")
    if len(found) > 1 and (files := [path for path in solutions if path.is_file()]):
        raise Refusal(f"{files[0]} is one solution, but there are {len(found)} problems; give a folder of solutions")
    namesakes = Counter(path.stem.lower() for _, path in found)
    for reader, path in found:
        name = _as_word(path.stem if namesakes[path.stem.lower()] == 1 else f"{path.parent.name}_{path.stem}")
        name = f"problem_{name}" if name.lower() in taken else name
        try:
            op = reader.operator_of(path, name)
        except Exception as error:
            op = _unusable(path, name, error)
        operators.append(op)
        for solution in map(Path.resolve, solutions):
            title = _as_word(solution.stem)
            title = "solution" if title in OWN_NAMES else title
            pairs = list(_solutions_of(path, solution)) if solution.is_dir() else [("", solution)]
            kernels.extend(reader.kernel_of(op, file, title + suffix) for suffix, file in pairs)
            if not pairs:
                kernels.append(_missing(op, title, solution))
