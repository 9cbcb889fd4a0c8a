"""RWKV-7 on sequences that are spread over ranks, under flash-linear-attention's `cp_context`.

A part of a sequence maps the state that enters it as S -> M S + N, and the gradient that enters it from behind as
G -> M^T G + D. So the ranks find M, N and D at the same time, exchange them, and then each runs its own tokens.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .rwkv7_ops import check_offsets, forward

LAYOUTS = ("contiguous", "zigzag")


@dataclass(frozen=True)
class CPContext:
    """The fields of flash-linear-attention's `FLACPContext` that the recurrence reads."""

    group: Any
    cu_seqlens: Tensor
    cu_seqlens_cpu: Tensor
    layout: str
    pre_num_ranks: int | None = None
    post_num_ranks: int | None = None
    front_num_seqs: int | None = None
    pre_num_ranks_by_part: tuple[int, ...] | None = None
    post_num_ranks_by_part: tuple[int, ...] | None = None


def _positions(layout: str, rank: int, ranks: int) -> list[int]:
    """Of a rank's parts, among all parts in the order of the tokens."""
    if layout not in LAYOUTS:
        raise ValueError(f"layout must be contiguous or zigzag, not {layout!r}")
    return [rank] if layout == "contiguous" else [rank, 2 * ranks - 1 - rank]


