"""One kernel on one case, with a binding for each set of buffers."""

import importlib.util
import sys
from contextlib import ExitStack
from typing import Any

from ..declared import Kernel
from ..errors import Skip
from .bindings import Binding, NumpyBinding
from .cases import Case, Request

# Past its limit, torch.compile runs a function eagerly or raises, and a sweep has many more shapes than that.
RECOMPILE_LIMITS = ("recompile_limit", "cache_size_limit")
NO_LIMIT = 1 << 20


def prepare(kernel: Kernel) -> None:
    if kernel.device != "cpu":
        if importlib.util.find_spec("torch") is None:
            raise Skip(f'a kernel on "{kernel.device}" needs PyTorch, which is not installed')
        importlib.import_module("..pytorch.bindings", __package__)
    kernel.load()


def _lift_recompile_limits() -> None:
    if dynamo := sys.modules.get("torch._dynamo"):
        name = next(name for name in RECOMPILE_LIMITS if hasattr(dynamo.config, name))
        setattr(dynamo.config, name, NO_LIMIT)
        setattr(dynamo.config, f"accumulated_{name}", NO_LIMIT)


class Session:
    def __init__(self, kernel: Kernel, case: Case | None, request: Request) -> None:
        self.kernel, self.signature = kernel, getattr(case, "signature", None)
        instance: Any = getattr(case, "instance", None)
        self.instance = instance
        self.on_gpu = request["stream"] != 0  # The emulated GPU has no stream, and its memory is the host's.
        self.bindings: dict[int, Binding] = {}
        self.capture, self.pool = ExitStack(), None
        if self.on_gpu:
            from ..pytorch.tensors import use_stream

            use_stream(request["stream"])
        # Earlier shapes would have made it compile for any size, which is slower. The first reset imports for seconds.
        if request["is_timed"] and (dynamo := sys.modules.get("torch._dynamo")) and dynamo.utils.counters:
            dynamo.reset()
        own = self.instance.context.forward if kernel.is_backward else self.instance
        self.function: Any = kernel.build(own) if kernel.build else kernel.function

    def bind(self, call: int, request: Request) -> None:
        _lift_recompile_limits()
        arguments = self.kernel, self.function, request, self.signature
        if self.kernel.device == "cpu":
            self.bindings[call] = NumpyBinding(*arguments)
            return
        from ..pytorch.bindings import BackwardBinding, TorchBinding

        is_backward = self.kernel.is_backward
        self.bindings[call] = BackwardBinding(self.instance, *arguments) if is_backward else TorchBinding(*arguments)

    def begin_capture(self) -> None:
        """A graph keeps writing to what was allocated as it was captured, so nothing else may be given that memory."""
        if self.on_gpu:
            torch = sys.modules["torch"]
            self.pool = torch.cuda.MemPool()
            self.capture.enter_context(torch.cuda.use_mem_pool(self.pool))
            # The pool serves this thread only, and autograd would work in another.
            self.capture.enter_context(torch.autograd.set_multithreading_enabled(False))

    def close(self) -> None:
        self.capture.close()
        self.bindings.clear()
        self.function = self.pool = None
        if self.on_gpu:
            sys.modules["torch"].cuda.empty_cache()  # The program allocates the next buffers itself.
