"""Passes arguments to a user's function by name, and names what it returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..checks import arguments_of
from ..errors import Misuse


def keywords_for(
    function: Callable[..., Any], always: Mapping[str, Any], if_named: Mapping[str, Any]
) -> dict[str, Any]:
    """`**keywords` gets `always`. What the case lacks is None, unless the function has a default for it."""
    arguments = arguments_of(function)
    offered = {**if_named, **always}
    keywords = dict(always) if "**" in arguments else {}
    return keywords | {name: offered.get(name) for name, required in arguments.items() if required or name in offered}


def leaves_of(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """What dicts, lists and tuples hold, under names such as "weights.0"."""
    if not isinstance(tree, Mapping | list | tuple):
        yield path, tree
        return
    for key, branch in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
        yield from leaves_of(branch, f"{path}.{key}" if path else str(key))


def with_leaves(tree: Any, leaves: Mapping[str, Any], path: str = "") -> Any:
    """A tree of the same form, with those leaves replaced."""

    def branch(key: Any, old: Any) -> Any:
        return with_leaves(old, leaves, f"{path}.{key}" if path else str(key))

    if isinstance(tree, Mapping):
        return {key: branch(key, old) for key, old in tree.items()}
    if not isinstance(tree, list | tuple):
        return leaves.get(path, tree)
    branches = [branch(key, old) for key, old in enumerate(tree)]
    return type(tree)(*branches) if hasattr(tree, "_fields") else type(tree)(branches)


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
    if (list(shape) or [1]) != (list(wanted) or [1]):
        raise Misuse(f"it returned {name} with shape {tuple(shape)}, not {tuple(wanted)}")
