import os
import re
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from program import ROOT, start, warpgauge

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


@pytest.mark.parametrize(("inputs", "outputs"), [("Inputs", "OUTPUTS"), ("input", "Output"), ("inputs", "output")])
def test_groups_are_read_in_any_case_and_number(inputs, outputs):
    write({f"{inputs}/x": X, f"{outputs}/y": Y})
    assert "1 passed" in warpgauge("validate", "case.h5")
    write({f"{inputs}/x": X, f"{outputs}/y": 0 * Y})
    assert "got 0" in warpgauge("validate", "case.h5", status=1)


def test_outputs_of_float64_inputs_are_judged_before_or_after_rounding():
    x = 1e4 + np.random.default_rng(1).normal(size=(4, 64))
    for source, factor, status in ((x, 1, 0), (x.astype("f4").astype("f8"), 1, 0), (x, 1.0001, 1)):
        y = np.exp(source - 1e4)
        write({"x": x, "y": factor * y / y.sum(-1, keepdims=True)})
        warpgauge("validate", "case.h5", status=status)


def test_a_boolean_saved_as_a_bit_field_is_read():
    write({"x": X[:, :1], "y_vals": X[:, :1]}, op="topk_fwd", k=1)
    with h5py.File("case.h5", "a") as file:
        flag = h5py.h5a.create(file.id, b"apply_softmax", h5py.h5t.STD_B8LE, h5py.h5s.create(h5py.h5s.SCALAR))
        flag.write(np.zeros((), "u1"), h5py.h5t.STD_B8LE)
    assert "1 passed" in warpgauge("validate", "case.h5")


def test_transposed_arrays_are_named():
    write({"x": X.T, "y": Y.T})
    assert "MATLAB" in warpgauge("validate", "case.h5", status=1)
    write({"x": X.T, "y_vals": np.zeros((2, 4))}, op="topk_fwd", k=2)
    assert "MATLAB" in warpgauge("validate", "case.h5", status=2)
    write({"x": X, "y": 0 * Y})
    assert "MATLAB" not in warpgauge("validate", "case.h5", status=1)


def test_other_formats_are_named():
    np.savez("a.npz", x=X)
    np.save("a.npy", X)
    with zipfile.ZipFile("a.pt", "w") as archive:
        archive.writestr("a/data.pkl", b"")
    Path("a.safetensors").write_bytes((2).to_bytes(8, "little") + b"{}")
    for name in ("a.npz", "a.npy", "a.pt", "a.safetensors"):
        output = warpgauge("validate", name, status=2)
        assert re.search(rf"this is a (\w+ )?\{Path(name).suffix}", output) and "save_fixture" in output


def test_a_missing_filter_is_named_with_the_way_out():
    with h5py.File("case.h5", "w") as file:
        file.attrs["op"] = "softmax_fwd"
        dataset = file.create_dataset("x", (4, 4), "f4", chunks=(4, 4), compression=32015, allow_unknown_filter=True)
        dataset.id.write_direct_chunk((0, 0), b"packed")
    output = warpgauge("validate", "case.h5", status=2, env={"HDF5_PLUGIN_PATH": "."})
    assert "filter zstd" in output and "HDF5_PLUGIN_PATH" in output


def test_a_newer_hdf5_format_is_read_or_named():
    with h5py.File("case.h5", "w", libver="latest") as file:
        file.attrs["op"] = "softmax_fwd"
        file.create_dataset("x", data=X, compression="gzip")
    assert re.search("1 passed|newer format.*libver", warpgauge("validate", "case.h5", status=None))


@pytest.mark.parametrize(
    "case",
    ["softmax_fwd --rows 4096", "rwkv7_bwd --tokens 2048 --heads 16 --head-dim 64", "topk_routing --rows 1000000"],
)
def test_checking_takes_at_most_six_times_a_files_size(case):
    def peak_bytes():
        process = start("validate", "case.h5", "--impl", "reference")
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage.ru_maxrss * 1024

    write({"x": X})
    at_rest = peak_bytes()
    warpgauge("gen", *case.split(), "-o", "case.h5")
    assert peak_bytes() - at_rest < 6 * Path("case.h5").stat().st_size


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
        ({"inputs/x": X, "inputs/y_indx": [[1, 64]] * 4}, {"op": "topk_fwd", "k": 2}, "y_indx"),
        ({"inputs/x": X, "outputs/y_vals": X, "outputs/y_idx": X}, {"op": "topk_fwd", "k": 64}, "/outputs/y_indx?"),
        ({"x": X, "y_values": X}, {"op": "topk_fwd", "k": 64}, "/outputs/y_vals?"),
        ({"inputs/x": X, "inputs/y": Y}, {}, "no output named /inputs/y"),
        ({"inputs/x": X, "expected/y": Y}, {}, "/expected would go unchecked"),
        ({"inputs/x": X, "outputs/y": Y, "Outputs/y": Y}, {}, "keep one"),
        ({"first/inputs/x": X, "second/inputs/x": X}, {}, "several cases"),
        ({"first/x": X, "second/x": X}, {}, "several cases"),
        ({"x": X}, {"op": "topk_fwd", "k": 2, "apply_sofmax": 0}, "did you mean apply_softmax"),
        ({"x": X}, {"op": "topk_fwd", "K": 2}, "is K meant to be it"),
        ({"x": X}, {"allow": "anything"}, "cannot allow 'anything'"),
        (RWKV7 | {"inital_state": np.zeros((1, 2, 8, 8))}, {"op": "rwkv7_fwd"}, "/inputs/initial_state?"),
        ({"y_indx": [[65537]]}, {"op": "topk_routing", "n_cols": 4}, "out of range"),
        (SSE | {"v": TOKENS.swapaxes(1, 2)}, {"op": "sse_fwd", "num_writer": 1, "num_reader": 1}, "T and H axes of v"),
        (RWKV7 | {"cu_seqlens": [0, 5]}, {"op": "rwkv7_fwd"}, "at or before T"),
        (RWKV7 | {"slots": [0]}, {"op": "rwkv7_fwd"}, "which is the pool"),
        (RWKV7 | {"slots": [2], "initial_state": np.zeros((2, 2, 8, 8))}, {"op": "rwkv7_fwd"}, "slots[0] is 2"),
        (RWKV7 | {"cu_seqlens": [1, 4]}, {"op": "rwkv7_fwd"}, "start at 0"),
        (RWKV7 | {"cu_seqlens": [0, 3, 2, 4]}, {"op": "rwkv7_fwd"}, "decreases"),
        (RWKV7 | {"cu_seqlens": [0, 1, 4], "initial_state": np.zeros((3, 2, 8, 8))}, {"op": "rwkv7_fwd"}, "one state"),
    ],
)
def test_bad_contents_are_refused(tensors, attributes, cause):
    write(tensors, **attributes)
    output = warpgauge("validate", "case.h5", status=2)
    assert cause in output and "case.h5" in output


def test_extras_that_are_no_slip_are_ignored():
    write({"x": X, "tokens": X, "debug/mean": X}, op="topk_fwd", k=2, rows=4, n_cols=64, shape="4 by 64")
    assert "ignored the unknown dataset /tokens" in warpgauge("validate", "case.h5")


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
