import re

import h5py
import numpy as np
import pytest
from conftest import ROOT, warpgauge

X = np.random.default_rng(0).integers(-8, 8, (4, 64)) / 4
Y = np.exp(X) / np.exp(X).sum(-1, keepdims=True)


def bf16_bits(array):
    return ((array.astype("f4").view("u4") + 0x8000) >> 16).astype("u2")


def write(tensors, label=None, options=None, **attributes):
    with h5py.File("case.h5", "w") as file:
        file.attrs.update({"op": "softmax_fwd"} | attributes)
        for name, array in tensors.items():
            dataset = file.create_dataset(name, data=array, **(options or {}))
            if label:
                dataset.attrs["dtype"] = label


@pytest.mark.parametrize(
    ("convert", "label", "options"),
    [
        (lambda a: a, None, {"compression": "lzf", "shuffle": True}),
        (lambda a: a.astype(">f4"), None, {"compression": "gzip"}),
        (lambda a: a.astype(">f2"), None, {}),
        (lambda a: bf16_bits(a).astype(">u2"), "bfloat16", {}),
        (lambda a: bf16_bits(a).view("i2"), "torch.bfloat16", {}),
        (lambda a: bf16_bits(a).view("V2"), None, {}),
    ],
)
def test_encodings_are_read(convert, label, options):
    write({"x": convert(X), "y": convert(Y)}, label, options, op=" Softmax-Fwd")
    assert "1 passed" in warpgauge("validate", "case.h5")
    write({"x": convert(X), "y": convert(Y * 1.05)}, label, options)
    assert "stored outputs disagree" in warpgauge("validate", "case.h5", status=1)


def test_bare_16_bit_integers_need_a_dtype():
    write({"x": bf16_bits(X), "y": bf16_bits(Y)})
    assert "--dtype" in warpgauge("validate", "case.h5", status=2)
    warpgauge("validate", "case.h5", "--dtype", "bf16")


def test_upcast_values_get_a_hint_that_works():
    write({"x": X, "y": Y.astype("f2").astype("f4")})
    assert "try --dtype fp16" in warpgauge("validate", "case.h5", status=1)
    warpgauge("validate", "case.h5", "--dtype", "fp16")


def test_positions_use_the_files_own_axes():
    y = Y.reshape(2, 2, 64).copy()
    y[1, 0, 7] = 0
    write({"x": X.reshape(2, 2, 64), "y": y})
    assert "y[1, 0, 7]: got 0" in warpgauge("validate", "case.h5", status=1)


def test_a_misnamed_output_is_not_a_pass():
    write({"inputs/x": X, "outputs/Y": Y})
    assert "no output named Y" in warpgauge("validate", "case.h5", status=2)


TOKENS = np.zeros((1, 4, 2, 8))
RWKV7 = dict.fromkeys(["r", "w", "k", "v", "kk", "a"], TOKENS)
SSE = dict.fromkeys("qkvg", TOKENS) | {"e": np.zeros((1, 4, 3))}


@pytest.mark.parametrize(
    ("tensors", "attributes", "cause"),
    [
        ({"x": X}, {"format_version": 2}, "newer"),
        ({"y": Y}, {}, "input x"),
        ({"x": X, "y": Y[:2]}, {}, "output y has shape"),
        ({"x": X}, {"op": "topk_fwd"}, "parameter k"),
        ({"x": X}, {"op": "topk_fwd", "k": "2.5"}, "whole number"),
        ({"inputs/x": X, "inputs/y_indx": [[1, 1]] * 4}, {"op": "topk_fwd", "k": 2}, "repeats"),
        ({"y_indx": [[65537]]}, {"op": "topk_routing", "n_cols": 4}, "out of range"),
        (SSE | {"v": TOKENS.swapaxes(1, 2)}, {"op": "sse_fwd", "num_writer": 1, "num_reader": 1}, "T and H axes of v"),
        (RWKV7 | {"cu_seqlens": [1, 4]}, {"op": "rwkv7_fwd"}, "start at 0"),
        (RWKV7 | {"cu_seqlens": [0, 3, 2, 4]}, {"op": "rwkv7_fwd"}, "decreases"),
        (RWKV7 | {"cu_seqlens": [0, 1, 4], "initial_state": np.zeros((3, 2, 8, 8))}, {"op": "rwkv7_fwd"}, "one state"),
    ],
)
def test_bad_contents_are_refused(tensors, attributes, cause):
    write(tensors, **attributes)
    output = warpgauge("validate", "case.h5", status=2)
    assert cause in output and "case.h5" in output


def link_outside(file):
    file["x"] = h5py.ExternalLink("other.h5", "x")


def link_outside_indirectly(file):
    file["elsewhere"] = h5py.ExternalLink("other.h5", "/")
    file["x"] = h5py.SoftLink("/elsewhere/x")


def write_one_chunk(file):
    file.create_dataset("x", (4, 64), "f4", chunks=(1, 64))[0] = 1


@pytest.mark.parametrize(
    ("fill", "cause"),
    [
        (link_outside, "outside the file"),
        (link_outside_indirectly, "outside the file"),
        (lambda file: file.create_dataset("x", (4, 4), "f4", external=[("raw", 0, 64)]), "outside the file"),
        (lambda file: file.create_dataset("x", (4, 4), "f4"), "never written"),
        (write_one_chunk, "never written"),
        (lambda file: file.create_dataset("x", (10**6, 10**6), "f4", chunks=(1, 64)), "too large"),
    ],
)
def test_bad_storage_is_refused(fill, cause):
    with h5py.File("other.h5", "w") as other:
        other["x"] = X
    with h5py.File("case.h5", "w") as file:
        file.attrs["op"] = "softmax_fwd"
        fill(file)
    assert cause in warpgauge("validate", "case.h5", status=2)


def test_the_documented_example_passes():
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/fixtures.md").read_text(), re.DOTALL)[1], {})
    assert "1 passed" in warpgauge("validate", "mine.h5")
