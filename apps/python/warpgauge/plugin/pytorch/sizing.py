"""Measures how large a case is without running it, on PyTorch's meta device."""

import math
from functools import cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..examples import ExampleOperator, Instance
from ..host.calling import keywords_for
from ..host.facts import element, program
from ..host.sweeps import MOST_SWEPT_ELEMENTS, Measure
from ..space import Point
from .tensors import tensors_in

# For an example that needs real values, a case may have this many times the product of the usual sizes.
MOST_GROWTH = 8


class Largest(TorchFunctionMode):
    """Weights and their views do not count, as no sweep changes them."""

    elements = 0

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        result = function(*arguments, **(keywords or {}) | ({"device": "meta"} if "device" in (keywords or {}) else {}))
        made = [x.numel() for x in tensors_in(result).values() if x._base is None]
        self.elements = max(self.elements, *made, 0)
        return result


def _instance(op: ExampleOperator, point: Point) -> Instance:
    with torch.device("meta"):
        return op.at(op.space.typed(point), getattr(torch, element(point["dtype"]).long_name))


def weight_bytes(op: ExampleOperator, point: Point) -> float | None:
    try:
        return _instance(op, point).weight_bytes
    except Exception:
        return None


def measurer(op: ExampleOperator) -> Measure:
    """Gives the elements of the largest tensor, or None for sizes that the operator refuses."""

    def largest(point: Point, with_reference: bool) -> float | None:
        program.sign_of_life()
        try:
            instance = _instance(op, point)
            with torch.device("meta"), Largest() as mode:
                values = instance.example(0)
                if with_reference:
                    instance.function(**keywords_for(instance.function, values, op.space.typed(point)))
            return mode.elements
        except Exception:
            return None

    def by_growth(point: Point) -> float:
        ratios = [int(point[name]) / max(size, 1) for name, size in op.space.usual.items()]
        return max(math.prod(ratios), max(ratios, default=1) / 2) * MOST_SWEPT_ELEMENTS / MOST_GROWTH

    # What fails on the usual sizes needs real values, and then says nothing about other sizes.
    for with_reference in (True, False):
        if largest(op.space.usual_point, with_reference) is not None:
            measure = cache(lambda items, whole=with_reference: largest(dict(items), whole))
            return lambda point: measure(tuple(point.items()))
    return by_growth
