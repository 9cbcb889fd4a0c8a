import pytest
import torch
from device import assert_close, needs_gpu, needs_kernels, outputs_and_gradients
from functions import FUNCTIONS, each_function

pytestmark = needs_kernels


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


@needs_gpu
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
        ("topk", (6, True, None, 30, None, None, False, True)),
        ("route", (4, None, 4, 2, 1, True, 2.5, 12, None)),
        ("sse", (2, 1)),
        ("recurrent", (None, False, 0.5, True, True, True)),
        ("chunk", (None, None, False, 1.0, False, False, False)),
    ],
)
def test_opcheck(name, options):
    op = getattr(
        torch.ops.warpgauge,
        {"route": "router", "sse": "softmax_and_mask", "recurrent": "rwkv7", "chunk": "rwkv7"}.get(name, name),
    )
    inputs = [(x.flatten(0, 1) if name in ("topk", "route") else x).requires_grad_() for x in FUNCTIONS[name][2]()]
    assert set(torch.library.opcheck(op, (*inputs, *options)).values()) == {"SUCCESS"}
