"""Values on which 11 bits, or the range of fp16, are not enough."""

import math

import pytest
import torch
from device import DEVICE, needs_kernels, normal
from torch.nn.functional import layer_norm, logsigmoid, normalize

import plain_torch
import warpgauge

pytestmark = needs_kernels
TOKENS = 150


def tokens(ids=None, decay=0.6):
    r, w, k, v, kk, a = (normal(1, TOKENS, 1, 64)[:, torch.arange(TOKENS) if ids is None else ids] for _ in range(6))
    kk = normalize(kk, dim=-1)
    return [r, -decay * w.sigmoid(), k, v, -kk, kk * a.sigmoid(), normal(1, 1, 64, 64, dtype=torch.float32)]


def repeating(period, first=0):
    at = torch.arange(TOKENS)
    return [*tokens(at.where(at < first, at % period), decay=0.002)[:6], torch.zeros(1, 1, 64, 64, device=DEVICE)]


def with_decay(w, has_low_rank=True):
    r, old, k, v, a, b, state = tokens()
    return [r, torch.full_like(old, w), k, v, a * has_low_rank, b * has_low_rank, state]


def wiped_loud_state():
    inputs = tokens()
    inputs[1][:, 5], inputs[4][:, 5] = -math.inf, 0
    inputs[6] *= 1e15
    return inputs


def with_outlier():
    inputs = tokens()
    inputs[3][0, 20, 0, 7] = 1e5
    return inputs


INPUTS = {
    "one_token": lambda: repeating(1),
    "half_padded": lambda: repeating(1, first=TOKENS // 2),
    "three_tokens": lambda: repeating(3),
    "just_steep": lambda: with_decay(-0.7),
    "steep": lambda: with_decay(-30),
    "steep_without_low_rank": lambda: with_decay(-30, has_low_rank=False),
    "wiped_loud_state": wiped_loud_state,
    "outlier": with_outlier,
}


def results(function, inputs, d_o):
    leaves = [x.detach().requires_grad_() for x in inputs]
    o = function(leaves)
    return [o.detach(), *torch.autograd.grad(o, leaves, d_o.to(o))]


@pytest.mark.parametrize("saves", [True, False])
@pytest.mark.parametrize("make", INPUTS.values(), ids=INPUTS.keys())
def test_bf16_is_right_under_a_norm(make, saves):
    def exact(x):
        return plain_torch.rwkv7(x[:6], x[6], 1)[0]

    inputs = make()
    wide = [x.double() for x in inputs]
    o = exact(wide).requires_grad_()
    d_o = torch.autograd.grad(layer_norm(o, [64]), o, torch.randn_like(o))[0].bfloat16()
    got = results(lambda x: warpgauge.chunk_rwkv7(*x[:6], 1, x[6], save_checkpoints=saves)[0], inputs, d_o)
    for name, one, want in zip(["o", *"rwkvab", "state"], got, results(exact, wide, d_o), strict=True):
        for part in (slice(None), slice(6, 16)) if name != "state" else (slice(None),):
            assert (one - want)[:, part].norm() <= 8e-3 * want[:, part].norm(), name


def test_kda_and_gla_are_cases_of_the_general_form():
    q, k, v, g = (normal(1, 40, 1, 64) for _ in range(4))
    k, g, beta = normalize(k, dim=-1), 4 * logsigmoid(g.float()), normal(1, 40, 1, 1).sigmoid()

    def by_definition(has_delta_rule):
        state, outputs = q.new_zeros(64, 64, dtype=torch.float64), []
        for q_t, k_t, v_t, g_t, beta_t in zip(*(x[0, :, 0].double() for x in (q, k, v, g, beta)), strict=True):
            state = g_t.exp()[:, None] * state
            state = state + torch.outer(k_t, beta_t * (v_t - k_t @ state) if has_delta_rule else v_t)
            outputs.append(q_t @ state)
        return torch.stack(outputs)

    kda = warpgauge.chunk_rwkv7(q, g, beta * k, v, (-k * g.exp()).to(k.dtype), beta * k)[0]
    gla = warpgauge.chunk_rwkv7(q, g, k, v, torch.zeros_like(k), torch.zeros_like(k))[0]
    for got, want in ((kda, by_definition(True)), (gla, by_definition(False))):
        assert got.dtype == torch.bfloat16 and (got[0, :, 0] - want).norm() <= 8e-3 * want.norm()


@pytest.mark.parametrize("make", [INPUTS["half_padded"], INPUTS["just_steep"], tokens])
def test_under_batch_invariance_hard_neighbours_change_no_bit(make):
    own = make()
    others = [repeating(1), with_decay(-3), with_outlier()]
    batch = [torch.cat(parts) for parts in zip(own, *others, strict=True)]
    d_o = normal(4, TOKENS, 1, 64)

    def function(x):
        return warpgauge.chunk_rwkv7(*x[:6], 1, x[6])[0]

    with warpgauge.batch_invariant():
        pairs = zip(results(function, own, d_o[:1]), results(function, batch, d_o), strict=True)
        assert all(torch.equal(alone, batched[:1]) for alone, batched in pairs)


@pytest.mark.parametrize(("noise_in_values", "has_two_parts"), [(0.3, True), (0.55, True), (30, False)])
def test_values_that_are_alike_get_two_parts_backwards_and_keys_do_not(noise_in_values, has_two_parts):
    r, k, kk, v = (normal(1, 1, 1, 64) + noise * normal(1, TOKENS, 1, 64) for noise in (0.3, 0.3, 0.3, noise_in_values))
    kk, d_o = normalize(kk, dim=-1), normal(*v.shape)
    inputs = [r, tokens()[1], k, v, -kk, kk / 2]
    got, want = (
        results(lambda x, exact=exact: warpgauge.chunk_rwkv7(*x, recurrent=exact)[0], inputs, d_o)[1].float()
        for exact in (False, True)
    )
    # Results that are exact enough round to nearly the same bf16 numbers.
    assert ((got - want).norm() < 4e-4 * want.norm()) == has_two_parts
