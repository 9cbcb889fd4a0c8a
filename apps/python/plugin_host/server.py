"""Answers the program's requests, which are JSON."""

import ctypes
import faulthandler
import importlib.util
import json
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

from warpgauge.plugin import DeclarationError, Skip, arguments_of, declared_kernels, declared_operators

from . import operators
from .calling import Misuse
from .kernels import Binding, bind
from .memory import as_array

Request = dict[str, Any]
Reply = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)
OWN_FILES = ("<warpgauge", "<frozen importlib")

bindings: dict[int, Binding] = {}


def load(request: Request) -> None:
    """As a module, so that a file which another has imported declares nothing twice."""
    path = Path(request["path"]).resolve()
    if any(vars(module).get("__file__") == str(path) for module in list(sys.modules.values()) if module):
        return
    name = path.stem if path.stem not in sys.modules and "." not in path.stem else f"plugin_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    before = len(declared_operators) + len(declared_kernels)
    spec.loader.exec_module(module)
    if len(declared_operators) + len(declared_kernels) == before:
        raise Misuse("it declares nothing with @kernel or @operator")


def describe(_: Request) -> dict[str, Any]:
    described = []
    for op in declared_operators:
        try:
            described.append(operators.describe(op))
        except Misuse as misuse:
            raise Misuse(f"{op.place[0]}:{op.place[1]}: {misuse}") from None
    kernels = [
        {"op": one.op, "name": one.name, "place": one.place, "on_gpu": one.device == "cuda"}
        | {"dtypes": one.dtypes or [], "omits": one.omits, "arguments": arguments_of(one.function)}
        for one in declared_kernels
    ]
    return {"operators": described, "kernels": kernels}


def generate(request: Request) -> list[str]:
    made = operators.generate(
        declared_operators[request["op"]], request["seed"], request["sizes"], request["parameters"]
    )
    operators.store(made, request["inputs"])
    return list(made)


def solve(request: Request) -> None:
    inputs = {name: as_array(buffer) for name, buffer in request["inputs"].items()}
    op = declared_operators[request["op"]]
    operators.store(operators.solve(op, inputs, request["sizes"], request["parameters"]), request["outputs"])


def flops(request: Request) -> float:
    return operators.flops(declared_operators[request["op"]], request["sizes"], request["parameters"])


def stage(request: Request) -> None:
    if request["call"] not in bindings:
        bindings[request["call"]] = bind(declared_kernels[request["kernel"]], request)
    bindings[request["call"]].stage()


def collect(request: Request) -> None:
    bindings[request["call"]].collect()


def release(_: Request) -> None:
    bindings.clear()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()  # The program allocates the next case's buffers itself.


HANDLERS = {handler.__name__: handler for handler in (load, describe, generate, solve, flops, stage, collect, release)}


def explain(error: BaseException) -> str:
    if isinstance(error, Misuse):
        return str(error)
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(OWN_FILES)]
    if isinstance(error, DeclarationError) and report.stack:
        return f"{report.stack[-1].filename}:{report.stack[-1].lineno}: {error}"
    headline = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
    return f"{headline}\n{''.join(report.format()).rstrip()}"


@ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_size_t, Reply, ctypes.c_void_p)
def serve(text: bytes | None, call: int, reply: Any, context: int) -> None:
    """No text means that a kernel is being timed: nothing is parsed, and only a failure is answered."""
    try:
        if text is None:
            return bindings[call].run()
        request = json.loads(text)
        answer: dict[str, Any] = {"result": HANDLERS[request["do"]](request)}
    except Skip as skip:
        answer = {"skip": str(skip) or "the kernel declines this case"}
    except BaseException as error:  # sys.exit in a kernel is one more failure.
        answer = {"error": explain(error)}
    reply(context, json.dumps(answer, ensure_ascii=False).encode(errors="backslashreplace"))


def start(entry_address: int, last_words: int) -> None:
    sys.dont_write_bytecode = True
    if last_words >= 0:
        faulthandler.enable(last_words)
        faulthandler.register(signal.SIGUSR1, last_words, chain=True)
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(line_buffering=True)  # A worker ends without flushing.
    ctypes.c_void_p.from_address(entry_address).value = ctypes.cast(serve, ctypes.c_void_p).value
