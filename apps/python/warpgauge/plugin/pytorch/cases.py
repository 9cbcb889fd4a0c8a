"""A case of an operator in PyTorch. It draws its own inputs, and is solved and judged on the GPU if there is one."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from ..errors import Misuse, Refusal, Skip, blaming, place_of
from ..examples import ExampleOperator, Opinion
from ..host.bindings import Signature
from ..host.calling import leaves_of, with_leaves
from ..host.cases import OWN, PERTURBATION, Case, Request, zero_limit
from ..host.facts import Element, element
from ..host.measures import FloatingTarget
from ..host.memory import Buffers, as_tensor
from ..host.verdict import Answer
from ..space import Value
from .counting import count_flops
from .cutting import find_cut
from .drawing import Drawer, Made
from .reference import Reference
from .solver import Solver
from .tensors import NARROW, Tensors, assign, bytes_of, choose_device, give_back_memory, have_same_bits

RUNS_OF_A_RANDOM_REFERENCE = 8


def open_case(op: ExampleOperator, request: Request) -> "TorchCase":
    device = choose_device(request["stream"])
    try:
        return TorchCase(op, request, device)
    except Refusal as refusal:
        cause = refusal.__cause__
        if device.type == "cpu" and cause and any(word in str(cause) for word in ("CUDA", "NVIDIA")):
            raise Skip(f"no usable GPU, which the operator asks for{place_of(cause)}") from None
        if request["is_swept"] and not isinstance(cause, Misuse):
            reason = f"refuses some sizes{place_of(cause)}" if cause else "is too large at some sizes"
            raise Skip(f"the operator {reason}") from None
        raise
    finally:
        give_back_memory(device)


class TorchCase(Case):
    op: ExampleOperator

    def __init__(self, op: ExampleOperator, request: Request, device: torch.device) -> None:
        super().__init__(op, request)
        self.device, self.axes = device, op.space.typed(request["axes"])
        self.dtype = getattr(torch, element(request["dtype"]).long_name)
        with blaming("example"), device:
            self.instance = op.at(self.axes, self.dtype)
        self.drawer = Drawer(self.instance, device, self.seed, self.values)
        self.steady: Tensors = {}  # Inputs that no draw changes.
        self.saved: Tensors = {}  # A fixture's.
        self.opinion: Opinion | None = None
        made = self.drawer.draw(OWN)
        self.blank = {name for name in made.tensors if made.is_blank(name)}
        values = self._take_fixture(made, request) if request["given"] else made.values
        self.inputs = {name: _outline(x) for name, x in (self.saved or made.tensors).items()}
        self._keep_constants(self.saved or made.tensors, values)
        del made
        with blaming("reference"):
            self.reference = Reference(self.instance, values, self.axes)
            shapes = {name: x.shape for name, x in self.inputs.items()}
            cut = partial(find_cut, op, self.axes, self.dtype, device, shapes, self.reference.in_place)
            self.solver = Solver(self.reference, device, cut)
            self._find_outputs()
        sides = {"inputs": self.inputs, "outputs": self.solver.like}
        scalars = frozenset((side, name) for side in sides for name, x in sides[side].items() if x.dim() == 0)
        self.signature = Signature(values, self.axes, scalars, frozenset(self.reference.in_place))

    def _take_fixture(self, made: Made, request: Request) -> dict[str, Any]:
        """The tensors get the example's layout. If the example could have made them, it gives the other draws."""
        for name, buffer in request["given"].items():
            saved, like = as_tensor(buffer), made.tensors[name]
            saved = saved if like.dim() else saved.reshape(())
            dtype = getattr(torch, element(request["types"][name]).long_name)
            order = sorted(range(like.dim()), key=lambda axis: -like.stride(axis))
            strides = torch.empty_permuted(saved.shape, order, device="meta").stride()
            fits = saved.shape == like.shape and (0 not in like.stride() or have_same_bits(saved.to(like), like))
            layout = saved.shape, like.stride() if fits else strides
            assign(self.saved.setdefault(name, torch.empty_strided(*layout, dtype=dtype, device=self.device)), saved)
        values = with_leaves(made.values, request["parameters"])
        self.has_other_draws = Made(values, self.saved, set()).outline == made.outline
        return values

    def _keep_constants(self, tensors: Tensors, values: dict[str, Any]) -> None:
        for name in self.op.constant:
            if name not in values:
                raise Refusal(f"`constant` has {name!r}, which is none of {', '.join(values)}")
        self.steady = {name: x for name, x in tensors.items() if name.partition(".")[0] in self.op.constant}

    def drawn(self, draw: int) -> Tensors:
        from_file = self.saved and (draw == OWN or not self.has_other_draws)
        tensors = {name: x.clone() for name, x in self.saved.items()} if from_file else self.drawer.draw(draw).tensors
        return tensors | self.steady

    def _find_outputs(self) -> None:
        """Runs the reference twice, to see what it changes and that it repeats itself."""
        first: Tensors = {}
        versions: dict[str, int] = {}

        def inputs() -> Tensors:
            first.update({name: x.clone() if name in self.steady else x for name, x in self.drawn(OWN).items()})
            versions.update({name: x._version for name, x in first.items()})
            return first

        if not all(have_same_bits(x, y) for x, y in zip(inputs().values(), self.drawn(OWN).values(), strict=True)):
            raise Refusal("the operator's example gives other values for the same seed; draw from PyTorch's generator")
        state = self._random_state()
        self.solver.as_written(inputs)
        runs = 1 if all(map(torch.equal, state, self._random_state())) else RUNS_OF_A_RANDOM_REFERENCE
        original = self.drawn(OWN)
        self.changed = [n for n, x in first.items() if x._version != versions[n] or not have_same_bits(x, original[n])]
        first.clear()
        original.clear()
        if constant := [name for name in self.changed if name in self.steady]:
            raise Misuse(f"it changes {constant[0]}, which is declared constant")
        self.reference.in_place += [] if self.op.is_problem else self.changed
        outputs = self.solver.as_written(partial(self.drawn, OWN))
        if not outputs:
            raise Misuse("it returns no tensor, and changes none")
        if unknown := self.op.tolerance.keys() - outputs.keys():
            raise Refusal(f"`tolerance` has {min(unknown)!r}, which is none of {', '.join(outputs)}")
        self.solver.like = {name: _outline(x) for name, x in outputs.items()}
        self.solver.elements = sum(x.numel() for x in (*self.inputs.values(), *outputs.values()))
        for run in range(runs):
            inputs_again = self.drawn(OWN)
            torch.manual_seed(run)  # Drawing has put the generator back to where it was.
            self._require_agreement(outputs, self.solver.as_written(lambda tensors=inputs_again: tensors))  # type: ignore[misc]

    def _random_state(self) -> list[Tensor]:
        return [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if self.device.type == "cuda" else [])]

    def _require_agreement(self, outputs: Tensors, again: Tensors) -> None:
        for name, x in outputs.items():
            if x.shape == again[name].shape and have_same_bits(x, again[name]):
                continue
            kind = self._kind(name)
            if kind.is_floating and x.shape == again[name].shape:
                errors = FloatingTarget(_real(x), kind, lambda: 1).errors(_real(again[name]))
                if not errors.misplaced and errors.tensor <= self.op.tolerance.get(name, kind.tolerance):
                    continue
            raise Misuse(f"two runs on one input give different {name}, as with dropout, so no kernel can be judged")

    def _kind(self, name: str) -> Element:
        dtype = self.solver.like[name].dtype
        # A float64 sum of float32 inputs is a reference's way to be exact, and no demand on kernels.
        is_overkill = dtype == torch.float64 and all(x.dtype != dtype for x in self.inputs.values())
        return element(torch.float32 if dtype == torch.complex64 or is_overkill else dtype)

    def opened(self) -> dict[str, Any]:
        def spec(name: str, x: Tensor, strides: tuple[int, ...]) -> dict[str, Any]:
            return {"name": name, "dtype": element(x.dtype).name, "shape": x.shape or [1], "strides": strides}

        in_place, like = self.reference.in_place, self.solver.like
        free = self.inputs.keys() if self.op.frees_inputs else {*self.changed, *self.blank}
        if clash := (like.keys() & self.inputs.keys()) - set(in_place):
            raise Refusal(
                f"the operator's reference returns {min(clash)}, which names an input that it does not change"
            )
        floating = [x.dtype for x in sorted(self.inputs.values(), key=lambda x: -x.numel()) if x.is_floating_point()]
        main_type = self.dtype if self.op.takes_dtype else next(iter(floating), next(iter(like.values())).dtype)
        return {
            "dtype": element(main_type).name,
            "inputs": [spec(name, x, x.stride()) | {"may_change": name in free} for name, x in self.inputs.items()],
            "outputs": [spec(name, x, ()) | {"in_place": name in in_place} for name, x in like.items()],
            "parameters": [
                (name, [leaf] if isinstance(leaf, str) else leaf)
                for name, leaf in leaves_of(self.reference.values)
                if isinstance(leaf, str) or (isinstance(leaf, Value) and abs(leaf) <= 2**53)  # type: ignore[arg-type]
            ],
        }

    def draw(self, request: Request) -> None:
        tensors = self.drawn(request["draw"])
        for name, buffer in request["inputs"].items():
            assign(as_tensor(buffer), tensors[name])

    def _tensors(self, buffers: Buffers, like: Tensors) -> Tensors:
        return {name: as_tensor(buffer).to(self.device).reshape(like[name].shape) for name, buffer in buffers.items()}

    def read(self, buffers: Buffers) -> Tensors:
        tensors = self._tensors(buffers, self.solver.like)
        # A fixture may have saved 8-bit numbers as wider ones.
        return {
            n: _real(x) if self._kind(n).is_floating else x.to(self.solver.like[n].dtype) for n, x in tensors.items()
        }

    def answers(self, request: Request) -> Iterator[Answer]:
        inputs = partial(self.drawn, request["draw"])

        def moved(sign: int) -> Tensors:
            tensors, generator = inputs(), torch.Generator(self.device).manual_seed(0)
            for name, x in tensors.items():
                if x.dtype in NARROW and self.solver.precisions[0]:
                    move = torch.empty(x.shape, dtype=self.solver.precisions[0], device=self.device)
                    tensors[name] = (
                        move.uniform_(-PERTURBATION, PERTURBATION, generator=generator).mul_(sign).add_(1) * x
                    )
            return tensors

        @cache
        def neighbours() -> list[Tensors]:
            with blaming("reference"):
                return [self.solver.truth(partial(moved, sign)) for sign in (1, -1)]

        limit = cache(lambda: zero_limit(x for x in inputs().values() if x.dtype in (*NARROW, torch.float64)))
        with blaming("reference"):
            truths, yardsticks = self.solver.truth(inputs), self.solver.as_written(lambda: self.for_yardstick(inputs()))
        self.checked, self.uses_tf32 = self.solver.checked, self.reference.uses_tf32
        for name in self.solver.like:
            truth, yardstick = _real(truths.pop(name)), _real(yardsticks.pop(name))
            yield Answer(
                name,
                (),
                self._kind(name),
                truth,
                yardstick,
                limit,
                lambda name=name: (neighbours()[0][name], neighbours()[1][name]),  # type: ignore[misc]
            )

    def hold(self, request: Request) -> dict[str, Any]:
        said = super().hold(request)
        if self.instance.own_check and request["draw"] == OWN and request["outputs"] and not self.opinion:
            got = self._tensors(request["outputs"], self.solver.like)
            values = with_leaves(self.reference.values, self.drawn(OWN))
            self.opinion = self.instance.own_check(values, got, self._as_returned)
        give_back_memory(self.device)
        return said

    def _as_returned(self, outputs: Tensors) -> Any:
        form = self.reference.form
        return with_leaves(form, {path: outputs[name] for path, name in leaves_of(form) if name in outputs})

    def remarks(self, request: Request) -> dict[str, Any]:
        remarks, opinion = super().remarks(request), self.opinion
        self.opinion = None
        if opinion is None:
            return remarks
        if opinion.passes == request["passed"]:
            return remarks | {"problem_check": opinion.passes}
        reason = opinion.remark or "it looks at the values of one call, and within wider limits"
        dispute = f"{opinion.checker} accepts it: {reason}"
        if not opinion.passes:
            ours = "it is as near the float64 truth as the tolerance or PyTorch's own error asks"
            dispute = f"{opinion.checker} rejects it ({opinion.remark}), though {ours}"
        return remarks | {"problem_check": opinion.passes, "dispute": dispute}

    def sameness(self) -> str:
        pairs = zip(self.drawn(OWN).values(), self.drawn(OWN + 1).values(), strict=True)
        hint = (
            ", as its example gives the same inputs for any seed" if all(have_same_bits(*two) for two in pairs) else ""
        )
        return f"its truth is the same for another draw{hint}"

    def solve(self, request: Request) -> None:
        given = partial(self._tensors, request["inputs"], self.inputs)
        with blaming("reference"):
            truths = self.solver.truth(lambda: {name: x.clone() for name, x in given().items()})
        for name, truth in truths.items():
            assign(as_tensor(request["outputs"][name]), truth)

    def work(self) -> dict[str, Any]:
        op, like = self.op, self.solver.like
        names = {"dtype": self.dtype} | self.axes | with_leaves(self.reference.values, self.inputs)
        read = sum(bytes_of(x) for name, x in self.inputs.items() if name not in self.blank)
        each_once = read + sum(x.numel() * x.element_size() for x in like.values()) + self.instance.weight_bytes
        flops, uses_tf32 = count_flops(self.solver, partial(self.drawn, OWN))
        give_back_memory(self.device)
        return {
            "flops": self.declared_count("FLOPs", op.flops, names) if op.flops else flops,
            "bytes": self.declared_count("bytes", op.bytes, names) if op.bytes else each_once,
            "uses_tf32": uses_tf32,
        }

    def close(self) -> None:
        super().close()
        self.steady, self.saved = {}, {}
        give_back_memory(self.device)


def _outline(x: Tensor) -> Tensor:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")


def _real(x: Tensor) -> Tensor:
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
