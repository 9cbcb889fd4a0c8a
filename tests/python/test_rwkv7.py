"""RWKV-7's pool of states, checkpoints and choice of kernel."""

import pytest
import torch
from conftest import DEVICE, assert_close, needs_gpu, needs_kernels, normal, outputs_and_gradients, rwkv7_inputs

import float64_ops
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
        lambda *x: float64_ops.rwkv7(x[:6], x[6] + 0 * x[0].sum(), 1)[1:], [x.double() for x in inputs]
    )
    got = outputs_and_gradients(lambda *x: state_of(*x, recurrent=True), inputs)
    assert_close([got[0], got[-1]], [want[0], want[-1]], 1e-5)
    with pytest.raises(AssertionError):
        assert_close(state_of(*inputs), want[:1], 1e-5)
