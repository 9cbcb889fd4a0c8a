"""Holds `route` against the router modules of Hugging Face transformers."""

from importlib import import_module
from types import SimpleNamespace

import pytest
import torch
from device import DEVICE, assert_close, needs_kernels, normal, outputs_and_gradients

import plain_torch
import warpgauge

pytestmark = needs_kernels

GROUPED = {"score": "sigmoid", "groups": 8, "groups_kept": 4, "scale": 2.5}
# The module, its experts and k, and our arguments.
MODELS = {
    "mixtral": ("MixtralTopKRouter", 8, 2, {}),
    "gpt_oss": ("GptOssTopKRouter", 128, 4, {}),
    "qwen2_moe": ("Qwen2MoeTopKRouter", 60, 4, {"renormalize": False}),
    "qwen3_moe": ("Qwen3MoeTopKRouter", 128, 8, {}),
    "deepseek_v2": ("DeepseekV2TopkRouter", 160, 6, {"groups": 8, "groups_kept": 3, "renormalize": False, "scale": 16}),
    "deepseek_v3": ("DeepseekV3TopkRouter", 256, 8, GROUPED),
    "glm4_moe": ("Glm4MoeTopkRouter", 160, 8, {"score": "sigmoid", "scale": 2.5}),
    "deepseek_v4": ("DeepseekV4TopKRouter", 384, 6, {"score": "sqrt_softplus", "scale": 2.5}),
}


@pytest.mark.parametrize("model", MODELS)
def test_routes_as_transformers_does(model):
    pytest.importorskip(f"transformers.models.{model}")
    name, experts, k, options = MODELS[model]
    config = SimpleNamespace(
        **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts", "hidden_size"), experts),
        num_experts_per_tok=k,
        n_group=options.get("groups", 1),
        topk_group=options.get("groups_kept", 1),
        norm_topk_prob=options.get("renormalize", True),
        routed_scaling_factor=options.get("scale", 1),
        topk_method="group_limited_greedy",
        scoring_func="sqrtsoftplus",
    )
    router = getattr(import_module(f"transformers.models.{model}.modeling_{model}"), name)(config).to(DEVICE)
    torch.nn.init.eye_(router.weight)
    bias = getattr(router, "e_score_correction_bias", None)
    if bias is not None:
        bias.normal_(0, 0.1)
    x, incoming = normal(2, 33, experts, dtype=torch.float32).requires_grad_(), normal(66, experts, dtype=torch.float32)

    def dense_with_gradient(weights, ids):
        dense = torch.zeros_like(incoming).scatter(1, ids.view(66, k).long(), weights.view(66, k))
        return dense, *torch.autograd.grad(dense, x, incoming)

    ours = dense_with_gradient(*warpgauge.route(x, k, bias=bias, **options))
    assert_close(ours, dense_with_gradient(*router(x.view(66, experts))[1:]), 1e-5)


@pytest.mark.parametrize("k", [3, 8, 13])
def test_logits_that_differ_in_their_last_bits_rank_exactly_in_a_large_batch(k):
    steps = torch.randint(200, (100, 4, 16), dtype=torch.int32, generator=torch.Generator().manual_seed(k))
    x = (torch.ones(1).view(torch.int32) + steps).view(torch.float32)
    dropped = x.amax(-1).argsort(descending=True, stable=True)[:, 2:, None].expand(-1, -1, 16)
    want = x.scatter(1, dropped, 0).flatten(1).argsort(descending=True, stable=True)[:, :k]
    ids = warpgauge.route(x.flatten(1).repeat(800, 1).to(DEVICE), k, groups=4, groups_kept=2).ids
    assert torch.equal(ids.long().cpu(), want.repeat(800, 1))


@pytest.mark.parametrize(("tokens", "block"), [(0, 4), (1, 1), (37, 16), (3000, 64)])
def test_the_block_layout(tokens, block):
    ids = warpgauge.route(normal(tokens, 60), 4, n_rows=tokens * 9 // 10).ids
    want = plain_torch.router_blocks(ids.cpu(), 60, block)
    for dtype in (torch.int32, torch.int64):
        got = warpgauge.router_blocks(ids.to(dtype), n_cols=60, block=block)._asdict()
        assert all(torch.equal(got[name].cpu(), want[name]) for name in want)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 2, "groups": 5}, "groups must divide the 16 experts"),
        ({"k": 9, "groups": 4, "groups_kept": 2}, "the 8 experts that stay"),
        ({"k": 2, "score": "tanh"}, "score must be one of"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        warpgauge.route(normal(3, 16), **options)


@pytest.mark.parametrize("logit", [-torch.inf, -80, -47, -20])
@pytest.mark.parametrize("renormalize", [True, False])
def test_the_gradient_is_that_of_the_weights_when_a_bias_picks_faint_experts(logit, renormalize):
    x, bias = normal(5, 64, dtype=torch.float32), torch.zeros(64, device=DEVICE)
    x[:, :4] += logit
    bias[:4] = 5
    got = outputs_and_gradients(lambda x: warpgauge.route(x, 4, bias=bias, renormalize=renormalize)[:1], [x])
    ids = warpgauge.route(x, 4, bias=bias).ids
    want = outputs_and_gradients(lambda x: [plain_torch.router_weights(x, ids, "softmax", renormalize)], [x.double()])
    for one, other in zip(got, want, strict=True):
        torch.testing.assert_close(one.double(), other, rtol=1e-3, atol=1e-4 * float(want[0].abs().max()) + 1e-37)
