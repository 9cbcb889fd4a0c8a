"""The axes of an operator: which cases it can have, and which it declares."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from .checks import listed, require_among
from .errors import DeclarationError, Refusal

Value = bool | int | float | str
Point = dict[str, Value]
Allowed = range | list[int]
Setting = Value | list[str] | None

LARGEST_SIZE = 2**40
ANY_SIZE = range(LARGEST_SIZE + 1)
USUAL_TYPES = ("bf16", "fp16", "fp32")
VALUE_KINDS = ("normal", "large", "small", "offset")
# What they do to standard normal draws. Only fp32 holds a shifted one well enough.
SCALES, SHIFTS = {"large": 30, "small": 1e-3}, {"offset": 100}


@dataclass(frozen=True)
class Space:
    sizes: dict[str, Allowed]
    usual: dict[str, int]  # Of each size.
    parameters: dict[str, Setting]  # A default, or the choices with the default first.
    dtypes: list[str]
    cases: list[Point] = field(default_factory=list)  # Whole, with a dtype.
    fixed: frozenset[str] = frozenset()  # Sizes that no sweep varies.
    kinds: Sequence[str] = VALUE_KINDS

    @property
    def value_kinds(self) -> Sequence[str]:
        """None for an operator that has an axis of its own named `values`."""
        return () if "values" in self.sizes or "values" in self.parameters else self.kinds

    @property
    def usual_point(self) -> Point:
        return {"dtype": self.dtypes[0], **self.usual}

    def with_cases(self, cases: Sequence[Mapping[str, Value]]) -> "Space":
        return replace(self, cases=[{**self.usual_point, **case} for case in cases or [{}]])

    def values_in(self, words: Mapping[str, Value]) -> str:
        return str(words.get("values", "normal")) if self.value_kinds else "normal"

    def typed(self, words: Mapping[str, Value]) -> dict[str, Value | None]:
        """Every size and parameter of a case, in its own Python type."""
        axes: dict[str, Value | None] = {name: int(words.get(name, usual)) for name, usual in self.usual.items()}
        for name, allowed in self.sizes.items():
            if axes[name] not in allowed:
                raise Refusal(f"{name} must be {_described(allowed)}, not {axes[name]}")
        for name, setting in self.parameters.items():
            usual = setting[0] if isinstance(setting, list) else setting
            axes[name] = _as_type_of(usual, name, words[name]) if name in words else usual
        return axes


def at_least(allowed: Allowed, size: int) -> int:
    """The least allowed size from `size` on, or the largest."""
    if isinstance(allowed, range):
        return allowed[min(max(-((allowed.start - size) // allowed.step), 0), len(allowed) - 1)]
    return next((one for one in allowed if one >= size), allowed[-1])


def allowed_sizes(name: str, sizes: range | Sequence[int]) -> Allowed:
    allowed = sizes if isinstance(sizes, range) else sorted(sizes) if isinstance(sizes, list | tuple | set) else []
    ends = [*allowed[:1], *allowed[-1:]] if isinstance(allowed, range) else allowed
    if not ends or ends != sorted(ends) or not all(type(size) is int and 0 <= size <= LARGEST_SIZE for size in ends):
        raise DeclarationError(f"the sizes of {name} must be a list or a rising range of integers from 0 to 2^40")
    return allowed


def checked_settings(declared: Mapping[str, Setting]) -> dict[str, Setting]:
    settings = dict(declared)
    for name, value in settings.items():
        if isinstance(value, str):
            settings[name] = [value]
        elif isinstance(value, list | tuple) and value:
            settings[name] = listed(f"the choices of {name}", value)
        elif not isinstance(value, int | float) or not math.isfinite(value):
            raise DeclarationError(f"the parameter {name} needs a finite number, a bool or a list of choices")
    return settings


def parse_case(text: str, sizes: Mapping[str, Allowed], parameters: Mapping[str, Setting]) -> Point:
    case: Point = {}
    for word in text.split():
        name, _, value = word.partition("=")
        require_among(f"the case {text!r}", [name], [*sizes, *parameters, "dtype"])
        setting = parameters.get(name, 0)
        if isinstance(setting, list):
            require_among(f"the case {text!r}", [value], setting)
        if name == "dtype" or isinstance(setting, list):
            case[name] = value
            continue
        try:
            digits = {"true": "1", "false": "0"}.get(value.lower(), value) if isinstance(setting, bool) else value
            case[name] = number = int(digits) if isinstance(setting, int) else float(digits)
        except ValueError:
            number = math.nan
        if not math.isfinite(number) or (name in sizes and number not in sizes[name]):
            raise DeclarationError(f"the case {text!r} has {word}, which is no value that {name} can have")
    return case


def _described(allowed: Allowed) -> str:
    if isinstance(allowed, range):
        return f"from {allowed[0]} to {allowed[-1]} in steps of {allowed.step}"
    return f"one of {', '.join(map(str, allowed))}"


def _as_type_of(usual: Value | None, name: str, word: Value) -> Value:
    if isinstance(usual, str):
        return word
    number = float(word)
    if isinstance(usual, float) or (usual is None and not number.is_integer()):
        return number
    if not number.is_integer() or (isinstance(usual, bool) and number not in (0, 1)):
        raise Refusal(f"{name} must be {'0 or 1' if isinstance(usual, bool) else 'a whole number'}, not {word}")
    return bool(number) if isinstance(usual, bool) else int(number)
