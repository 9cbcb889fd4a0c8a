"""Runs an example: seeded, on the device, with the kind of values asked for, and the same each time."""

import random
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..errors import Misuse, blaming
from ..examples import Instance, Values
from ..host.calling import leaves_of, with_leaves
from ..host.cases import OWN
from ..space import SCALES, SHIFTS, Value
from ..symbolic import MOST_AXES
from .tensors import Tensors, as_bits, copy_of, tensors_in

NORMAL = {torch.randn, torch.randn_like, Tensor.normal_, torch.nn.init.normal_}
UNIFORM = {torch.rand, torch.rand_like}
DISCRETE = {torch.randint, torch.randint_like, torch.randperm, torch.multinomial, torch.bernoulli, Tensor.random_}
EMPTY = {torch.empty, torch.empty_like, torch.empty_strided, Tensor.new_empty}
BLANK = 0xFF  # Reads as NaN or -1.


class Drawing(TorchFunctionMode):
    """The draws of the `steady` functions are recorded, or taken from an earlier record."""

    def __init__(self, values: str, steady: set[Any], record: list[Tensor] | None = None) -> None:
        super().__init__()
        self.values, self.steady = values, steady
        self.replay = iter(record or [])
        self.record: list[Tensor] | None = [] if record is None else None
        self.blank_storages: set[int] = set()

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        made = function(*arguments, **keywords or {})
        if function in EMPTY:  # Old memory would make two runs differ.
            made.untyped_storage().fill_(0 if made.dtype == torch.bool else BLANK)
            self.blank_storages.add(made.untyped_storage().data_ptr())
        if function in self.steady and self.record is not None:
            self.record.append(made.clone())
        elif function in self.steady and (earlier := next(self.replay, made)).shape == made.shape:
            made.data.copy_(earlier)
        if function in NORMAL and self.values in SCALES:
            made.data.mul_(SCALES[self.values])
        if function in NORMAL and self.values in SHIFTS and made.dtype == torch.float32:
            made.data.add_(SHIFTS[self.values])
        if function in UNIFORM and self.values == "signed":
            made.data.mul_(2).sub_(1)
        return made


@dataclass(frozen=True)
class Made:
    values: Values  # With None for each tensor.
    tensors: Tensors
    blank_storages: set[int]

    @property
    def outline(self) -> dict[str, Any]:
        """What every draw of a case must share."""
        plain = {name: leaf for name, leaf in leaves_of(self.values) if isinstance(leaf, Value) and leaf == leaf}
        return plain | {name: (x.shape, x.dtype) for name, x in self.tensors.items()}

    def is_blank(self, name: str) -> bool:
        """Whether the example only made room for it."""
        x = self.tensors[name]
        blank = 0 if x.dtype == torch.bool else BLANK if x.element_size() == 1 else -1
        return x.untyped_storage().data_ptr() in self.blank_storages and bool((as_bits(x) == blank).all())


class Drawer:
    def __init__(self, instance: Instance, device: torch.device, seed: int, values: str) -> None:
        self.instance, self.device, self.seed, self.values = instance, device, seed, values
        self.outline: dict[str, Any] | None = None

    def _seed_of(self, draw: int) -> int:
        return self.seed if draw == OWN else random.Random(f"{self.seed} {draw}").getrandbits(62)

    def _run(self, draw: int, mode: Drawing) -> Made:
        seed = self._seed_of(draw)
        host_seed = self.seed if mode.steady else seed
        random.seed(host_seed)
        np.random.seed(host_seed % 2**32)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        with self.device, mode:
            values = self.instance.example(seed)
        tensors = {name: self._adopted(name, x) for name, x in tensors_in(values).items()}
        # Each gets a buffer of its own, so the reference must not see two of them change together.
        users = Counter(x.untyped_storage().data_ptr() for x in tensors.values())
        for name, x in tensors.items():
            if users[x.untyped_storage().data_ptr()] > 1 or x.device != self.device:
                tensors[name] = copy_of(x, self.device)
        return Made(with_leaves(values, dict.fromkeys(tensors)), tensors, mode.blank_storages)

    @staticmethod
    def _adopted(name: str, x: Tensor) -> Tensor:
        if x.dim() > MOST_AXES or x.layout != torch.strided or x.is_nested or x.is_quantized:
            raise Misuse(f"{name} must be a strided tensor of up to {MOST_AXES} axes")
        return x.detach()

    def draw(self, draw: int) -> Made:
        """Where random lengths decide a shape or a plain value, later draws keep the first one's lengths."""
        with blaming("example"):
            made = self._run(draw, Drawing(self.values, set()))
            self.outline = self.outline or made.outline
            for steady in (DISCRETE, DISCRETE | UNIFORM):
                made = made if made.outline == self.outline else self._run(draw, self._replaying(steady))
            for name in self.outline.keys() | made.outline.keys():
                if made.outline.get(name) != self.outline.get(name):
                    raise Misuse(f"{name} changes from draw to draw, which only the values in a tensor may do")
        return made

    def _replaying(self, steady: set[Any]) -> Drawing:
        recorder = Drawing(self.values, steady)
        self._run(OWN, recorder)
        return Drawing(self.values, steady, recorder.record)
