"""What needs no GPU: fake tensors stand in for real ones."""

import h5py
import pytest
import torch
from device import DEVICE
from torch._subclasses import FakeTensorMode

import warpgauge


def tensor(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device=DEVICE)


def heads(count):
    return [tensor(2, 5, 3, 8) for _ in range(count)]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: warpgauge.router_blocks(tensor(3, 2, dtype=torch.int32), 16, 64), TypeError, "positional"),
        (lambda: warpgauge.softmax(tensor(3, dtype=torch.float64)), TypeError, "x must be"),
        (lambda: warpgauge.topk(tensor(3, 8), 9), ValueError, "k must be"),
        (lambda: warpgauge.topk(tensor(3, 8), 2, n_rows=4), ValueError, "n_rows must be"),
        (
            lambda: warpgauge.topk(tensor(3, 8), 2, y_indx=tensor(3, 3, dtype=torch.int16)),
            ValueError,
            "y_indx must have",
        ),
        (lambda: warpgauge.softmax_and_mask(*heads(4), tensor(5, 2, 4), 1, 1), ValueError, "e must have shape"),
        (lambda: warpgauge.chunk_rwkv7(*heads(5), tensor(2, 3, 5, 8)), ValueError, "b must have shape"),
        (lambda: warpgauge.chunk_rwkv7(*heads(6), initial_state=tensor(1, 3, 8, 8)), ValueError, "initial_state"),
        (lambda: warpgauge.chunk_rwkv7(*heads(6), cu_seqlens=tensor(3, dtype=torch.int32)), ValueError, "batch size"),
        (lambda: warpgauge.fused_recurrent_rwkv7(*heads(6), head_first=True), DeprecationWarning, "head_first"),
    ],
)
def test_errors_name_the_argument(call, error, message):
    with FakeTensorMode(), pytest.raises(error, match=message):
        call()


def test_results_have_upstreams_shapes():
    with FakeTensorMode():
        assert warpgauge.fused_recurrent_rwkv7(*heads(6))[1].shape == (2, 3, 8, 8)
        assert warpgauge.fused_mul_recurrent_rwkv7(*heads(6))[1] is None
        assert warpgauge.softmax_and_mask(*heads(4), tensor(2, 5, 4), 1, 1)[0].shape == (2, 5, 12, 8)


def test_save_fixture_keeps_bits_and_an_earlier_file(tmp_path):
    path = tmp_path / "case.h5"
    x = torch.tensor([[1.0, 2.0], [-2.0, 0.0]], dtype=torch.bfloat16).T
    warpgauge.save_fixture(path, "topk_fwd", {"x": x, "y_indx": None}, {}, k=1, n_rows=None)
    with pytest.raises(TypeError):
        warpgauge.save_fixture(path, "topk_fwd", {"x": x}, {}, k=object())
    with h5py.File(path) as file:
        assert dict(file.attrs) == {"op": "topk_fwd", "format_version": 1, "k": 1}
        assert file["inputs/x"][0].tolist() == [0x3F80, 0xC000] and file["inputs/x"].attrs["dtype"] == "bfloat16"
    assert list(tmp_path.iterdir()) == [path]
    path.write_text("notes")
    with pytest.raises(FileExistsError):
        warpgauge.save_fixture(path, "topk_fwd", {"x": x}, k=1)
