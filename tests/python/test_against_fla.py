"""Holds the RWKV-7 functions against flash-linear-attention, whose first calls take minutes to tune."""

import pydoc_data.topics

import pytest
import torch
from conftest import assert_close, needs_gpu, normal, outputs_and_gradients, rwkv7_inputs
from torch import nn

import warpgauge

pytestmark = needs_gpu
fla = pytest.importorskip("fla.ops.rwkv7")

WIDTH, HEADS, TOKENS, BATCH = 256, 4, 256, 8


def test_recurrent_forms_agree_on_packed_sequences():
    options = {"initial_state": normal(3, 4, 64, 64, dtype=torch.float32), "output_final_state": True}
    options["cu_seqlens"] = torch.tensor([0, 5, 40, 100], dtype=torch.int32).cuda()
    for name, gated in (("fused_recurrent_rwkv7", False), ("fused_mul_recurrent_rwkv7", True)):
        inputs = rwkv7_inputs(1, 100, gated)
        assert_close(getattr(warpgauge, name)(*inputs, **options), getattr(fla, name)(*inputs, **options), 8e-3)


def test_chunked_outputs_and_gradients_agree():
    inputs = rwkv7_inputs(BATCH, TOKENS)
    ours, theirs = (
        outputs_and_gradients(lambda *x, module=module: module.chunk_rwkv7(*x)[:1], inputs)
        for module in (warpgauge, fla)
    )
    assert_close(ours, theirs, 8e-3)


class Layer(nn.Module):
    def __init__(self, recurrence):
        super().__init__()
        self.recurrence = recurrence
        self.norm = nn.LayerNorm(WIDTH)
        self.mix = nn.Parameter(torch.rand(WIDTH))
        self.project = nn.Linear(WIDTH, 6 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.ReLU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x):
        normed = self.norm(x)
        shifted = normed.lerp(nn.functional.pad(normed, (0, 0, 1, -1)), self.mix)
        r, w, k, v, a, gate = self.project(shifted).unflatten(-1, (6, HEADS, -1)).unbind(2)
        kk, a = nn.functional.normalize(k, dim=-1), a.sigmoid()
        o, _ = self.recurrence(*(tensor.bfloat16() for tensor in (r, -0.6065 * w.sigmoid(), k * a, v, -kk, kk * a)))
        # Normalising each head, as the full model does, is chaotic: rounding alone then moves the loss by 1 to 5%.
        x = x + self.out((o.float() / 8 * gate.sigmoid()).flatten(2))
        return x + self.feed_forward(x)


def loss_curve(recurrence):
    """200 steps of a byte-level model on the text of Python's language reference."""
    text = torch.tensor(list("".join(pydoc_data.topics.topics.values()).encode())).cuda()
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Embedding(256, WIDTH), Layer(recurrence), Layer(recurrence), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256)
    ).cuda()
    optimiser = torch.optim.AdamW(model.parameters(), 5e-4)
    losses = []
    for starts in torch.randint(len(text) - TOKENS - 1, (200, BATCH, 1)).cuda():
        window = text[starts + torch.arange(TOKENS + 1, device="cuda")]
        loss = nn.functional.cross_entropy(model(window[:, :-1]).mT, window[:, 1:])
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def largest_gap(losses, theirs):
    return ((losses - theirs).abs() / theirs).max()


def test_training_follows_the_same_loss_curve():
    ours, theirs = loss_curve(warpgauge.chunk_rwkv7), loss_curve(fla.chunk_rwkv7)
    without_dw = loss_curve(lambda r, w, *rest: warpgauge.chunk_rwkv7(r, w.detach(), *rest))
    gap, faulty_gap = largest_gap(ours, theirs), largest_gap(without_dw, theirs)
    print(f"loss from {ours[0]:.4f} to {ours[-1]:.4f}, against {theirs[0]:.4f} to {theirs[-1]:.4f}")
    print(f"largest gap {gap:.3%}, or {faulty_gap:.3%} with the decay's gradient dropped")
    assert ours[-1] < ours[0] / 2 and gap < 0.01 < faulty_gap
