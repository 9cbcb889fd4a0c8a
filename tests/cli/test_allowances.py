"""Right results that are unlike the reference's are accepted when allowed, and wrong ones never."""

import h5py
import numpy as np
import pytest
from program import read_rows, warpgauge

X = np.array([[0, 5, 0, 0, 7, 0]], "f4")


def write(inputs, outputs, **attributes):
    with h5py.File("case.h5", "w") as file:
        file.attrs.update(attributes)
        for group, tensors in (("inputs", inputs), ("outputs", outputs)):
            for name, array in tensors.items():
                file[f"{group}/{name}"] = array


def selection(columns):
    return {"y_indx": [columns], "y_vals": X[:, columns], "bitmatrix": np.uint32([[sum(1 << c for c in set(columns))]])}


@pytest.mark.parametrize(
    ("columns", "needed", "outputs"),
    [
        ([1, 4, 5], "ties", ["y_indx", "y_vals", "bitmatrix"]),
        ([1, 4, 5], "ties", ["bitmatrix"]),
        ([4, 1, 0], "order", ["y_indx", "y_vals", "bitmatrix"]),
        ([4, 1, 3], "order,ties", ["y_indx", "y_vals"]),
    ],
)
def test_a_failure_names_the_allowance_that_mends_it(columns, needed, outputs):
    stored = {name: selection(columns)[name] for name in outputs}
    write({"x": X}, stored, op="topk_fwd", k=3, apply_softmax=False)
    assert f"--allow {needed} accepts" in warpgauge("validate", "case.h5", status=1)
    warpgauge("validate", "case.h5", "--allow", needed)
    write({"x": X}, stored, op="topk_fwd", k=3, apply_softmax=False, allow=needed.split(","))
    warpgauge("validate", "case.h5")


def test_values_alone_may_come_in_any_order():
    write({"x": X}, {"y_vals": X[:, [4, 1, 0]]}, op="topk_fwd", k=3, apply_softmax=False, allow="order")
    warpgauge("validate", "case.h5")


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (selection([3, 4, 5]), "misses column 1, which holds 5"),
        (selection([1, 4, 4]), "y_indx[0, 2]"),
        (selection([1, 4, 5]) | {"y_indx": [[1, 4, 6]]}, "y_indx[0, 2]"),
        (selection([4, 1, 0]) | {"y_vals": X[:, [0, 1, 4]]}, "y_vals[0, 2]: got 7, want 0"),
        (selection([1, 4, 5]) | {"bitmatrix": selection([1, 4, 3])["bitmatrix"]}, "bitmatrix[0, 0]"),
    ],
)
def test_no_allowance_excuses_a_wrong_selection(stored, cause):
    write({"x": X}, stored, op="topk_fwd", k=3, apply_softmax=False, allow="ties, order")
    output = warpgauge("validate", "case.h5", status=1)
    assert cause in output and "accepts" not in output


@pytest.mark.parametrize(("mask", "status"), [([0, 0, 1], 0), ([1, 0, 0], 1), ([0, 1, 1], 1)])
def test_sse_may_choose_among_equal_partitions(mask, status):
    inputs = dict.fromkeys("qkvg", np.ones((1, 1, 1, 2), "f4")) | {"e": np.float32([[[0, 1, 1]]])}
    write(inputs, {"mask_w": [[mask]]}, op="sse_fwd", num_writer=1, num_reader=1)
    warpgauge("validate", "case.h5", status=1)
    warpgauge("validate", "case.h5", "--allow", "ties", status=status)


@pytest.mark.parametrize(("listed", "status"), [([3, 0, 2, 1], 0), ([3, 2, 0, 1], 1)])
def test_routing_may_list_a_columns_tokens_in_any_order(listed, status):
    stored = {"col_sorted_indx": listed, "row_sorted_indx": np.argsort(listed)}
    write({"y_indx": [[0, 1], [1, 0]]}, stored, op="topk_routing", n_cols=2)
    warpgauge("validate", "case.h5", status=1)
    warpgauge("validate", "case.h5", "--allow", "order", status=status)


@pytest.mark.parametrize(("factor", "rounding", "bias_pct"), [(1, 0x8000, 0), (1, 0, -0.28), (1.004, 0x8000, 0.4)])
def test_a_bias_is_reported_and_flagged_but_does_not_fail(factor, rounding, bias_pct):
    x = np.random.default_rng(0).integers(-64, 64, (16, 256)) / 32
    y = (factor * np.exp(x) / np.exp(x).sum(-1, keepdims=True)).astype("f4")
    bits = ((y.view("u4") + rounding) & 0xFFFF0000).view("f4")
    write({"x": x.astype("f4")}, {"y": bits}, op="softmax_fwd")
    warpgauge("validate", "case.h5", "--dtype", "bf16", "--impl", "reference", "--csv", "out.csv")
    [row] = read_rows("out.csv")
    assert float(row["bias_pct"]) == pytest.approx(bias_pct, abs=0.04)
    assert row["flags"] == ("biased" if bias_pct else "")
