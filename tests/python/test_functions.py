import pytest
import torch
import torch.distributed as dist
from conftest import assert_close, needs_gpu, normal, outputs_and_gradients, rwkv7_inputs

import float64_ops
import warpgauge

pytestmark = needs_gpu


def exact_sse(q, k, v, g, e):
    return [*float64_ops.sse_expand(q, k, v, g, e.softmax(-1), 2, 1)[:4], e.softmax(-1)]


def sse_inputs():
    return [*(normal(2, 5, 3, 16) for _ in range(4)), normal(2, 5, 6, dtype=torch.float32)]


def state():
    return normal(2, 4, 64, 64, dtype=torch.float32)


# Our function, the same in plain PyTorch, and inputs.
FUNCTIONS = {
    "softmax": (lambda x: [warpgauge.softmax(x)], lambda x: [x.softmax(-1)], lambda: [normal(3, 5, 1001)]),
    "topk": (lambda x: [warpgauge.topk(x, 6).vals], lambda x: float64_ops.topk(x, 6)[:1], lambda: [normal(37, 160)]),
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
        lambda *x: float64_ops.rwkv7(x, 0 * state().double(), 1)[:1],
        rwkv7_inputs,
    ),
    "recurrent": (
        lambda *x: warpgauge.fused_recurrent_rwkv7(*x[:6], initial_state=x[6]),
        lambda *x: float64_ops.rwkv7(x[:6], x[6], 1 / 8),
        lambda: [*rwkv7_inputs(), state()],
    ),
    "mul_recurrent": (
        lambda *x: warpgauge.fused_mul_recurrent_rwkv7(*x[:6], initial_state=x[6], output_final_state=True),
        lambda *x: float64_ops.rwkv7([*x[:4], -x[4], x[4] * x[5]], x[6], 1),
        lambda: [*rwkv7_inputs(gated=True), state()],
    ),
}
each_function = pytest.mark.parametrize(("ours", "exact", "make_inputs"), FUNCTIONS.values(), ids=FUNCTIONS.keys())


@each_function
def test_agrees_with_float64(ours, exact, make_inputs):
    inputs = make_inputs()
    assert_close(outputs_and_gradients(ours, inputs), outputs_and_gradients(exact, [x.double() for x in inputs]), 8e-3)


@each_function
def test_takes_non_contiguous_tensors(ours, exact, make_inputs):
    inputs = make_inputs()
    want = outputs_and_gradients(ours, inputs)
    for layout in (lambda x: x.mT.contiguous().mT, lambda x: torch.cat([x, x], -1)[..., : x.shape[-1]]):
        assert_close(outputs_and_gradients(ours, list(map(layout, inputs))), want, 0)


@each_function
def test_compiles_without_graph_breaks(ours, exact, make_inputs):
    inputs = make_inputs()
    assert_close(
        outputs_and_gradients(torch.compile(ours, fullgraph=True), inputs), outputs_and_gradients(ours, inputs), 0
    )


@each_function
def test_replays_in_a_cuda_graph(ours, exact, make_inputs):
    inputs = make_inputs()
    outputs_and_gradients(ours, inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = outputs_and_gradients(ours, inputs)
    for tensor, fresh in zip(inputs, make_inputs(), strict=True):
        tensor.copy_(fresh)
    graph.replay()
    assert_close(captured, outputs_and_gradients(ours, inputs), 0)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("softmax", ()),
        ("topk", (6, True, None, 30, None)),
        ("sse", (2, 1)),
        ("recurrent", (None, False, 0.5, True, True)),
        ("chunk", (None, None, False, 1.0, False, False)),
    ],
)
def test_opcheck(name, options):
    op = getattr(
        torch.ops.warpgauge, {"sse": "softmax_and_mask", "recurrent": "rwkv7", "chunk": "rwkv7"}.get(name, name)
    )
    inputs = [tensor.requires_grad_() for tensor in FUNCTIONS[name][2]()]
    assert set(torch.library.opcheck(op, (*inputs, *options)).values()) == {"SUCCESS"}


def check_tables(result, x, k):
    indices = float64_ops.top_columns(x, k)
    words = result.mask.storage.data.view(torch.int32)
    bits = (words[..., None] >> torch.arange(32, device="cuda") & 1).flatten(1)
    order = indices.flatten().argsort(stable=True)
    assert result.indx.dtype == torch.int16 and torch.equal(result.indx.long(), indices)
    assert words.stride(0) == 1 and torch.equal(bits, torch.zeros_like(bits).scatter_(1, indices, 1))
    assert torch.equal(result.mask_metadata.col_sum.long(), bits.sum(0)[: x.shape[1]])
    assert torch.equal(result.mask_metadata.col_sorted_indx.long(), order)
    assert torch.equal(result.mask_metadata.row_sorted_indx.long(), order.argsort())


def test_topk_gives_the_mask_and_the_dispatch_tables():
    x = normal(37, 100)
    check_tables(warpgauge.topk(x, 4), x, 4)
    tables = torch.compile(lambda x: warpgauge.topk(x, 4).mask_metadata.col_sum, fullgraph=True)
    assert tables(x).sum() == 37 * 4
    assert set(torch.library.opcheck(torch.ops.warpgauge.topk_routing, (warpgauge.topk(x, 4).indx, 100)).values()) == {
        "SUCCESS"
    }


def test_topk_takes_given_indices_and_a_row_count_on_the_device():
    x = normal(4, 8)
    result = warpgauge.topk(x, 2, False, y_indx=torch.tensor([[5, 1]] * 4).cuda(), n_rows=torch.tensor(3).cuda())
    assert torch.equal(result.vals[:3], x[:3, [5, 1]]) and result.indx[3].tolist() == [-1, -1]


def gather_as_rank(rank, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    whole = normal(2 * 37, 100, dtype=torch.float32)
    mine = whole.chunk(2)[rank]
    check_tables(warpgauge.topk(mine, 3, all_gather=True), whole, 3)
    values, dx = outputs_and_gradients(lambda x: [warpgauge.topk(x, 3, all_gather=True).vals], [mine])
    want_values, want_dx = outputs_and_gradients(lambda x: float64_ops.topk(x, 3)[:1], [whole])
    assert_close([values, dx], [want_values, 2 * want_dx.chunk(2)[rank]], 1e-5)
    dist.destroy_process_group()


def test_all_gather_across_two_processes(tmp_path):
    torch.multiprocessing.spawn(gather_as_rank, (tmp_path / "store",), nprocs=2)
