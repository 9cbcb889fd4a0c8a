"""Holds the RWKV-7 functions against flash-linear-attention, whose first calls take minutes to tune."""

import pydoc_data.topics
import runpy
from contextlib import ExitStack

import pytest
import torch
from device import DEVICE, ROOT, assert_close, needs_gpu, normal, outputs_and_gradients, rwkv7_inputs

import warpgauge

pytestmark = needs_gpu
fla = pytest.importorskip("fla.ops.rwkv7")

WIDTH, TOKENS, BATCH, STEPS = 256, 256, 8, 30
# Our error may be this many times upstream's, plus this share of the gradient.
MARGIN, FLOOR = 1.5, 0.01


def small_model():
    models = pytest.importorskip("fla.models")
    ranks = dict.fromkeys(f"{name}_low_rank_dim" for name in ("decay", "gate", "a", "v"))  # None follows the width.
    config = models.RWKV7Config(hidden_size=WIDTH, num_hidden_layers=2, vocab_size=256, **ranks)
    return models.RWKV7ForCausalLM(config).to(DEVICE)


def switched():
    warpgauge.patch_fla()
    stack = ExitStack()
    stack.callback(warpgauge.unpatch_fla)
    return stack


def test_recurrent_forms_agree_on_packed_sequences():
    options = {"initial_state": normal(3, 4, 64, 64, dtype=torch.float32), "output_final_state": True}
    options["cu_seqlens"] = torch.tensor([0, 5, 40, 100], dtype=torch.int32).to(DEVICE)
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


def gradients_of(model, tokens, autocast):
    model.zero_grad()
    with torch.autocast(DEVICE, torch.bfloat16, enabled=autocast):
        loss = model(tokens, labels=tokens).loss
    loss.backward()
    return {name: one.grad.clone() for name, one in model.named_parameters() if one.grad is not None}


def further_than_upstream(model, tokens):
    """The parameters whose gradient under autocast is further from fp32's than upstream's is, beyond the margin."""
    exact, theirs = gradients_of(model, tokens, False), gradients_of(model, tokens, True)
    with switched():
        ours = gradients_of(model, tokens, True)
    assert ours.keys() == exact.keys()
    return [
        name
        for name, want in exact.items()
        if not (ours[name] - want).norm() <= MARGIN * (theirs[name] - want).norm() + FLOOR * want.norm()
    ]


def test_gradients_are_as_close_to_fp32_as_upstreams(monkeypatch):
    text = torch.tensor(list("".join(pydoc_data.topics.topics.values()).encode()), device=DEVICE)
    model = small_model().train()
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3)
    for step, starts in enumerate(torch.randint(len(text) - TOKENS, (STEPS, BATCH, 1), device=DEVICE)):
        tokens = text[starts + torch.arange(TOKENS, device=DEVICE)]
        if step % (STEPS // 3) == 1:  # Output projections start as zeros, so the first step tests nothing.
            assert further_than_upstream(model, tokens) == [], f"step {step}"
        with switched():
            gradients_of(model, tokens, True)
        optimiser.step()

    right = warpgauge.chunk_rwkv7
    monkeypatch.setattr(warpgauge.functions.rwkv7, "chunk_rwkv7", lambda w, **rest: right(w=2 * w - w.detach(), **rest))
    assert any("w_lora" in name for name in further_than_upstream(model, tokens))


@torch.no_grad()
def test_generation_gives_matching_logits():
    model = small_model().eval()
    for parameter in model.parameters():
        if not parameter.any():
            parameter.normal_(0, 0.05)
    tokens = torch.randint(256, (2, 80), device=DEVICE)

    def logits():
        with torch.autocast(DEVICE, torch.bfloat16):
            steps = [model(tokens[:, :70], use_cache=True)]
            for token in tokens[:, 70:].split(1, 1):
                steps.append(model(token, past_key_values=steps[-1].past_key_values, use_cache=True))
        return [step.logits for step in steps]

    theirs = logits()
    with switched():
        ours = logits()
    assert_close(ours, theirs, 2e-2)


def as_example_block(tensors):
    """From the names of upstream's parameters to those of examples/rwkv7_block.py."""
    names = {"attn_norm": "time_norm", "ffn_norm": "channel_norm", "ffn.x_k": "channel_mix.mix"}
    names |= {"ffn.key": "channel_mix.up", "ffn.value": "channel_mix.down"}
    pairs = "r_proj receptance k_proj key v_proj value o_proj output k_k removal k_a replacement r_k bonus"
    pairs += " w_lora.lora decay a_lora.lora learning_rate v_lora.lora value_residual g_lora.lora gate"
    words = pairs.split()
    names |= {f"attn.{theirs}": f"time_mix.{ours}" for theirs, ours in zip(words[::2], words[1::2], strict=True)}
    renamed = {
        name.replace(theirs, ours): tensor
        for name, tensor in tensors.items()
        for theirs, ours in names.items()
        if name.startswith(theirs)
    }
    renamed["time_mix.mixes"] = torch.stack([tensors[f"attn.x_{name}"].flatten() for name in "rwkvag"])
    return renamed | {
        f"time_mix.norm_{name}": tensors[f"attn.g_norm.{name}"].view(-1, 64) for name in ("weight", "bias")
    }


def test_the_example_block_is_upstreams():
    theirs = small_model().model.layers[1]
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    ours = runpy.run_path(ROOT / "examples/rwkv7_block.py")["Block"](WIDTH).to(DEVICE)
    ours.load_state_dict(as_example_block(theirs.state_dict()))
    x, first_v, dy = (normal(BATCH, TOKENS, WIDTH, dtype=torch.float32).requires_grad_() for _ in range(3))

    def results(block, y):
        names, parameters = zip(*block.named_parameters(), strict=True)
        dx, d_first_v, *gradients = torch.autograd.grad(y, [x, first_v, *parameters], dy)
        return [y - x, dx - dy, d_first_v], dict(zip(names, gradients, strict=True))

    got, got_gradients = results(ours, ours(x, first_v)[0])
    want, want_gradients = results(theirs, theirs(x, v_first=first_v)[0])
    want += [as_example_block(want_gradients)[name] for name in got_gradients]
    assert_close([*got, *got_gradients.values()], want, 1e-2)  # Upstream's kernels use TF32.


def test_the_switch_can_be_undone():
    layers = pytest.importorskip("fla.layers.rwkv7")
    with switched():
        warpgauge.patch_fla()
        assert layers.chunk_rwkv7 is warpgauge.chunk_rwkv7
    assert layers.chunk_rwkv7 is fla.chunk_rwkv7
