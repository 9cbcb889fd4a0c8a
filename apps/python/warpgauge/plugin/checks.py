"""Checks of what a declaration says."""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .errors import DeclarationError

NAME = "[A-Za-z][A-Za-z0-9_]*"


def arguments_of(function: Callable[..., Any]) -> dict[str, bool]:
    """Whether each named argument is required. `**keywords` counts as "**"."""
    return {
        "**" if one.kind is one.VAR_KEYWORD else name: one.default is one.empty and one.kind is not one.VAR_KEYWORD
        for name, one in inspect.signature(function).parameters.items()
        if one.kind is not one.VAR_POSITIONAL
    }


def listed(what: str, words: Sequence[str]) -> list[str]:
    if not isinstance(words, Iterable) or isinstance(words, str) or not all(isinstance(word, str) for word in words):
        raise DeclarationError(f"{what} must be a list of strings, not {words!r}")
    return list(words)


def require_name(name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(NAME, name):
        raise DeclarationError(f"the name {name!r} must be a letter followed by letters, digits and underscores")


def require_among(what: str, words: Iterable[Any], known: Sequence[str]) -> None:
    for word in words:
        if word not in known:
            raise DeclarationError(f"{what} has {word!r}, which is none of {', '.join(known)}")


def require_function(what: str, function: Any) -> None:
    if not callable(function):
        raise DeclarationError(f"{what} must be a function, not a {type(function).__name__}")


def require_arguments(function: Callable[..., Any] | None, known: Sequence[str]) -> None:
    if function is not None:
        required = [name for name, needed in arguments_of(function).items() if needed]
        require_among(f"the signature of {function.__name__}", required, known)


def type_names(names: Sequence[Any]) -> list[str]:
    """The program knows the types, and refuses any other name."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise DeclarationError(f"dtypes must be a list of strings, not {names!r}")
    if not names:
        raise DeclarationError("dtypes is empty")
    return [str(name) for name in names]
