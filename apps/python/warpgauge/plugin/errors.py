"""What can go wrong in a plug-in, and how it is put into words."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

OWN_FILES = (str(Path(__file__).parent), "<frozen importlib")


class DeclarationError(Exception):
    pass


class Skip(Exception):
    """A kernel raises this, with the reason, for a case that it does not serve."""


class Misuse(Exception):
    """A user's function broke a rule of the interface, so a traceback would show none of their code."""


class Refusal(Exception):
    """The case cannot be run, through no fault of a kernel."""


def is_out_of_memory(error: BaseException) -> bool:
    named = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return named or (isinstance(error, RuntimeError) and "can't allocate memory" in str(error))


def lack_of_memory(who: str, error: BaseException) -> Refusal:
    asked = re.search(r"allocate ([\d.]+ \w+)", str(error))
    total = re.search(r"capacity of ([\d.]+ \w+)", str(error))
    need = f"asks for {asked[1]} at once" if asked else "runs out of memory"
    return Refusal(f"the case is too large: {who} {need}{f', and the GPU has {total[1]}' if total else ''}")


def _headline(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    return [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(OWN_FILES)]


def place_of(error: BaseException) -> str:
    """The last line outside the installed packages."""
    frames = [frame for frame in _users_frames(error) if "-packages/" not in frame.filename]
    return f" ({frames[-1].filename}, line {frames[-1].lineno}, in {frames[-1].name})" if frames else ""


def in_one_line(error: BaseException) -> str:
    return str(error) if isinstance(error, Misuse | Refusal) else _headline(error) + place_of(error)


def with_traceback(error: BaseException) -> str:
    if isinstance(error, Misuse | Refusal):
        return str(error)
    frames = _users_frames(error)
    if isinstance(error, DeclarationError) and frames:
        return f"{frames[-1].filename}:{frames[-1].lineno}: {error}"
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = frames
    return f"{_headline(error)}\n{''.join(report.format()).rstrip()}"


@contextmanager
def blaming(function: str) -> Iterator[None]:
    """A fault in one of the operator's own functions is the declaration's, and no kernel's."""
    try:
        yield
    except (Skip, Refusal):
        raise
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error):
            raise lack_of_memory(f"the operator's {function}", error) from None
        raise Refusal(f"the operator's {function} failed: {in_one_line(error)}") from error
