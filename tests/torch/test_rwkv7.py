"""RWKV-7's pool of states, checkpoints and choice of kernel."""

import pytest
import torch
from device import DEVICE, assert_close, needs_gpu, needs_kernels, normal, outputs_and_gradients, rwkv7_inputs

import plain_torch
import warpgauge

pytestmark = needs_kernels


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("tokens", [1, 4, 50])
def test_a_pool_is_updated_in_place(dtype, tokens):
    inputs, pool = rwkv7_inputs(3, tokens, gated=True), normal(5, 4, 64, 64, dtype=dtype)
    before = pool.clone()
    want_o, want_state = warpgauge.fused_mul_recurrent_rwkv7(
        *inputs, initial_state=pool[[4, 0, 1]], output_final_state=True
    )
    o = warpgauge.rwkv7_with_pool(*inputs, pool, torch.tensor([4, -1, 1], device=DEVICE))
    assert_close([o[[0, 2]], pool[[4, 1]]], [want_o[[0, 2]], want_state[[0, 2]].to(dtype)], 1e-3)
    assert not o[1].any() and torch.equal(pool[[0, 2, 3]], before[[0, 2, 3]])


@needs_gpu
def test_a_captured_graph_follows_the_slots_and_the_bounds():
    inputs, pool = rwkv7_inputs(1, 1500, gated=True), normal(3, 4, 64, 64, dtype=torch.float16)
    slots, bounds = torch.tensor([0, 1], device=DEVICE).int(), torch.tensor([0, 10, 1500], device=DEVICE)
    warpgauge.rwkv7_with_pool(*inputs, pool, slots, cu_seqlens=bounds)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        o = warpgauge.rwkv7_with_pool(*inputs, pool, slots, cu_seqlens=bounds)
    slots[0], bounds[1], bounds[2] = 2, 1200, 1400
    twin = pool.clone()
    graph.replay()
    assert torch.equal(o, warpgauge.rwkv7_with_pool(*inputs, twin, slots, cu_seqlens=bounds))
    assert torch.equal(pool, twin) and o[0, 1399].any() and not o[0, 1400:].any()


@needs_gpu
def test_saved_checkpoints_cost_memory_and_change_no_gradient():
    inputs = [tensor.requires_grad_() for tensor in rwkv7_inputs(2, 200)]
    held, gradients = [], []
    for save in (True, False):
        before = torch.cuda.memory_allocated()
        o, _ = warpgauge.chunk_rwkv7(*inputs, save_checkpoints=save)
        held.append(torch.cuda.memory_allocated() - before - o.nbytes)
        gradients.append(torch.autograd.grad(o, inputs, inputs[3].detach()))
        del o
    assert held[0] > 400 // 16 * 4 * 8192 and held[1] <= 0
    assert_close(*gradients, 0)


@needs_gpu
def test_the_recurrent_kernel_is_as_exact_as_fp32():
    def state_of(*x, **options):
        return warpgauge.fused_recurrent_rwkv7(*x[:6], initial_state=x[6], **options)[1:]

    inputs = [*rwkv7_inputs(), normal(2, 4, 64, 64, dtype=torch.float32)]
    inputs[1] = inputs[1] / 50
    want = outputs_and_gradients(
        lambda *x: plain_torch.rwkv7(x[:6], x[6] + 0 * x[0].sum(), 1)[1:], [x.double() for x in inputs]
    )
    got = outputs_and_gradients(lambda *x: state_of(*x, recurrent=True), inputs)
    assert_close([got[0], got[-1]], [want[0], want[-1]], 1e-5)
    with pytest.raises(AssertionError):
        assert_close(state_of(*inputs), want[:1], 1e-5)


@pytest.mark.parametrize("tokens", [1, 4, 50])
def test_a_pool_may_lie_inside_larger_pages(tokens):
    pages = normal(6, 512 + 4 * 64 * 64, dtype=torch.float32)
    pool, before = pages[:, 512:].view(6, 4, 64, 64), pages.clone()
    dense, inputs, slots = (
        pool.contiguous(),
        rwkv7_inputs(3, tokens, gated=True),
        torch.tensor([4, 0, 2], device=DEVICE),
    )
    assert torch.equal(
        warpgauge.rwkv7_with_pool(*inputs, pool, slots), warpgauge.rwkv7_with_pool(*inputs, dense, slots)
    )
    assert torch.equal(pool, dense) and torch.equal(pages[:, :512], before[:, :512])


BAD_OFFSETS = [[16, 48, 64], [0, 40, 64, 0, 0], [0, 48, 16, 64], [0, 65]]


@pytest.mark.parametrize("offsets", BAD_OFFSETS)
def test_offsets_on_the_cpu_are_checked(offsets):
    inputs = rwkv7_inputs(1, 64)
    with pytest.raises(ValueError, match="cu_seqlens"):
        warpgauge.chunk_rwkv7(*inputs, cu_seqlens=torch.tensor(offsets))
    good = torch.tensor([0, 20, 64])
    assert torch.equal(*(warpgauge.chunk_rwkv7(*inputs, cu_seqlens=one)[0] for one in (good, good.to(DEVICE))))


@pytest.mark.parametrize("offsets", BAD_OFFSETS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_bad_offsets_on_the_gpu_give_nan_throughout(offsets, dtype, monkeypatch):
    monkeypatch.setattr(warpgauge.functions.rwkv7_ops, "check_offsets", lambda *_: None)  # For the emulator.
    options = {"cu_seqlens": torch.tensor(offsets, device=DEVICE), "output_final_state": True}
    inputs = [x.to(dtype) for x in rwkv7_inputs(1, 64)]
    assert all(x.isnan().all() for x in outputs_and_gradients(lambda *x: warpgauge.chunk_rwkv7(*x, **options), inputs))


def test_one_narrow_input_does_not_round_the_others():
    *wide, a = (x.float() * 1.001 for x in rwkv7_inputs(gated=True))
    got, want = (warpgauge.fused_mul_recurrent_rwkv7(*wide, one)[0] for one in (a.bfloat16(), a.bfloat16().float()))
    assert torch.equal(got, want)


@pytest.mark.parametrize("sequences", [1, 16384])
def test_saved_checkpoints_follow_the_tokens(sequences):
    inputs = [torch.empty(1, 16384, 32, 64, dtype=torch.bfloat16, device="meta") for _ in range(6)]
    offsets = torch.empty(sequences + 1, dtype=torch.int64, device="meta")
    checkpoints = torch.ops.warpgauge.rwkv7_checkpointing(*inputs, None, offsets, True, 1.0, False, False, False)[2]
    assert 1 < checkpoints.numel() / (16384 // 16 * 32 * 64 * 64 * 2) < 1.03
