"""The verdict on one output of a plug-in's operator. docs/checking.md states the rule."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from .arrays import Array, blocks_of, count_of, finite_rms, library_of
from .facts import Element, element, program
from .measures import NOISE_RATIO, SLICE_ELEMENTS, Errors, ExactTarget, FloatingTarget

MOST_ALLOWED = 0.25
SMALL_OUTPUT = 1 << 14
# The worst slice and element scatter widely between two right computations, as does every error of a small output. So
# the yardstick counts more there.
SCATTER = {"tensor": 1, "slice": 2, "element": 4}
SCATTER_OF_SMALL = SCATTER | {"tensor": 2}


@dataclass(frozen=True)
class Terms:
    tolerance: float
    factor: float  # Times the yardstick's error.
    allows_ties: bool = False
    is_last_word: bool = False  # No retrial can follow.


@dataclass(frozen=True)
class Finding:
    error: float = 0
    share: float = 0
    mismatch: Callable[[], str] | None = None  # Finding the place takes another pass.
    may_be_chance: bool = False
    undecided: str = ""
    bias: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Answer:
    """What the reference says of one output, in its type."""

    name: str
    axes: Sequence[str]
    kind: Element
    truth: Array
    yardstick: Array
    zero_limit: Callable[[], float]
    neighbours: Callable[[], tuple[Array, Array]]  # The truth for inputs that are moved a little, up and down.


def stacked(answers: Sequence[Answer]) -> Answer:
    first, xp = answers[0], library_of(answers[0].truth)

    def neighbours() -> tuple[Array, Array]:
        ups, downs = zip(*(one.neighbours() for one in answers), strict=True)
        return xp.stack(ups), xp.stack(downs)

    truth, yardstick = xp.stack([one.truth for one in answers]), xp.stack([one.yardstick for one in answers])
    return Answer(first.name, (), first.kind, truth, yardstick, first.zero_limit, neighbours)


class FloatingStandard:
    def __init__(self, answer: Answer) -> None:
        self.name, self.axes, self.kind = answer.name, answer.axes, answer.kind
        self.is_small = count_of(answer.truth) < SMALL_OUTPUT
        self.answer = answer if self.is_small else None
        self.target = FloatingTarget(answer.truth, answer.kind, answer.zero_limit)
        self.yardstick = self.target.errors(answer.yardstick)
        if self._is_noise(answer):
            zeros = library_of(answer.truth).where(abs(answer.truth) < math.inf, 0, answer.truth)
            self.target = FloatingTarget(zeros, answer.kind, answer.zero_limit)
            self.yardstick = self.target.errors(answer.yardstick)
        self.has_finite, self.is_zero = self.target.finite_count > 0, self.target.norm == 0

    def _is_noise(self, answer: Answer) -> bool:
        """Whether the truth is zero but for float64's own rounding."""
        if self.yardstick.tensor < 1 - MOST_ALLOWED:
            return False
        rms = self.target.norm / math.sqrt(self.target.finite_count)
        return rms < NOISE_RATIO * (finite_rms(answer.yardstick) or NOISE_RATIO * answer.zero_limit())

    def equals(self, other: "FloatingStandard") -> bool:
        pairs = zip(blocks_of(self.target.truth), blocks_of(other.target.truth), strict=True)
        return all(bool(((one == two) | ((one != one) & (two != two))).all()) for one, two in pairs)

    def _allowed(self, tolerance: float, factor: float, scatter: Mapping[str, int]) -> dict[str, float]:
        errors = self.yardstick.measures.items()
        return {name: max(tolerance, factor * error * scatter.get(name, 1)) for name, error in errors}

    def judge(self, got: Array, terms: Terms) -> Finding:
        errors, allowed = self.target.errors(got), self._allowed(terms.tolerance, terms.factor, {})
        if errors.misplaced and not self.yardstick.misplaced:
            return Finding(errors.tensor, math.inf, lambda: self.target.mismatch(got, math.inf, True, *self._names))
        if self.yardstick.misplaced or max(allowed.values()) > max(MOST_ALLOWED, terms.tolerance):
            return Finding(undecided=self._weakness())
        scatter = SCATTER_OF_SMALL if terms.is_last_word else SCATTER
        allowed = self._allowed(terms.tolerance, terms.factor, scatter)
        share, measure = max((errors.measures[name] / allowed[name], name) for name in allowed)
        bias = {"errors": errors.signed, "squares": errors.squares, "magnitudes": self.target.magnitudes}
        if share <= 1:
            return Finding(errors.tensor, share, bias=bias | {"tolerance": terms.tolerance})

        def mismatch() -> str:
            place = self.target.mismatch(got, allowed[measure], measure == "element", *self._names)
            figures = f"its {measure} error is {errors.measures[measure]:.2g}, where {allowed[measure]:.2g} is allowed"
            return f"{place}; {figures}{self._remedies(errors, terms, scatter)}"

        is_gross = errors.tensor > MOST_ALLOWED and self.target.finite_count >= SLICE_ELEMENTS
        return Finding(errors.tensor, share, mismatch, may_be_chance=self.is_small and not is_gross)

    @property
    def _names(self) -> tuple[str, Sequence[str]]:
        return self.name, self.axes

    def _weakness(self) -> str:
        worst = max(self.yardstick.measures.values())
        fault = "has NaNs or infinities in other places than" if self.yardstick.misplaced else f"is {worst:.2g} off"
        return f"the case decides nothing: the reference's own {self.name} {fault} the truth"

    def _remedies(self, errors: Errors, terms: Terms, scatter: Mapping[str, int]) -> str:
        def mends(wider: float) -> bool:
            allowed = self._allowed(wider, terms.factor, scatter)
            return wider > terms.tolerance and all(errors.measures[name] <= allowed[name] for name in allowed)

        text = "; --allow tf32 would accept it" if self.kind.name == "fp32" and mends(program.tf32_tolerance) else ""
        for kind in map(element, ("fp16", "bf16")):
            if mends(kind.tolerance):
                option = f'tolerance={{"{self.name}": {kind.tolerance:g}}}'
                return f"{text}; if it may be as coarse as {kind.name}, {option} on the operator would accept it"
        return text