def build_cp_context(cu_seqlens: Tensor, group: Any, *, layout: str = "contiguous") -> CPContext:
    """This rank's share of the packed sequences of all ranks, whose offsets are `cu_seqlens`."""
    ranks = dist.get_world_size(group)
    positions = _positions(layout, dist.get_rank(group), ranks)
    offsets = cu_seqlens.tolist()
    check_offsets(offsets, offsets[-1])
    length, left_over = divmod(offsets[-1], ranks * len(positions))
    if length == 0 or left_over != 0:
        raise ValueError(f"the {offsets[-1]} tokens do not divide into {ranks * len(positions)} equal parts")
    local, before, after, counts = [0], [], [], []
    for position in positions:
        start, end = position * length, (position + 1) * length
        first, last = bisect_right(offsets, start), bisect_left(offsets, end)
        ends = sorted({*offsets[first:last], end})
        local += [local[-1] + one - start for one in ends]
        before.append(position - offsets[first - 1] // length)
        after.append((offsets[last] - 1) // length - position)
        counts.append(len(ends))
    on_host = torch.tensor(local)
    shared = (dist.group.WORLD if group is None else group, on_host.to(cu_seqlens.device), on_host, layout)
    if layout == "contiguous":
        return CPContext(*shared, pre_num_ranks=before[0], post_num_ranks=after[0])
    return CPContext(
        *shared, front_num_seqs=counts[0], pre_num_ranks_by_part=tuple(before), post_num_ranks_by_part=tuple(after)
    )


@dataclass(frozen=True)
class Part:
    position: int
    first: int  # Sequence, among the rank's own.
    last: int
    before: int  # Earlier parts that hold some of the first sequence.
    after: int  # Later parts that hold some of the last.


class Chain:
    """One call's view of the context, which its owner may change before the backward pass."""

    def __init__(self, context: Any, tokens: int, scale: float, recurrent: bool) -> None:
        self.group, self.scale, self.recurrent = context.group, scale, recurrent
        self.layout = getattr(context, "layout", "contiguous")
        self.offsets = (context.cu_seqlens if context.cu_seqlens_cpu is None else context.cu_seqlens_cpu).tolist()
        check_offsets(self.offsets, tokens)
        if self.offsets[-1] != tokens:
            raise ValueError(f"cp_context gives this rank {self.offsets[-1]} tokens, but r has {tokens}")
        if getattr(context, "pre_num_ranks_dev", None) is not None and torch.cuda.is_current_stream_capturing():
            raise NotImplementedError(
                "a CUDA graph would not follow the counts of ranks that cp_context has on the GPU"
            )
        self.ranks, self.sequences = dist.get_world_size(self.group), len(self.offsets) - 1
        if self.layout == "contiguous":
            bounds, before, after = [0, self.sequences], [context.pre_num_ranks], [context.post_num_ranks]
        else:
            bounds = [0, context.front_num_seqs, self.sequences]
            before, after = context.pre_num_ranks_by_part, context.post_num_ranks_by_part
        self.parts = [
            Part(position, bounds[at], bounds[at + 1] - 1, before[at], after[at])
            for at, position in enumerate(_positions(self.layout, dist.get_rank(self.group), self.ranks))
        ]

    def tokens_of(self, sequence: int, *tensors: Tensor) -> list[Tensor]:
        return [tensor[:, self.offsets[sequence] : self.offsets[sequence + 1]] for tensor in tensors]

    def last_state(
        self, w: Tensor, k: Tensor, v: Tensor, a: Tensor, b: Tensor, first: Tensor | None, reverse: bool = False
    ) -> Tensor:
        return forward(k, w, k, v, a, b, first, None, False, 1.0, reverse, True, self.recurrent)[1][0]

    def gathered(self, own: Tensor) -> dict[int, Tensor]:
        """All parts' entries by position, in float64, which neither autocast nor TF32 will round."""
        everyones = [torch.empty_like(own) for _ in range(self.ranks)]
        dist.all_gather(everyones, own, group=self.group)
        return {
            position: entry.double()
            for rank, theirs in enumerate(everyones)
            for position, entry in zip(_positions(self.layout, rank, self.ranks), theirs, strict=True)
        }

    def initial_states(
        self, w: Tensor, k: Tensor, v: Tensor, a: Tensor, b: Tensor
    ) -> tuple[Tensor | None, dict[int, Tensor]]:
        """Also returns every part's M."""
        heads, keys, values = k.shape[2], k.shape[3], v.shape[3]
        own = k.new_zeros(len(self.parts), heads, keys, keys + values, dtype=torch.float32)
        for part, entry in zip(self.parts, own, strict=True):
            if part.after == 0:
                continue
            decay, key, value, reads, writes = self.tokens_of(part.last, w, k, v, a, b)
            entry[..., keys:] = self.last_state(decay, key, value, reads, writes, None)
            if part.before > 0 and part.first == part.last:
                identity = torch.eye(keys, device=k.device, dtype=torch.float32).expand(1, heads, keys, keys)
                entry[..., :keys] = self.last_state(decay, key, torch.zeros_like(key), reads, writes, identity)
        entries = self.gathered(own)
        maps = {position: entry[..., :keys] for position, entry in entries.items()}
        if not any(part.before for part in self.parts):
            return None, maps
        states = own.new_zeros(self.sequences, heads, keys, values)
        for part in self.parts:
            earlier = range(part.position - part.before, part.position)
            states[part.first] = _composed([(maps[at], entries[at][..., keys:]) for at in earlier])
        return states, maps

    def first_gradient(self, r: Tensor, w: Tensor, a: Tensor, b: Tensor, d_o: Tensor) -> Tensor:
        """D: the same recurrence backwards, with a and b swapped, in which each token adds the one before's r do^T."""
        newest = r[:, -1, :, :, None].float() * d_o[:, -1, :, None].float()
        gradient = self.last_state(w[:, 1:], r[:, :-1], d_o[:, :-1], b[:, 1:], a[:, 1:], newest, reverse=True)
        decay, reads, writes = (tensor[0, 0, :, :, None].float() for tensor in (w, a, b))
        return self.scale * (decay.exp() * gradient + reads * (writes * gradient).sum(1, keepdim=True))

    def final_gradients(
        self, maps: dict[int, Tensor], r: Tensor, w: Tensor, a: Tensor, b: Tensor, d_o: Tensor
    ) -> Tensor | None:
        own = r.new_zeros(len(self.parts), *r.shape[2:], d_o.shape[3], dtype=torch.float32)
        for part, entry in zip(self.parts, own, strict=True):
            if part.before > 0:
                entry.copy_(self.first_gradient(*self.tokens_of(part.first, r, w, a, b, d_o)))
        entries = self.gathered(own)
        if not any(part.after for part in self.parts):
            return None
        gradients = own.new_zeros(self.sequences, *own.shape[1:])
        for part in self.parts:
            later = range(part.position + part.after, part.position, -1)
            gradients[part.last] = _composed([(maps[at].mT, entries[at]) for at in later])
        return gradients


def _composed(steps: list[tuple[Tensor, Tensor]]) -> Tensor | float:
    """What the steps (M, N) make of zero."""
    if not steps:
        return 0.0
    state = steps[0][1]
    for matrix, offset in steps[1:]:
        state = matrix @ state + offset
    return state


class _Join(torch.autograd.Function):
    """Gives the final states the gradients that the later ranks' outputs have."""

    @staticmethod
    def forward(ctx: Any, o: Tensor, _states: Tensor, chain: Chain, maps: dict[int, Tensor], *inputs: Tensor) -> Tensor:
        ctx.chain, ctx.maps = chain, maps
        ctx.save_for_backward(*inputs)
        ctx.mark_dirty(o)  # So that it is no view, and the caller may change it in place.
        return o

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_o: Tensor) -> tuple[Tensor | None, ...]:
        return d_o, ctx.chain.final_gradients(ctx.maps, *ctx.saved_tensors, d_o), *[None] * 6


@torch.compiler.disable
def run_across_ranks(
    inputs: list[Tensor],
    context: Any,
    scale: float,
    recurrent: bool,
    run: Callable[[Tensor | None, bool], tuple[Tensor, Any]],
) -> Tensor:
    """`run(initial states, whether final states are wanted)` takes this rank's sequences."""
    r, w, k, v, a, b = (tensor.detach() for tensor in inputs)
    chain = Chain(context, r.shape[1], scale, recurrent)
    states, maps = chain.initial_states(w, k, v, a, b)
    o, final_states = run(states, any(part.after for part in chain.parts))
    return _Join.apply(o, final_states, chain, maps, r, w, a, b)
