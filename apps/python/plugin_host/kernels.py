"""Calls a kernel on one set of buffers. Only `run` is timed."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from warpgauge.plugin import DeclaredKernel, Skip, arguments_of

from .calling import Misuse, keywords_for, named_results, require_shape
from .memory import Buffer, as_array, as_tensor, extent, from_bf16, is_floating, to_bf16


class Binding(ABC):
    def __init__(self, kernel: DeclaredKernel, case: dict[str, Any]) -> None:
        self.kernel = kernel
        self.buffers: dict[str, Buffer] = case["outputs"]
        self.extents = [extent(buffer) for side in ("inputs", "outputs") for buffer in case[side].values()]
        inputs = {name: self.view(buffer) for name, buffer in case["inputs"].items()}
        self.outputs = {name: self.view(buffer) for name, buffer in self.buffers.items()}
        keywords = keywords_for(kernel.function, inputs | case["parameters"], case["sizes"] | self.outputs)
        not_returned = [*arguments_of(kernel.function), *kernel.omits]
        self.to_return = [name for name in case["output_order"] if name not in not_returned]
        self.call: Callable[[], Any] = partial(kernel.function, **keywords)
        self.is_set_up = not kernel.setup
        self.returned: list[Any] = []  # Freeing the previous result is no part of the time.
        self.collected: list[tuple[str, Any]] = []

    def stage(self) -> None:
        # A graph writes to the same results again, and an allocator hands them out again.
        for name, result in self.collected:
            if not any(self.address_of(result) in addresses for addresses in self.extents):
                self.poison(result, self.outputs[name])
        self.collected = []
        del self.returned[:-1]
        if not self.is_set_up:
            self.call, self.is_set_up = self.call(), True
            if not callable(self.call):
                raise Misuse("with setup=True it must return the function to time")

    def run(self) -> None:
        self.returned.append(self.call())

    def collect(self) -> None:
        for name in self.outputs.keys() & self.kernel.omits:
            self.clear(self.outputs[name])  # Or the changing poison would look like nondeterminism.
        if not self.to_return:
            return
        for name, returned in named_results(self.returned[-1], self.to_return).items():
            result, floating = self.adopt(name, returned)
            require_shape(name, result.shape, self.buffers[name]["shape"])
            if floating and not is_floating(self.buffers[name]):
                raise Misuse(f"it returned {name} as {result.dtype}, not as integers")
            self.collected.append((name, result))
            self.assign(self.outputs[name], result)

    @abstractmethod
    def view(self, buffer: Buffer) -> Any: ...

    @abstractmethod
    def adopt(self, name: str, returned: Any) -> tuple[Any, bool]:
        """The result as a tensor, and whether it is floating."""

    @abstractmethod
    def address_of(self, result: Any) -> int: ...

    @abstractmethod
    def assign(self, output: Any, result: Any) -> None: ...

    @abstractmethod
    def clear(self, output: Any) -> None: ...

    @abstractmethod
    def poison(self, result: Any, poisoned: Any) -> None: ...


class NumpyBinding(Binding):
    """NumPy has no bf16, so those tensors are float32 copies."""

    def __init__(self, kernel: DeclaredKernel, case: dict[str, Any]) -> None:
        self.widened: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = {}
        super().__init__(kernel, case)

    def view(self, buffer: Buffer) -> np.ndarray:
        array = as_array(buffer)
        if buffer["dtype"] != "bf16":
            return array
        _, copy = self.widened.setdefault((buffer["data"], *array.shape), (array, np.empty(array.shape, np.float32)))
        self.extents.append(range(copy.ctypes.data, copy.ctypes.data + copy.nbytes))
        return copy

    def stage(self) -> None:
        for bits, copy in self.widened.values():
            copy[...] = from_bf16(bits)
        super().stage()

    def collect(self) -> None:
        super().collect()
        for bits, copy in self.widened.values():
            bits[...] = to_bf16(copy)

    def adopt(self, name: str, returned: Any) -> tuple[np.ndarray, bool]:
        result = np.asarray(returned)
        if result.dtype.kind not in "biuf":
            raise Misuse(f"it returned {name} as a {type(returned).__name__}, not as an array of real numbers")
        return result, result.dtype.kind == "f"

    def address_of(self, result: np.ndarray) -> int:
        return result.ctypes.data

    def assign(self, output: np.ndarray, result: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            np.copyto(output, result.reshape(output.shape), casting="unsafe")

    def clear(self, output: np.ndarray) -> None:
        output[...] = 0

    def poison(self, result: np.ndarray, poisoned: np.ndarray) -> None:
        if result.flags.writeable and result.ndim > 0:
            self.assign(result, poisoned)


class TorchBinding(Binding):
    def __init__(self, kernel: DeclaredKernel, case: dict[str, Any]) -> None:
        try:
            import torch
        except ModuleNotFoundError as error:
            raise Skip(f'a kernel on "cuda" needs PyTorch: {error}') from None
        self.torch = torch
        self.on_gpu = case["stream"] != 0  # The emulated GPU has no stream, and its memory is the host's.
        if self.on_gpu:
            torch.cuda.set_stream(torch.cuda.ExternalStream(case["stream"]))
        super().__init__(kernel, case)

    def view(self, buffer: Buffer) -> Any:
        return as_tensor(buffer, self.on_gpu)

    def adopt(self, name: str, returned: Any) -> tuple[Any, bool]:
        if not isinstance(returned, self.torch.Tensor) or returned.device != self.outputs[name].device:
            raise Misuse(f"it must return {name} as a tensor on {self.outputs[name].device}")
        return returned.detach(), returned.is_floating_point()

    def address_of(self, result: Any) -> int:
        return result.data_ptr()

    def assign(self, output: Any, result: Any) -> None:
        # Through `data`, so that autograd does not take the write for the kernel's.
        self.signed(output).data.copy_(self.signed(result).reshape(output.shape))

    def clear(self, output: Any) -> None:
        self.signed(output).zero_()

    def poison(self, result: Any, poisoned: Any) -> None:
        if 0 not in result.stride() and not result.is_inference():
            self.assign(result, poisoned)

    def signed(self, tensor: Any) -> Any:
        """PyTorch has few kernels for uint32."""
        return tensor.view(self.torch.int32) if tensor.dtype == self.torch.uint32 else tensor


def bind(kernel: DeclaredKernel, case: dict[str, Any]) -> Binding:
    return NumpyBinding(kernel, case) if kernel.device == "cpu" else TorchBinding(kernel, case)