class ExactStandard:
    def __init__(self, answer: Answer) -> None:
        self.name, self.axes, self.kind = answer.name, answer.axes, answer.kind
        self.is_small = count_of(answer.truth) < SMALL_OUTPUT
        self.answer = answer if self.is_small else None
        self.target = target = ExactTarget(answer.truth, answer.kind)
        self.yardstick = target.steps_between(answer.yardstick, answer.truth)
        neighbours = answer.neighbours
        self.ties = cache(lambda: target.steps_between(*neighbours()))
        self.has_finite, self.is_zero = count_of(answer.truth) > 0, False

    def equals(self, other: "ExactStandard") -> bool:
        return self.target.steps_between(self.target.truth, other.target.truth) == (0, 0)

    def judge(self, got: Array, terms: Terms) -> Finding:
        count, own_misses = count_of(got), sum(self.yardstick)
        if terms.factor * own_misses > MOST_ALLOWED * count:
            part = f"{own_misses / count:.0%} of the reference's own {self.name}"
            return Finding(undecided=f"the case decides nothing: {part} differs from the truth")
        near, far = self.target.steps_between(got, self.target.truth)
        if near + far == 0:
            return Finding()
        near_ties, far_ties = self.ties()
        ties = 2 * (near_ties + far_ties)
        budget = max(terms.factor * own_misses, ties if terms.allows_ties or not far_ties else 0)
        may_jump = self.yardstick[1] > 0 or (terms.allows_ties and far_ties > 0)
        share = (near + far) / budget if budget and (may_jump or not far) else math.inf
        if share <= 1:
            return Finding((near + far) / count, share)
        remedy = "; it may only break ties otherwise, which --allow ties accepts" if near + far <= ties else ""
        return Finding(
            (near + far) / count,
            share,
            lambda: self.target.mismatch(got, self.name, self.axes) + (remedy if far_ties else ""),
            may_be_chance=self.is_small and near + far <= max(MOST_ALLOWED * count, 1),
        )


Standard = FloatingStandard | ExactStandard


def standard_for(answer: Answer) -> Standard:
    return FloatingStandard(answer) if answer.kind.is_floating else ExactStandard(answer)
