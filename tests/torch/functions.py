"""Each differentiable function, for the tests that all of them must pass."""

import pytest
import torch
from device import normal, rwkv7_inputs

import plain_torch
import warpgauge


def exact_sse(q, k, v, g, e):
    return [*plain_torch.sse_expand(q, k, v, g, e.softmax(-1), 2, 1)[:4], e.softmax(-1)]


def sse_inputs():
    return [*(normal(2, 5, 3, 16) for _ in range(4)), normal(2, 5, 6, dtype=torch.float32)]


def state():
    return normal(2, 4, 64, 64, dtype=torch.float32)


# Our function, the same in plain PyTorch, and inputs.
FUNCTIONS = {
    "softmax": (lambda x: [warpgauge.softmax(x)], lambda x: [x.softmax(-1)], lambda: [normal(3, 5, 1001)]),
    "topk": (lambda x: [warpgauge.topk(x, 6).vals], lambda x: plain_torch.topk(x, 6)[:1], lambda: [normal(2, 19, 160)]),
    "route": (
        lambda x: [warpgauge.route(x, 4, score="sigmoid", groups=4, groups_kept=2, scale=2.5).weights],
        lambda x: plain_torch.route(x, 4, score="sigmoid", groups=4, groups_kept=2, scale=2.5)[:1],
        lambda: [normal(3, 5, 32)],
    ),
    "sse_with_g_like_v": (
        lambda *x: warpgauge.softmax_and_mask(*x, 2, 1)[:5],
        exact_sse,
        lambda: [*(normal(2, 5, 3, width) for width in (16, 16, 24, 24)), normal(2, 5, 6, dtype=torch.float32)],
    ),
    "sse": (
        lambda *x: warpgauge.softmax_and_mask(*x, 2, 1)[:5],
        exact_sse,
        sse_inputs,
    ),
    "sse_with_unused_outputs": (
        lambda *x: warpgauge.softmax_and_mask(*x, 2, 1)[1:4],
        lambda *x: [output + 0 * x[0].sum() for output in exact_sse(*x)[1:4]],
        sse_inputs,
    ),
    "chunk": (
        lambda *x: warpgauge.chunk_rwkv7(*x)[:1],
        lambda *x: plain_torch.rwkv7(x, x[0].new_zeros(2, 4, 64, 64), 1)[:1],
        rwkv7_inputs,
    ),
    "recurrent": (
        lambda *x: warpgauge.fused_recurrent_rwkv7(*x[:6], initial_state=x[6]),
        lambda *x: plain_torch.rwkv7(x[:6], x[6], 1 / 8),
        lambda: [*rwkv7_inputs(), state()],
    ),
    "mul_recurrent": (
        lambda *x: warpgauge.fused_mul_recurrent_rwkv7(*x[:6], initial_state=x[6], output_final_state=True),
        lambda *x: plain_torch.rwkv7([*x[:4], -x[4], x[4] * x[5]], x[6], 1),
        lambda: [*rwkv7_inputs(gated=True), state()],
    ),
}
each_function = pytest.mark.parametrize(("ours", "exact", "make_inputs"), FUNCTIONS.values(), ids=FUNCTIONS.keys())
