"""What the program has told this process."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..errors import Refusal


@dataclass(frozen=True)
class Element:
    name: str
    long_name: str  # As NumPy and PyTorch have it.
    bytes: int
    is_floating: bool  # And judged within a tolerance, which 8-bit types are not.
    tolerance: float
    step: float
    largest: float


@dataclass
class Program:
    elements: list[Element] = field(default_factory=list)
    tf32_tolerance: float = 0
    memory: float = 0
    # Shows that a long request has not hung. Only for the thread that serves it.
    sign_of_life: Callable[[], None] = lambda: None


program = Program()


def element(spelling: Any) -> Element:
    """From a name or a PyTorch type."""
    name = str(spelling).removeprefix("torch.")
    for one in program.elements:
        if name in (one.name, one.long_name):
            return one
    raise Refusal(f"unknown dtype {name!r}; choose from {', '.join(one.name for one in program.elements)}")
