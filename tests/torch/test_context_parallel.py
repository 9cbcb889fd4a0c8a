"""Ranks are processes on one device, joined by gloo. Each holds its share of the results against the unsplit call."""

import importlib.util
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from device import DEVICE, EMULATED, assert_close, needs_kernels, normal, rwkv7_inputs

import warpgauge

pytestmark = needs_kernels
TOKENS = 96 if EMULATED else 4096
# In 96ths: one sequence, some that cross ranks, and some that end with a part, are empty or leave it one token.
PACKINGS = [[0, 96], [0, 7, 80, 85, 96], [0, 24, 24, 47, 73, 96]]


def results(inputs, d_o, **options):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    o, state = warpgauge.chunk_rwkv7(*leaves, scale=0.5, **options)
    assert state is None
    return [o.detach(), *torch.autograd.grad(o, leaves, d_o)]


def check_rank(rank, ranks, build):
    for at, packing in enumerate(PACKINGS):
        torch.manual_seed(at)
        r, w, k, v, a, b = (tensor[:, :, :2, :16] if EMULATED else tensor for tensor in rwkv7_inputs(1, TOKENS))
        # The state must outlast several parts, or a wrong map would go unseen.
        inputs = [r, w * 4 / TOKENS, k, v[..., :8], a, b * 96 / TOKENS]
        d_o = normal(*inputs[3].shape)
        offsets = torch.tensor(packing, device=DEVICE) * TOKENS // 96
        for dtype, tolerance in ((torch.float32, 2e-5), (torch.bfloat16, 6e-3)):
            *typed, typed_d_o = (tensor.to(dtype) for tensor in (*inputs, d_o))
            whole = results(typed, typed_d_o, cu_seqlens=offsets)
            for layout, own in (("contiguous", [rank]), ("zigzag", [rank, 2 * ranks - 1 - rank])):

                def share(tensor, own=own):
                    return torch.cat([tensor.chunk(ranks * len(own), 1)[position] for position in own], 1)

                context = build(offsets, dist.group.WORLD, layout=layout)
                got = results([share(tensor) for tensor in typed], share(typed_d_o), cp_context=context)
                assert_close(got, [share(tensor) for tensor in whole], tolerance)


@pytest.mark.parametrize("builder", ["warpgauge", "fla.ops.cp"])
@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_agree_with_the_unsplit_call(tmp_path, ranks, builder):
    if builder != "warpgauge" and (EMULATED or importlib.util.find_spec("fla") is None):
        pytest.skip("needs flash-linear-attention and a GPU")
    command = [sys.executable, __file__, builder, str(tmp_path / "store"), str(ranks)]
    processes = [
        subprocess.Popen([*command, str(rank)], env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"})
        for rank in range(ranks)
    ]
    try:
        assert [process.wait(600) for process in processes] == [0] * ranks
    finally:
        for process in processes:
            process.kill()


def test_a_context_without_a_group_only_packs():
    inputs, offsets = rwkv7_inputs(1, 20), torch.tensor([0, 7, 20])
    o, _ = warpgauge.chunk_rwkv7(*inputs, cp_context=SimpleNamespace(group=None, cu_seqlens=offsets))
    assert torch.equal(o, warpgauge.chunk_rwkv7(*inputs, cu_seqlens=offsets)[0])


def test_what_cannot_be_shared_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", f"file://{tmp_path}/store", world_size=1, rank=0)
    try:
        with pytest.raises(ValueError, match="21 tokens do not divide into 2"):
            warpgauge.build_cp_context(torch.tensor([0, 21]), None, layout="zigzag")
        context = warpgauge.build_cp_context(torch.tensor([0, 20]), None)
        with pytest.raises(ValueError, match="neither an initial_state"):
            warpgauge.chunk_rwkv7(*rwkv7_inputs(1, 20), output_final_state=True, cp_context=context)
        with pytest.raises(ValueError, match="this rank 20 tokens, but r has 40"):
            warpgauge.chunk_rwkv7(*rwkv7_inputs(1, 40), cp_context=context)
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    module, store, size, own_rank = sys.argv[1:]
    dist.init_process_group("gloo", f"file://{store}", world_size=int(size), rank=int(own_rank))
    check_rank(int(own_rank), int(size), importlib.import_module(module).build_cp_context)
    dist.destroy_process_group()
