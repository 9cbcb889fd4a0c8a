"""examples/rwkv7_block.py, and the lines of docs/python.md for RWKV-LM."""

import re
import runpy

import torch
from device import (
    DEVICE,
    EMULATED,
    ROOT,
    assert_close,
    needs_gpu,
    needs_kernels,
    normal,
    outputs_and_gradients,
    rwkv7_inputs,
)

import warpgauge

pytestmark = needs_kernels
Block = runpy.run_path(ROOT / "examples/rwkv7_block.py")["Block"]


def test_the_block_compiles_without_a_graph_break():
    block = Block(64, 32).to(DEVICE)
    compiled = torch.compile(block, fullgraph=True, backend="aot_eager" if EMULATED else "inductor")
    inputs = [normal(2, 20, 64, dtype=torch.float32) for _ in range(2)]
    got, want = (outputs_and_gradients(lambda *x, one=one: one(*x)[:1], inputs) for one in (compiled, block))
    assert_close(got, want, 1e-4)


@torch.no_grad()
def test_decoding_continues_a_prompt():
    block, x = Block(64, 32, first=True).to(DEVICE), normal(2, 15, 64, dtype=torch.float32)
    state = block.new_state(2)
    steps = [block(piece, None, state)[0] for piece in x.split([12, 1, 1, 1], 1)]
    assert_close([torch.cat(steps, 1)], [block(x)[0]], 1e-5)


@needs_gpu
@torch.no_grad()
def test_decoding_replays_from_a_graph():
    block, x = Block(64, 32, first=True).to(DEVICE), normal(2, 5, 64, dtype=torch.float32)
    whole, token, state = block(x)[0], x[:, :1].clone(), block.new_state(2)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = block(token, None, state)[0]
    for at in range(5):
        token.copy_(x[:, at : at + 1])
        graph.replay()
        assert_close([y], [whole[:, at : at + 1]], 1e-5)


def test_the_lines_for_rwkv_lm_compute_its_recurrence():
    [lines] = re.findall(r"```python\n(def RWKV7_CLAMPW_CUDA.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    scope = {"warpgauge": warpgauge, "torch": torch, "HEAD_SIZE": 64}
    exec(lines, scope)
    r, _, k, v, a, b = rwkv7_inputs(1, 20)
    inputs = [tensor.flatten(2) for tensor in (r, normal(*r.shape), k, v, a, b)]

    def as_rwkv_lm_defines_it(*flat):
        r, w, k, v, a, b = (tensor.double().unflatten(2, (4, 64)) for tensor in flat[:6])
        decay = torch.exp(-torch.exp(-torch.nn.functional.softplus(-w) - 0.5))
        state, outputs = flat[6].double(), []
        for t in range(20):
            removed = (state @ a[:, t, :, :, None]) * b[:, t, :, None]
            state = state * decay[:, t, :, None] + removed + v[:, t, :, :, None] * k[:, t, :, None]
            outputs.append((state @ r[:, t, :, :, None]).flatten(1))
        return [torch.stack(outputs, 1)]

    inputs.append(normal(1, 4, 64, 64, dtype=torch.float32))
    got = outputs_and_gradients(lambda *x: [scope["RWKV7_CLAMPW_CUDA"](*x)], inputs)
    assert_close(got, outputs_and_gradients(as_rwkv_lm_defines_it, inputs), 8e-3)
