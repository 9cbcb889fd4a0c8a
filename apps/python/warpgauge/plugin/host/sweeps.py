"""Chooses the cases of a plug-in's sweeps."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle

from ..space import Point, Space, at_least

MOST_SWEPT_ELEMENTS = 1 << 20
MOST_SMALL_WEIGHT_BYTES = 1 << 26
LONGEST_EDGE = 1 << 17
MIXED_CASES, MIXED_CASES_OF_A_KIND = 12, 3
REALISTIC_CASES, ATTEMPTS = 20, 5

Measure = Callable[[Point], float | None]  # How large a case is, or None if the operator refuses its sizes.


@dataclass
class Sweeper:
    space: Space
    elements: Measure
    random: random.Random
    # Without it every edge runs in every type, and some cases have pointers off their alignment.
    most_edges: int | None = None

    def __post_init__(self) -> None:
        self.free = [name for name in self.space.sizes if name not in self.space.fixed]

    def _log_uniform(self, low: int, high: int) -> int:
        return min(high, int(low * ((high + 1) / low) ** self.random.random()))

    def _drawn(self, largest: int) -> Point:
        """With the parameters of a declared case, and any of the choices."""
        point = dict(self.random.choice(self.space.cases))
        point |= {name: at_least(self.space.sizes[name], self._log_uniform(1, largest)) for name in self.free}
        for name, setting in self.space.parameters.items():
            if isinstance(setting, list | bool):
                point[name] = self.random.choice(setting) if isinstance(setting, list) else self.random.choice([0, 1])
        return point

    def _fitted(self, settled: Point, limits: tuple[int, ...]) -> Iterator[Point]:
        """A small case with those axes, if there is one. The last hope is the usual sizes."""
        for largest in (*limits, 0):
            point = (self._drawn(largest) if largest else self.small) | settled
            elements = self.elements(point)
            if elements is not None and elements <= MOST_SWEPT_ELEMENTS:
                yield point
                return

    def _edges_of(self, name: str) -> list[int]:
        """Blocks and vectors are powers of two, so faults gather on either side of those."""
        allowed = self.space.sizes[name]
        if not isinstance(allowed, range):
            return allowed
        declared = [min(int(case[name]), LONGEST_EDGE) for case in self.space.cases]
        sizes = {1, 2, 3, 7, 100, 1000, *declared, *(size + 1 for size in declared)}
        power = 16
        while power <= min(max(1024, 2 * max(declared)), LONGEST_EDGE):
            sizes |= {power - allowed.step, power, power + 1}
            power *= 2
        return sorted({at_least(allowed, max(size, 1)) for size in sizes})

    def _halved(self, point: Point, names: list[str], measure: Measure, most: int) -> Point:
        """With its largest sizes halved for as long as it is large and the operator takes them."""
        shrinkable, elements = list(names), measure(point)
        while shrinkable and elements is not None and elements > most:
            name = max(shrinkable, key=lambda name: int(point[name]))
            smaller = point | {name: at_least(self.space.sizes[name], max(int(point[name]) // 2, 2))}
            if int(smaller[name]) < int(point[name]) and (fewer := measure(smaller)) is not None:
                point, elements = smaller, fewer
            else:
                shrinkable.remove(name)
        return point

    @cached_property
    def small(self) -> Point:
        return self._halved(self.space.usual_point, self.free, self.elements, MOST_SWEPT_ELEMENTS)

    def with_small_weights(self, weights: Measure) -> Point:
        fixed = [name for name in self.space.sizes if name in self.space.fixed]
        point = self._halved(self.space.usual_point, fixed, weights, MOST_SMALL_WEIGHT_BYTES)
        return self._halved(point, self.free, self.elements, MOST_SWEPT_ELEMENTS)

    def edges(self) -> list[Point]:
        space, is_thorough = self.space, self.most_edges is None
        edges = [(name, size) for name in self.free for size in self._edges_of(name)]
        if self.most_edges is not None and len(edges) > self.most_edges:
            edges = sorted(self.random.sample(edges, self.most_edges), key=edges.index)
        shapes = [point for name, size in edges for point in self._fitted({name: size}, (40, 13, 4, 1))]
        for index in range(MIXED_CASES):
            is_moved = is_thorough and index % 4 == 0 and "offset" not in (*space.sizes, *space.parameters)
            shapes += self._fitted({"offset": self.random.randint(1, 7)} if is_moved else {}, (600, 150, 40, 10))
        points = [self.small | {"dtype": dtype} for dtype in space.dtypes]
        for shape, turn in zip(shapes, cycle(space.dtypes)):
            points += [shape | {"dtype": dtype} for dtype in (space.dtypes if is_thorough else [turn])]
        for kind in space.value_kinds[1:]:
            mixed = [point for _ in range(MIXED_CASES_OF_A_KIND) for point in self._fitted({}, (600, 150, 40, 10))]
            points += [self.small | {"values": kind, "dtype": dtype} for dtype in space.dtypes]
            points += [one | {"values": kind, "dtype": turn} for one, turn in zip(mixed, cycle(space.dtypes))]
        return list({tuple(sorted(point.items())): point for point in points}.values())

    def _realistic(self) -> Point:
        """About as large as a declared case, and otherwise unlike it. The first sizes make up the difference."""
        case = self.random.choice(self.space.cases) | {"dtype": self.random.choice(self.space.dtypes)}
        wanted = (self.elements(case) or 0) * self._log_uniform(50, 200) / 100
        for _ in range(ATTEMPTS):
            point = dict(case)
            for name in self.free:
                size = self._log_uniform(int(case[name]) // 8 + 1, 8 * int(case[name]) + 1)
                multiple = min(self.random.choice((1, 8, 64)), 1 << size.bit_length() - 1)
                point[name] = at_least(self.space.sizes[name], size // multiple * multiple)
            for name in self.free:
                if not (elements := self.elements(point)):
                    break
                point[name] = at_least(self.space.sizes[name], 1 + int(int(point[name]) * wanted / elements))
                if wanted / 8 <= (self.elements(point) or 0) <= 2 * wanted:
                    return point
        return case

    def realistic(self) -> list[Point]:
        return [self._realistic() for _ in range(REALISTIC_CASES)]
