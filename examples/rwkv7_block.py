"""One block of RWKV-7 ("Goose", Peng et al., 2025) in plain PyTorch, around warpgauge's recurrence.

`torch.compile(Block(2048), fullgraph=True)` fuses what is element-wise, so only the recurrence needs a kernel.
Given a `State`, the block continues sequences from it, and can be captured in a CUDA graph.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

import warpgauge

STRONGEST_DECAY = -math.exp(-0.5)


@dataclass
class State:
    """What a block remembers of each sequence. A call updates it in place."""

    before_time_mix: Tensor
    before_channel_mix: Tensor
    pool: Tensor
    slots: Tensor


def towards_previous(x: Tensor, remembered: Tensor | None) -> Tensor:
    """From each token to the one before it."""
    if remembered is None:
        return functional.pad(x, (0, 0, 1, -1)) - x
    previous = torch.cat([remembered, x[:, :-1]], 1)
    remembered.copy_(x[:, -1:])
    return previous - x


def low_rank(width: int, factor: float, activation: nn.Module, bias: bool = True) -> nn.Sequential:
    rank = 32 * max(round(factor * math.sqrt(width) / 32), 1)
    return nn.Sequential(nn.Linear(width, rank, bias=False), activation, nn.Linear(rank, width, bias=bias))


class TimeMix(nn.Module):
    def __init__(self, width: int, head_size: int, first: bool) -> None:
        super().__init__()
        self.heads = (width // head_size, head_size)
        self.mixes = nn.Parameter(torch.rand(6, width))  # Of the previous token, in r, w, k, v, a and g.
        self.receptance, self.key, self.value, self.output = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.decay = low_rank(width, 2.5 * head_size / 64, nn.Tanh())
        self.learning_rate = low_rank(width, 2.5 * head_size / 64, nn.Identity())
        self.value_residual = None if first else low_rank(width, 1.7 * head_size / 64, nn.Identity())
        self.gate = low_rank(width, 5, nn.Sigmoid(), bias=False)
        self.removal = nn.Parameter(torch.full((width,), 0.7))
        self.replacement = nn.Parameter(torch.ones(width))
        self.bonus = nn.Parameter(torch.zeros(self.heads))
        self.norm_weight = nn.Parameter(torch.ones(self.heads))
        self.norm_bias = nn.Parameter(torch.zeros(self.heads))

    def forward(self, x: Tensor, first_v: Tensor | None, state: State | None) -> tuple[Tensor, Tensor]:
        step = towards_previous(x, state.before_time_mix if state else None)
        for_r, for_w, for_k, for_v, for_a, for_g = (torch.addcmul(x, step, mix) for mix in self.mixes)
        r, k, v = self.receptance(for_r), self.key(for_k), self.value(for_v)
        w = STRONGEST_DECAY * self.decay(for_w).sigmoid()
        a = self.learning_rate(for_a).sigmoid()
        if self.value_residual is None or first_v is None:
            first_v = v
        else:
            v = torch.lerp(v, first_v, self.value_residual(for_v).sigmoid())
        kk = functional.normalize((k * self.removal).unflatten(-1, self.heads), dim=-1).flatten(-2)
        k = k * (1 + (a - 1) * self.replacement)

        r, w, k, v, kk, a = (tensor.to(r.dtype).unflatten(-1, self.heads) for tensor in (r, w, k, v, kk, a))
        if state is None:
            o, _ = warpgauge.fused_mul_recurrent_rwkv7(r, w, k, v, kk, a)
        else:
            o = warpgauge.rwkv7_with_pool(r, w, k, v, kk, a, state.pool, state.slots)
        head_size = self.heads[1]
        o = functional.layer_norm(o, [head_size], eps=1e-5 * head_size) * self.norm_weight + self.norm_bias
        o = o + (r * k * self.bonus).sum(-1, keepdim=True) * v
        return self.output(o.flatten(-2) * self.gate(for_g)), first_v


class ChannelMix(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = nn.Parameter(torch.rand(width))
        self.up, self.down = nn.Linear(width, 4 * width, bias=False), nn.Linear(4 * width, width, bias=False)

    def forward(self, x: Tensor, state: State | None) -> Tensor:
        step = towards_previous(x, state.before_channel_mix if state else None)
        return self.down(self.up(torch.addcmul(x, step, self.mix)).relu().square())


class Block(nn.Module):
    """Takes (batch, tokens, width). A model's `first` block gives the values that all later ones mix into theirs."""

    def __init__(self, width: int, head_size: int = 64, first: bool = False) -> None:
        super().__init__()
        self.time_norm, self.time_mix = nn.LayerNorm(width), TimeMix(width, head_size, first)
        self.channel_norm, self.channel_mix = nn.LayerNorm(width), ChannelMix(width)

    def forward(self, x: Tensor, first_v: Tensor | None = None, state: State | None = None) -> tuple[Tensor, Tensor]:
        mixed, first_v = self.time_mix(self.time_norm(x), first_v, state)
        x = x + mixed
        return x + self.channel_mix(self.channel_norm(x), state), first_v

    def new_state(self, batch: int) -> State:
        weight = self.time_norm.weight
        heads, head_size = self.time_mix.heads
        return State(
            weight.new_zeros(batch, 1, len(weight)),
            weight.new_zeros(batch, 1, len(weight)),
            weight.new_zeros(batch, heads, head_size, head_size, dtype=torch.float32),
            torch.arange(batch, device=weight.device, dtype=torch.int32),
        )
