import itertools

import pytest
import torch
from device import DEVICE, assert_close, needs_gpu, needs_kernels, normal, outputs_and_gradients, rwkv7_inputs
from functions import each_function

import plain_torch
import warpgauge

pytestmark = needs_kernels
FLOATS = (torch.bfloat16, torch.float16, torch.float32)


@each_function
@pytest.mark.parametrize("autocast", [False, True])
def test_any_mix_of_types_gives_gradients_in_those_types(ours, exact, make_inputs, autocast):
    for pattern in itertools.permutations(FLOATS, 2):
        for first in range(2):
            inputs = [x.to(pattern[(at + first) // 2 % 2]) for at, x in enumerate(make_inputs())]
            with torch.autocast(DEVICE, torch.bfloat16, enabled=autocast):
                got = outputs_and_gradients(ours, inputs)
            assert [one.dtype for one in got[-len(inputs) :]] == [x.dtype for x in inputs]
            want = outputs_and_gradients(exact, [x.double() for x in inputs])
            # Rounded probabilities may select other partitions than float64's.
            if len(inputs) != 5 or inputs[4].dtype == torch.float32:
                assert_close(got, want, 1e-2)


@pytest.mark.parametrize("dim", [0, 1, -1, -3])
@pytest.mark.parametrize("dtype", [None, torch.float32, torch.float16])
def test_softmax_takes_dim_and_dtype(dim, dtype):
    inputs = [normal(3, 4, 50)]
    got, want = (
        outputs_and_gradients(lambda x, f=f: [f(x, dim, dtype)], inputs) for f in (warpgauge.softmax, torch.softmax)
    )
    assert [one.dtype for one in got] == [one.dtype for one in want]
    assert_close(got, want, 1e-2)


def test_softmax_is_fp32_under_autocast_and_quacks_functions_are_not():
    x, dy = normal(3, 50), normal(3, 50)
    with torch.autocast(DEVICE, torch.bfloat16):
        assert warpgauge.softmax(x).dtype == torch.float32
        y = warpgauge.softmax_fwd(x)
        dx = warpgauge.softmax_bwd(dy, y)
    assert y.dtype == dx.dtype == x.dtype
    assert_close([y, dx], [x.double().softmax(-1), plain_torch.softmax_backward(y, dy)], 8e-3)


@needs_gpu
@pytest.mark.parametrize("dtype", [None, torch.float16])
def test_softmax_has_pytorchs_type_under_autocast(dtype):
    x = normal(3, 50)
    with torch.autocast(DEVICE, torch.bfloat16):
        assert warpgauge.softmax(x, -1, dtype).dtype == torch.softmax(x, -1, dtype).dtype


@each_function
def test_works_in_inference_mode(ours, exact, make_inputs):
    with torch.inference_mode():
        inputs = make_inputs()
        got = ours(*inputs)
    assert_close(got, ours(*(x.clone() for x in inputs)), 0)


def test_a_pool_made_in_inference_mode_is_updated():
    with torch.inference_mode():
        pool = torch.zeros(2, 4, 64, 64, device=DEVICE)
        warpgauge.rwkv7_with_pool(*rwkv7_inputs(1, 1, gated=True), pool, torch.tensor([1], device=DEVICE))
    assert pool[1].any() and not pool[0].any()
