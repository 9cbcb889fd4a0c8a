"""How far one output is from its truth. docs/checking.md defines the measures."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Array, as_float64, as_steps, block_size, count_of, each, library_of
from .facts import Element

SLICE_ELEMENTS = 32
ELEMENT_FACTOR = 4
NEIGHBOURS = 4  # Slices on either side.
# Of the yardstick's rounding noise, float64's is about 2^-29.
NOISE_RATIO = 2.0**-20

Block = tuple[slice, slice]


@dataclass(frozen=True)
class Errors:
    tensor: float = 0
    slice: float = 0
    element: float = 0
    misplaced: int = 0  # NaNs and infinities that are not the truth's, or are missing.
    signed: float = 0  # The sum of the differences, with the sign that points away from zero.
    squares: float = 0

    @property
    def measures(self) -> dict[str, float]:
        return {"tensor": self.tensor, "slice": self.slice, "element": self.element}


class Target:
    """An output's truth as a matrix of slices, which is worked on in blocks."""

    def __init__(self, truth: Array, kind: Element) -> None:
        self.truth, self.kind, self.xp = truth, kind, library_of(truth)
        length = 1
        for size in reversed(truth.shape):
            length *= size if length < SLICE_ELEMENTS else 1
        self.slices = truth.reshape(-1, length) if count_of(truth) else truth.reshape(0, 1)
        self.truth = self.slices.reshape(truth.shape)  # If that was a copy, the original can go.

    def by_rows(self, function: Callable[[Block], Any]) -> list[list[Any]]:
        """The results for each band of whole slices, which is one block unless a slice is longer than that."""
        (count, length), most = self.slices.shape, block_size(self.slices)
        height, columns = max(most // length, 1), [slice(start, start + most) for start in range(0, length, most)]
        blocks = [(slice(start, start + height), part) for start in range(0, count, height) for part in columns]
        results = each(function, blocks, in_parallel=self.xp is np)
        return [results[start : start + len(columns)] for start in range(0, len(results), len(columns))]

    def locate(self, got: Array, severity: Callable[[Block], Array], name: str, axes: Sequence[str]) -> str:
        """Names the element of the largest severity, and the range of those above 1."""
        shape, length = self.truth.shape or (1,), self.slices.shape[1]
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]

        def survey(block: Block) -> tuple[float, int, int, list[tuple[int, int]]]:
            values = severity(block)
            first = block[0].start * length + block[1].start
            off = self.xp.argwhere(values.reshape(-1) > 1)[:, 0] + first
            indices = [off // stride % size for stride, size in zip(strides, shape, strict=True)] if len(off) else []
            ranges = [(int(index.min()), int(index.max())) for index in indices]
            return float(values.max()), -first - int(values.argmax()), len(off), ranges

        surveys = [one for band in self.by_rows(survey) for one in band]
        position = -max(one[:2] for one in surveys)[1]
        worst = [position // stride % size for stride, size in zip(strides, shape, strict=True)]
        spans = [one[3] for one in surveys if one[3]] or [[(index, index) for index in worst]]
        names = axes or [f"axis {axis}" for axis in range(len(shape))]
        ranges = [
            f"{axis} {min(span[at][0] for span in spans)}..{max(span[at][1] for span in spans)}"
            for at, axis in enumerate(names)
        ]
        values = [_shown(one.reshape(shape)[tuple(worst)]) for one in (got, self.truth)]
        return (
            f"{name}[{', '.join(map(str, worst))}]: got {values[0]}, want {values[1]}; "
            f"{max(sum(one[2] for one in surveys), 1)} of {count_of(got)} elements are off, within {', '.join(ranges)}"
        )


def _shown(value: Array) -> str:
    number = as_steps(value).item() if "float4" in str(value.dtype) else value.item()
    return f"{number:.7g}" if isinstance(number, float) else str(int(number))


class FloatingTarget(Target):
    def __init__(self, truth: Array, kind: Element, zero_limit: Callable[[], float]) -> None:
        """`zero_limit` gives the difference to allow where the truth is all zeros."""
        super().__init__(truth, kind)
        xp = self.xp

        def sums(block: Block) -> tuple[Array, Array, Array]:
            want = as_float64(self.slices[block])
            is_finite = xp.isfinite(want)
            want = xp.where(is_finite, want, 0)
            return (want * want).sum(-1), is_finite.sum(-1), abs(want).sum()

        bands = self.by_rows(sums)
        self.magnitudes = sum(float(one[2]) for band in bands for one in band)
        self.finite_count, self.norm = 0, 0.0
        if not bands:
            return
        squares, counts = (xp.concatenate([sum(one[at] for one in band) for band in bands]) for at in (0, 1))
        self.finite_count, self.norm = int(counts.sum()), math.sqrt(float(squares.sum()))
        self.counts = xp.clip(counts, 1, None)
        rms = xp.sqrt(squares / self.counts)
        least = float(xp.median(rms[rms > 0])) if self.norm else zero_limit() / (ELEMENT_FACTOR * kind.tolerance)
        # A slice that cancels to nothing has the rounding errors of its neighbours.
        beside = rms
        for _ in range(NEIGHBOURS):
            beside = xp.maximum(beside, xp.concatenate([beside[1:], beside[-1:]]))
            beside = xp.maximum(beside, xp.concatenate([beside[:1], beside[:-1]]))
        self.scale = xp.clip(xp.where(rms < NOISE_RATIO * least, beside, rms), least, None)

    def _differences(self, got: Array, block: Block) -> tuple[Array, Array, Array]:
        """The signed differences and the truth, each zero where not finite, and where the two disagree on that."""
        xp, kind = self.xp, self.kind
        have, want = as_float64(got[block]), as_float64(self.slices[block])
        may_overflow = xp.isfinite(want) & (abs(want) >= kind.largest * (1 - ELEMENT_FACTOR * kind.tolerance))
        have = xp.where(may_overflow, xp.clip(have, -kind.largest, kind.largest), have)
        gap = have - want
        is_finite = xp.isfinite(gap)
        misplaced = ~(is_finite | (have == want) | (xp.isnan(have) & xp.isnan(want)))
        gap = xp.where(is_finite, gap - xp.clip(gap, -kind.step, kind.step), 0)
        return gap, xp.where(xp.isfinite(want), want, 0), misplaced

    def errors(self, got: Array) -> Errors:
        if not count_of(got):
            return Errors()
        xp, got = self.xp, got.reshape(self.slices.shape)

        def sums(block: Block) -> tuple[Array, float, int, float]:
            gap, want, misplaced = self._differences(got, block)
            worst = (abs(gap) / (abs(want) + self.scale[block[0], None])).max()
            return (gap * gap).sum(-1), float(worst), int(misplaced.sum()), float((gap * xp.sign(want)).sum())

        bands = self.by_rows(sums)
        squares = xp.concatenate([sum(one[0] for one in band) for band in bands])
        blocks, total = [one for band in bands for one in band], float(squares.sum())
        return Errors(
            tensor=math.sqrt(total) / self.norm if self.norm else 0,
            slice=float((xp.sqrt(squares / self.counts) / self.scale).max()) if self.norm else 0,
            element=max(one[1] for one in blocks) / ELEMENT_FACTOR,
            misplaced=sum(one[2] for one in blocks),
            signed=sum(one[3] for one in blocks),
            squares=total,
        )

    def mismatch(self, got: Array, allowed: float, by_element: bool, name: str, axes: Sequence[str]) -> str:
        """A norm can only fail through elements that are themselves off by that share of their slice's scale."""
        slices = got.reshape(self.slices.shape)

        def severity(block: Block) -> Array:
            gap, want, misplaced = self._differences(slices, block)
            scale = self.scale[block[0], None]
            limit = allowed * (ELEMENT_FACTOR * (abs(want) + scale) if by_element else scale)
            return self.xp.where(misplaced, math.inf, abs(gap) / limit)

        return self.locate(got, severity, name, axes)


class ExactTarget(Target):
    """Of integers, booleans and 8-bit numbers."""

    def steps_between(self, one: Array, other: Array) -> tuple[int, int]:
        """How many elements are one step apart, and how many more."""
        if not count_of(one):
            return 0, 0
        one, other = one.reshape(self.slices.shape), other.reshape(self.slices.shape)

        def counts(block: Block) -> tuple[int, int]:
            distance = _distance(one[block], other[block])
            return int((distance == 1).sum()), int((distance > 1).sum())

        blocks = [counted for band in self.by_rows(counts) for counted in band]
        return sum(near for near, _ in blocks), sum(far for _, far in blocks)

    def mismatch(self, got: Array, name: str, axes: Sequence[str]) -> str:
        slices = got.reshape(self.slices.shape)
        return self.locate(got, lambda block: 2 * _distance(slices[block], self.slices[block]), name, axes)


def _distance(one: Array, other: Array) -> Array:
    distance = abs(as_float64(as_steps(one) - as_steps(other)))
    if "float8" in str(one.dtype):  # A NaN may have either sign.
        distance = library_of(one).where(one.float().isnan() & other.float().isnan(), 0, distance)
    return distance
