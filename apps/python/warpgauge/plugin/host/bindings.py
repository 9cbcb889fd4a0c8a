"""Calls a kernel on one set of buffers. Only `run` is timed."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..checks import arguments_of
from ..declared import Function, Kernel
from ..errors import Misuse, Refusal
from .calling import keywords_for, leaves_of, named_results, require_shape, with_leaves
from .facts import element
from .memory import Buffer, Buffers, as_array, extent, from_bf16, to_bf16


@dataclass(frozen=True)
class Signature:
    """What only the case of an operator with an example knows."""

    values: dict[str, Any]  # The reference's arguments, with None for each tensor.
    axes: dict[str, Any]
    scalars: frozenset[tuple[str, str]]  # By side and name: the tensors with no axis, to which the program gives one.
    in_place: frozenset[str]


class Binding(ABC):
    def __init__(self, kernel: Kernel, function: Function, case: dict[str, Any], signature: Signature | None) -> None:
        self.kernel, self.signature = kernel, signature
        self.buffers: Buffers = case["outputs"]
        self.extents = [extent(buffer) for side in ("inputs", "outputs") for buffer in case[side].values()]
        self.inputs, self.outputs = self._views(case, "inputs"), self._views(case, "outputs")
        variants = kernel.variants
        self.config = variants.get(case["variant"]) or next(iter(variants.values()), {})
        self.call: Callable[[], Any] = self._bound(function, case)
        written = [*arguments_of(function), *kernel.omits, *(signature.in_place if signature else ())]
        self.to_return = [name for name in case["output_order"] if name not in written]
        self.is_set_up = not kernel.setup
        self.returned: list[Any] = []  # Freeing the previous result is no part of the time.
        self.collected: list[tuple[str, Any]] = []

    def _views(self, case: dict[str, Any], side: str) -> dict[str, Any]:
        scalars = self.signature.scalars if self.signature else frozenset()
        views = {name: self.view(buffer) for name, buffer in case[side].items()}
        return {name: view.reshape(()) if (side, name) in scalars else view for name, view in views.items()}

    def _bound(self, function: Function, case: dict[str, Any]) -> Callable[[], Any]:
        if not self.signature:
            # An input and an output of one name are one argument, the output.
            shadowed = {name: self.outputs[name] for name in arguments_of(function) if name in self.outputs}
            always = self.inputs | case["parameters"] | shadowed | self.config
            return partial(function, **keywords_for(function, always, case["sizes"]))
        always = with_leaves(self.signature.values, self.inputs) | self.config
        known = [*always, *self.outputs, *self.signature.axes]
        for name, is_required in arguments_of(function).items():
            if is_required and name not in known:
                raise Refusal(f"{self.kernel.name} takes {name}, which is none of {', '.join(dict.fromkeys(known))}")
        if unknown := set(self.kernel.omits) - self.outputs.keys():
            raise Refusal(f"{self.kernel.name} omits {min(unknown)}, which is none of {', '.join(self.outputs)}")
        return partial(function, **keywords_for(function, always, self.signature.axes | self.outputs))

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
        self.keep(self.call())

    def keep(self, returned: Any) -> None:
        """A container is emptied while the clock runs, as one could put the work off until then."""
        if isinstance(returned, Mapping):
            returned = dict(leaves_of(returned))
        elif isinstance(returned, list | tuple):
            returned = [leaf for _, leaf in leaves_of(returned)]
        self.returned.append(returned)

    def collect(self) -> None:
        for name in self.outputs.keys() & self.kernel.omits:
            self.clear(self.outputs[name])  # Or the changing poison would look like nondeterminism.
        if not self.to_return:
            return
        returned = self.returned[-1]
        if isinstance(returned, list) and len(returned) > len(self.to_return):
            # Like its reference, it may also return what it has written in place.
            written = [*self.inputs.values(), *self.outputs.values()]
            returned = [one for one in returned if one is not None and not any(one is view for view in written)]
        for name, one in named_results(returned, self.to_return).items():
            result, is_floating = self.adopt(name, one)
            require_shape(name, result.shape, self.buffers[name]["shape"])
            wanted = element(self.buffers[name]["dtype"])
            if is_floating and "float" not in wanted.long_name:
                raise Misuse(f"it returned {name} as {result.dtype}, not as {wanted.name}")
            self.collected.append((name, result))
            self.assign(self.outputs[name], result)

    @abstractmethod
    def view(self, buffer: Buffer) -> Any: ...

    @abstractmethod
    def adopt(self, name: str, returned: Any) -> tuple[Any, bool]:
        """The result as a tensor, and whether it is floating. Refuses what could do its work only when it is read."""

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

    def __init__(self, *arguments: Any) -> None:
        self.widened: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = {}
        super().__init__(*arguments)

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
        if type(returned) is getattr(sys.modules.get("torch"), "Tensor", None):
            returned = returned.numpy()
        kind = type(returned)
        is_plain = kind in (np.ndarray, bool, int, float) or kind in np.sctypeDict.values()
        if not is_plain or (result := np.asarray(returned)).dtype.kind not in "biufc":
            raise Misuse(f"it returned {name} as a {kind.__name__}, and only a plain array of numbers counts")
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
