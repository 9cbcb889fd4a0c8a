import sys
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "scripts"))

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no usable GPU")


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device="cuda", dtype=dtype)


def rwkv7_inputs(batch=2, tokens=50, gated=False):
    r, w, k, v, kk, a = (normal(batch, tokens, 4, 64) for _ in range(6))
    kk, a = torch.nn.functional.normalize(kk, dim=-1), a.sigmoid()
    return [r, -0.6 * w.sigmoid(), k, v, *([kk, a] if gated else [-kk, kk * a])]


def outputs_and_gradients(function, inputs):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    outputs = function(*leaves)
    weights = [
        (torch.arange(output.numel(), device="cuda") % 13 - 6).view(output.shape).to(output.dtype) for output in outputs
    ]
    return [tensor.detach() for tensor in (*outputs, *torch.autograd.grad(outputs, leaves, weights))]


def assert_close(got, want, tolerance):
    for index, (one, other) in enumerate(zip(got, want, strict=True)):
        assert (one.double() - other.double()).norm() <= tolerance * other.double().norm(), f"tensor {index}"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
