"""Finds an axis along which a large case can be solved in pieces, by trying it on a small one."""

from collections.abc import Mapping

import torch

from ..examples import ExampleOperator, Values
from ..host.arrays import finite_rms
from ..space import at_least
from .drawing import Drawer
from .reference import Cut, Reference
from .tensors import Tensors

TRIAL_SIZE = 3
AGREEMENT = 1e-9

Shapes = Mapping[str, torch.Size]


def find_cut(
    op: ExampleOperator, axes: Values, dtype: torch.dtype, device: torch.device, inputs: Shapes, in_place: list[str]
) -> Cut | None:
    """The other sizes stay as they are if they can, since they may decide what depends on what."""
    names = sorted((name for name in op.space.sizes if name not in op.space.fixed), key=lambda name: -axes[name])
    for others in (axes, axes | op.space.usual):
        for name in names:
            try:
                if cut := _try(op, name, axes[name], others, dtype, device, inputs, in_place):
                    return cut
            except Exception:  # It may refuse these sizes, or still be too large.
                continue
    return None


def _try(
    op: ExampleOperator,
    name: str,
    size: int,
    others: Values,
    dtype: torch.dtype,
    device: torch.device,
    shapes: Shapes,
    in_place: list[str],
) -> Cut | None:
    few = at_least(op.space.sizes[name], TRIAL_SIZE)
    more = at_least(op.space.sizes[name], few + 1)
    if not few < more < size:
        return None

    def solved(length: int) -> tuple[Reference, Drawer, Tensors, Tensors]:
        axes = others | {name: length}
        drawer = Drawer(op.at(axes, dtype), device, 0, "normal")
        made = drawer.draw(0)
        reference = Reference(drawer.instance, made.values, axes)
        reference.in_place = in_place
        return reference, drawer, made.tensors, reference.call(made.tensors, torch.float64)

    def places(small: Tensors, large: Tensors) -> dict[str, list[int]]:
        pairs = {key: list(zip(x.shape, large[key].shape, strict=True)) for key, x in small.items()}
        if any(one != two and (one, two) != (few, more) for sizes in pairs.values() for one, two in sizes):
            raise ValueError("a tensor's size is no plain copy of the axis")
        return {key: [axis for axis, (one, two) in enumerate(sizes) if one != two] for key, sizes in pairs.items()}

    _, _, few_inputs, few_outputs = solved(few)
    reference, drawer, inputs, whole = solved(more)
    taken, given = places(few_inputs, inputs), places(few_outputs, whole)
    if any(len(axes) > 1 for axes in taken.values()) or any(len(axes) != 1 for axes in given.values()):
        return None
    cut = Cut(more, {key: at[0] for key, at in taken.items() if at}, {key: at[0] for key, at in given.items()})
    if not cut.inputs or any(shapes[key][axis] != size for key, axis in cut.inputs.items()):
        return None
    for step in (1, few):
        pieces = reference.in_pieces(drawer.draw(0).tensors, cut, step, torch.float64, lambda _, x: x)
        for key, want in whole.items():
            limit = AGREEMENT * finite_rms(want)
            if not torch.allclose(pieces[key].double(), want.double(), rtol=AGREEMENT, atol=limit, equal_nan=True):
                return None
    return Cut(size, cut.inputs, cut.outputs)
