"""With WARPGAUGE_EMULATED set to a build folder, the package in the source tree runs on that build's emulator."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]
EMULATED = os.environ.get("WARPGAUGE_EMULATED")
DEVICE = "cpu" if EMULATED else "cuda"

if EMULATED:
    [library] = Path(EMULATED, "tests/emulator").glob("_native*.so")
    spec = importlib.util.spec_from_file_location("warpgauge._native", library)
    native = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(native)
    native.device_type = DEVICE
    sys.path.insert(0, str(ROOT / "apps/python"))
    torch._C._cuda_getDevice = lambda: -1
    torch._C._cuda_getCurrentRawStream = lambda device: 0

needs_gpu = pytest.mark.skipif(bool(EMULATED) or not torch.cuda.is_available(), reason="no usable GPU")
needs_kernels = pytest.mark.skipif(not EMULATED and not torch.cuda.is_available(), reason="no usable GPU or emulator")


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device=DEVICE, dtype=dtype)


def rwkv7_inputs(batch=2, tokens=20 if EMULATED else 50, gated=False):
    r, w, k, v, kk, a = (normal(batch, tokens, 4, 64) for _ in range(6))
    kk, a = torch.nn.functional.normalize(kk, dim=-1), a.sigmoid()
    return [r, -0.6 * w.sigmoid(), k, v, *([kk, a] if gated else [-kk, kk * a])]


def outputs_and_gradients(function, inputs):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    outputs = function(*leaves)
    weights = [
        (torch.arange(output.numel(), device=DEVICE) % 13 - 6).view(output.shape).to(output.dtype) for output in outputs
    ]
    return [tensor.detach() for tensor in (*outputs, *torch.autograd.grad(outputs, leaves, weights))]


def assert_close(got, want, tolerance):
    for index, (one, other) in enumerate(zip(got, want, strict=True)):
        assert (one.double() - other.double()).norm() <= tolerance * other.double().norm(), f"tensor {index}"
