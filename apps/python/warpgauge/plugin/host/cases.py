"""One case of a plug-in's operator: its standards for each draw, the verdict over all outputs, and retrials."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ..declared import Function, Operator
from ..errors import Misuse, blaming
from ..space import SHIFTS
from .arrays import Array, count_of, finite_rms, library_of
from .calling import keywords_for
from .facts import Element, program
from .memory import Buffers
from .verdict import Answer, Finding, Standard, Terms, stacked, standard_for

Request = dict[str, Any]
Standards = dict[str, Standard]
OWN, LAST_SHARED_DRAW = 0, 16  # Later draws are for one timed call only.
MOST_KEPT_ELEMENTS = 1 << 27
PERTURBATION = 2.0**-16
FACTORS = {"large": 16, "offset": 16}
USUAL_FACTOR = 4
# Products of large values are in the thousands, where fp32 has this little precision left for an exponent.
LEAST_TOLERANCES = {"large": 2e-4}


def zero_limit(floating_inputs: Iterable[Array]) -> float:
    return min(filter(None, map(finite_rms, floating_inputs)), default=1.0) / 10


def nudged(x: Array) -> Array:
    """Moves fp32 numbers by one step, unless they are whole. The bits before the last decide which way."""
    xp = library_of(x)
    is_up = x.view(xp.int32) & 2 != 0
    return xp.where(x == x.round(), x, xp.nextafter(x, xp.where(is_up, 2 * x, x / 2)))


class Case(ABC):
    checked = "all by the reference in float64"
    has_other_draws = True
    uses_tf32 = False

    def __init__(self, op: Operator, request: Request) -> None:
        self.op, self.seed = op, request["seed"]
        self.values = op.space.values_in(request["axes"])
        self.kept: dict[tuple[int, bool], Standards] = {}
        self.own: Standards = {}
        self.varies: bool | None = None  # Whether another draw's truth differs, once one has been seen.
        self.accused: dict[str, Finding] = {}
        self.stack: list[tuple[Standards, dict[str, Array]]] = []

    @abstractmethod
    def opened(self) -> dict[str, Any]:
        """What the program learns of the case."""

    @abstractmethod
    def read(self, buffers: Buffers) -> dict[str, Array]:
        """Outputs, in the form of the truth."""

    @abstractmethod
    def answers(self, request: Request) -> Iterable[Answer]: ...

    @abstractmethod
    def solve(self, request: Request) -> None: ...

    @abstractmethod
    def work(self) -> dict[str, Any]: ...

    @abstractmethod
    def sameness(self) -> str:
        """Why the draws that were judged had one truth, or nothing if that was chance."""

    def for_yardstick(self, inputs: dict[str, Array]) -> dict[str, Array]:
        """Under an offset one step of an input matters, and a right kernel may round a saved mean otherwise."""
        is_offset = self.values in SHIFTS
        return {name: nudged(x) if is_offset and x.dtype == library_of(x).float32 else x for name, x in inputs.items()}

    def close(self) -> None:
        self.kept, self.own, self.stack, self.accused = {}, {}, [], {}

    def unrounded_answers(self) -> Iterable[Answer]:
        """For a fixture's inputs as it has them, if that is float64."""
        return ()

    def declared_count(self, name: str, function: Function, names: Mapping[str, Any]) -> float:
        with blaming(f"count of {name}"):
            count = float(function(**keywords_for(function, names, {})))
            if not 0 <= count < math.inf:
                raise Misuse(f"it returned {count}")
        return count

    def hold(self, request: Request) -> dict[str, Any]:
        standards, got = self._standards(request), self.read(request["outputs"])
        if request["retrials_left"] is not None:
            return {"own": self._retry(standards, got, request), "stored": None}
        findings = self._findings(standards, got, request, is_last_word=not self.has_other_draws)
        misses = {name: one for name, one in findings.items() if one.mismatch}
        if misses and self.has_other_draws and all(one.may_be_chance for one in misses.values()):
            # The outputs will be overwritten, so their faults are put into words now.
            self.accused = {name: _spoken(one) for name, one in findings.items()}
            self.stack = [(standards, {name: _copy(got[name]) for name in misses})]
            return {"own": _said(self.accused, may_be_chance=True), "stored": self._hold_stored(standards, request)}
        return {"own": _said(findings), "stored": self._hold_stored(standards, request)}

    def remarks(self, request: Request) -> dict[str, Any]:
        vacuity = ""
        if self.own and not any(standard.has_finite for standard in self.own.values()):
            vacuity = "its truth has no finite element"
        elif self.own and self.varies is None and all(standard.is_zero for standard in self.own.values()):
            vacuity = "its truth is all zeros"
        elif self.varies is False:
            vacuity = self.sameness()
        return {"checked": self.checked, "vacuity": vacuity, "problem_check": None, "dispute": ""}

    def _standards(self, request: Request) -> Standards:
        draw = request["draw"] if self.has_other_draws else OWN
        key = draw, request["drawn_on_gpu"]
        standards = self.kept.get(key) or {answer.name: standard_for(answer) for answer in self.answers(request)}
        elements = sum(count_of(one.target.truth) for kept in (*self.kept.values(), standards) for one in kept.values())
        if draw == OWN or (draw <= LAST_SHARED_DRAW and elements <= MOST_KEPT_ELEMENTS):
            self.kept[key] = standards
        if draw == OWN:
            self.own = standards
        elif self.own and not self.varies:
            self.varies = not all(one.equals(self.own[name]) for name, one in standards.items())  # type: ignore[arg-type]
        return standards

    def _tolerance(self, name: str, kind: Element, terms: Request) -> float:
        is_tf32 = kind.name == "fp32" and (terms["tf32"] or self.uses_tf32)
        own = self.op.tolerance.get(name, program.tf32_tolerance if is_tf32 else kind.tolerance)
        may_widen = kind.name == "fp32" and own >= kind.tolerance  # An operator that asks for less means it.
        return terms["tolerance"] or max(own, LEAST_TOLERANCES.get(self.values, 0) if may_widen else 0)

    def _terms(self, standard: Standard, request: Request, is_last_word: bool) -> Terms:
        tolerance = self._tolerance(standard.name, standard.kind, request["terms"])
        return Terms(tolerance, FACTORS.get(self.values, USUAL_FACTOR), request["terms"]["ties"], is_last_word)

    def _findings(
        self, standards: Standards, got: dict[str, Array], request: Request, is_last_word: bool
    ) -> dict[str, Finding]:
        return {
            name: one.judge(got[name], self._terms(one, request, is_last_word and one.is_small))
            for name, one in standards.items()
            if name in got
        }

    def _hold_stored(self, standards: Standards, request: Request) -> dict[str, Any] | None:
        if not request["stored"]:
            return None
        stored = self.read(request["stored"])
        findings = self._findings(standards, stored, request, is_last_word=True)
        # Outputs saved beside float64 inputs may come from those, or from a kernel that was given them rounded.
        if any(one.mismatch for one in findings.values()):
            unrounded = {answer.name: standard_for(answer) for answer in self.unrounded_answers()}
            findings = self._findings(unrounded, stored, request, is_last_word=True) or findings
        return _said(findings)

    def _retry(self, standards: Standards, got: dict[str, Array], request: Request) -> dict[str, Any] | None:
        names = self.stack[0][1]
        self.stack.append((standards, {name: _copy(got[name]) for name in names}))
        if request["retrials_left"] > 0:
            return None
        for name in names:
            answers = [answer for kept, _ in self.stack if (answer := kept[name].answer)]
            standard = standard_for(stacked(answers))
            outputs = library_of(answers[0].truth).stack([outputs[name] for _, outputs in self.stack])
            finding = standard.judge(outputs, self._terms(standard, request, is_last_word=True))
            self.accused[name] = replace(finding, mismatch=finding.mismatch and self.accused[name].mismatch)
        self.stack = []
        return _said(self.accused)


def _copy(x: Array) -> Array:
    return x.clone() if hasattr(x, "clone") else x.copy()


def _spoken(finding: Finding) -> Finding:
    text = finding.mismatch() if finding.mismatch else ""
    return replace(finding, mismatch=lambda: text) if text else finding


def _said(findings: dict[str, Finding], may_be_chance: bool = False) -> dict[str, Any]:
    """JSON has no infinity, so that is None."""

    def largest(figures: Iterable[float]) -> float | None:
        figure = max(figures, default=0.0)
        return figure if math.isfinite(figure) else None

    every = findings.values()
    return {
        "error": largest(one.error for one in every),
        "share": largest(one.share for one in every),
        "mismatch": " | ".join(one.mismatch() for one in every if one.mismatch),
        "may_be_chance": may_be_chance,
        "undecided": next((one.undecided for one in every if one.undecided), ""),
        "biases": [one.bias for one in every if one.bias and all(map(math.isfinite, one.bias.values()))],
    }
