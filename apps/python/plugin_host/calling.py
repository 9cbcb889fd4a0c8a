"""Passes arguments to a user's function by name, and names what it returns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from warpgauge.plugin import arguments_of


class Misuse(Exception):
    """A user's function broke a rule of the interface, so a traceback would show none of their code."""


def keywords_for(
    function: Callable[..., Any], always: Mapping[str, Any], if_named: Mapping[str, Any]
) -> dict[str, Any]:
    """`**keywords` gets `always`. What the case lacks is None, unless the function has a default for it."""
    arguments = arguments_of(function)
    offered = {**always, **if_named}
    keywords = dict(always) if "**" in arguments else {}
    return keywords | {name: offered.get(name) for name, required in arguments.items() if required or name in offered}


def named_results(returned: Any, names: Sequence[str]) -> dict[str, Any]:
    if isinstance(returned, Mapping):
        results = dict(returned)
    else:
        values = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(values) != len(names):
            raise Misuse(f"it must return {', '.join(names)}, but returned {len(values)} value(s)")
        results = dict(zip(names, values, strict=True))
    for name in names:
        if results.get(name) is None:
            raise Misuse(f"it did not return the output {name}")
    return {name: results[name] for name in names}


def require_shape(name: str, shape: Sequence[int], wanted: Sequence[int]) -> None:
    if (list(shape) or [1]) != list(wanted):
        raise Misuse(f"it returned {name} with shape {tuple(shape)}, not {tuple(wanted)}")
