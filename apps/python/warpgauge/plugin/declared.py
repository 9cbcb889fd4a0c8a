"""What the plug-ins of this process have declared."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Literal

from .space import Space

Place = tuple[str, int]
Function = Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class Operator:
    name: str
    summary: str
    place: Place
    space: Space
    reference: Function | None = None  # The function that was decorated.
    flops: Function | None = None
    bytes: Function | None = None
    tolerance: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Kernel:
    op: str
    name: str
    place: Place
    function: Function | None = None
    # In place of `function`: makes it from the operator at a case's axes.
    build: Function | None = None
    load: Callable[[], object] = lambda: None  # Slow work that a process does once.
    device: str = "any"
    dtypes: list[str] = field(default_factory=list)
    omits: list[str] = field(default_factory=list)
    setup: bool = False
    configs: Mapping[str, list[Any]] = field(default_factory=dict)
    # Only a "kernel" must give the same bits each time.
    role: Literal["kernel", "solution", "baseline", "on request"] = "kernel"
    is_backward: bool = False  # The function is the forward pass, and only autograd's way back through it counts.

    @property
    def variants(self) -> dict[str, dict[str, Any]]:
        """The keywords of each, by its name. A comma would split the name on a command line."""
        choices = [dict(zip(self.configs, values, strict=True)) for values in product(*self.configs.values())]
        return {
            "/".join(f"{key}={value}" for key, value in one.items()).replace(" ", "").replace(",", "x"): one
            for one in choices
            if one
        }


operators: list[Operator] = []
kernels: list[Kernel] = []
