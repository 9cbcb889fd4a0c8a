"""Rows that lie in other batches, or on other ranks."""

import pytest
import torch
import torch.distributed as dist
from device import DEVICE, EMULATED, needs_kernels, normal, outputs_and_gradients, rwkv7_inputs
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard
from torch.testing._internal.distributed.fake_pg import FakeStore

import warpgauge

pytestmark = needs_kernels

BY_ROW = {
    "softmax": warpgauge.softmax,
    "topk": lambda x: warpgauge.topk(x, 8).vals,
    "route": lambda x: warpgauge.route(x, 8, renormalize=False).weights,
}


@pytest.mark.parametrize(
    ("name", "cols"), [("softmax", 77), ("softmax", 50257), ("topk", 256), ("topk", 32000), ("route", 160)]
)
def test_under_batch_invariance_a_row_has_its_own_bits(name, cols):
    x = normal((1 << 19 if EMULATED else 1 << 25) // cols, cols, dtype=torch.float32)

    def with_gradient(x):
        x = x.detach().requires_grad_()
        y = BY_ROW[name](x)
        return y, *torch.autograd.grad(y, x, y.detach() ** 2)

    with warpgauge.batch_invariant():
        for row in (0, 1, len(x) - 1):
            pairs = zip(with_gradient(x[row : row + 1].clone()), with_gradient(x), strict=True)
            assert all(torch.equal(alone[0], batched[row]) for alone, batched in pairs)


def test_under_batch_invariance_a_sequence_has_its_own_bits():
    inputs = rwkv7_inputs(1, 100 if EMULATED else 3000, gated=True)
    tokens = inputs[0].shape[1]

    def first(*offsets):
        given, cu_seqlens = [x[:, : offsets[-1]] for x in inputs], torch.tensor(offsets, device=DEVICE)
        return warpgauge.fused_mul_recurrent_rwkv7(*given, cu_seqlens=cu_seqlens)[0][:, : offsets[1]]

    with warpgauge.batch_invariant():
        assert torch.equal(first(0, 3), first(0, 3, tokens))
        assert torch.equal(first(0, tokens - 30), first(0, *range(tokens - 30, tokens)))


@pytest.fixture
def mesh():
    """Rank 0 of two, in a group that sends nothing."""
    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    yield init_device_mesh(DEVICE, (2,))
    dist.destroy_process_group()


@pytest.mark.parametrize("function", BY_ROW.values(), ids=BY_ROW.keys())
@pytest.mark.parametrize("axis", [0, 1])
def test_a_dtensor_stays_sharded(mesh, function, axis):
    def sharded(local):
        result = function(DTensor.from_local(local, mesh, [Shard(axis)], run_check=False))
        assert result.placements == (Shard(axis),)
        return [result.to_local()]

    inputs = [normal(4, 6, 64, dtype=torch.float32)]
    got, want = outputs_and_gradients(sharded, inputs), outputs_and_gradients(lambda x: [function(x)], inputs)
    assert all(map(torch.equal, got, want))
