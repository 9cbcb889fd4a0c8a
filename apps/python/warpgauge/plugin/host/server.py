"""Answers the program's requests, which are JSON."""

import ctypes
import faulthandler
import json
import os
import signal
import warnings
from pathlib import Path
from typing import Any

from ..declared import kernels, operators
from ..errors import Refusal, Skip, is_out_of_memory, lack_of_memory, with_traceback
from ..examples import ExampleOperator
from ..symbolic import SymbolicOperator
from . import registry
from .cases import Case, Request
from .facts import Element, program
from .numpy_cases import NumpyCase
from .session import Session, prepare

Reply = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)
Serve = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_size_t, Reply, ctypes.c_void_p)
Fork = ctypes.CFUNCTYPE(ctypes.c_int)
ABOUT_A_CASE = ("draw", "hand_over", "solve", "hold", "remarks")
ABOUT_A_KERNEL = ("prepare", "stage", "run", "collect")


class Server:
    """A method for each request that its case does not answer."""

    def __init__(self) -> None:
        self.cases: dict[int, Case] = {}
        self.session: Session | None = None

    def answer(self, request: Request) -> Any:
        return getattr(self.cases[request["case"]] if request["do"] in ABOUT_A_CASE else self, request["do"])(request)

    def preload(self, request: Request) -> None:
        registry.preload([one["path"] for one in request["files"]["plugins"]], bool(request["files"]["problems"]))

    def enter(self, request: Request) -> None:
        program.elements = [Element(**row) for row in request["elements"]]
        program.tf32_tolerance, program.memory = request["tf32_tolerance"], request["memory"]
        if request["last_words"] >= 0:
            faulthandler.enable(request["last_words"])
            faulthandler.register(signal.SIGUSR1, request["last_words"], chain=True)

    def load(self, request: Request) -> None:
        registry.load(Path(request["path"]))

    def complete(self, request: Request) -> None:
        if request["problems"]:
            from ..problems.folders import declare_problems

            problems, solutions = ([Path(one["path"]) for one in request[key]] for key in ("problems", "solutions"))
            declare_problems(problems, solutions, request["taken"])
        registry.complete()

    def describe(self, _: Request) -> dict[str, Any]:
        return registry.describe()

    def propose(self, request: Request) -> Any:
        return registry.propose(operators[request["op"]], request["kind"], request["seed"])

    def open(self, request: Request) -> dict[str, Any]:
        op = operators[request["op"]]
        if isinstance(op, SymbolicOperator):
            case: Case = NumpyCase(op, request)
        else:
            from ..pytorch.cases import open_case

            assert isinstance(op, ExampleOperator)
            case = open_case(op, request)
        self.cases[request["case"]] = case
        return case.opened()

    def work(self, request: Request) -> dict[str, Any]:
        return self.cases[request["case"]].work()

    def close(self, request: Request) -> None:
        if case := self.cases.pop(request["case"], None):
            case.close()

    def prepare(self, request: Request) -> None:
        prepare(kernels[request["kernel"]])

    def stage(self, request: Request) -> None:
        if binding := request.get("binding"):
            self.session = self.session or Session(kernels[binding["kernel"]], self.cases.get(binding["case"]), binding)
            self.session.bind(request["call"], binding)
        assert self.session
        self.session.bindings[request["call"]].stage()

    def collect(self, request: Request) -> None:
        assert self.session
        self.session.bindings[request["call"]].collect()

    def capture(self, request: Request) -> None:
        assert self.session
        (self.session.begin_capture if request["begins"] else self.session.capture.close)()

    def release(self, _: Request) -> None:
        session, self.session = self.session, None
        if session:
            session.close()


def _failure(action: str, error: BaseException) -> dict[str, str]:
    # Triton raises the second for a config that does not fit this GPU.
    if isinstance(error, Skip) or type(error).__name__ == "OutOfResources":
        return {"skip": str(error) or "the kernel declines this case"}
    if is_out_of_memory(error):
        return {"refusal": str(lack_of_memory("the kernel" if action in ABOUT_A_KERNEL else "the check", error))}
    is_kernels = action in ABOUT_A_KERNEL and not isinstance(error, Refusal)
    return {"fault" if is_kernels else "refusal": with_traceback(error)}


server = Server()


@Serve
def serve(text: bytes | None, call: int, reply: Any, context: int) -> None:
    """No text means that a kernel is being timed: nothing is parsed, and only a failure is answered."""
    request = {"do": "run"}
    try:
        if text is None:
            server.session.bindings[call].run()  # type: ignore[union-attr]
            return
        request = json.loads(text)
        program.sign_of_life = lambda: reply(context, None)
        answer = json.dumps({"result": server.answer(request)}, ensure_ascii=False, allow_nan=False)
    except BaseException as error:  # sys.exit in a kernel is one more failure.
        answer = json.dumps(_failure(request["do"], error), ensure_ascii=False)
    reply(context, answer.encode(errors="replace"))


@Fork
def fork() -> int:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # NumPy's threads are idle here, and its library is made to be forked.
            return os.fork()
    except OSError:
        return -1


class Host(ctypes.Structure):
    _fields_ = (("serve", Serve), ("fork", Fork))


HOST = Host(serve, fork)
