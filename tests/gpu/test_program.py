"""What needs a GPU. scripts/check_gpu.sh goes further."""

from pathlib import Path

import pytest
from program import ROOT, counts, plugin, read_rows, rows_of, warpgauge

PROBE = warpgauge("validate", ROOT / "data/softmax_fwd.bf16.h5", "--impl", "tuned", gpu=True, status=None)
pytestmark = pytest.mark.skipif("skipped tuned" in PROBE, reason="no usable GPU")


def test_every_implementation_passes_the_bundled_fixtures():
    passed, failed, _ = counts(warpgauge("validate", ROOT / "data", "--require-gpu", gpu=True))
    assert passed >= 2 * len(list((ROOT / "data").iterdir())) and failed == 0


def test_the_example_plugin_passes():
    output = warpgauge(
        "validate", "--sweep", "--op", "softmax_fwd", "--plugin", plugin("mine"), "--impl", "mine", gpu=True
    )
    passed, failed, _ = counts(output)
    assert passed > 10 and failed == 0


def test_each_fault_costs_only_its_own_row():
    symptoms = {
        "cached": "new inputs",
        "other_stream": "disagrees with the reference",
        "past_end": "past the end",
        "illegal_address": "illegal",
        "hang": "timed out",
    }
    case = ["--rows", 64, "--cols", 256, "--dtype", "fp32", "--timeout", 3]
    names = ",".join([*symptoms, "right"])
    warpgauge(
        "bench",
        "softmax_fwd",
        *case,
        "--plugin",
        plugin("gpu_faults"),
        "--impl",
        names,
        "--csv",
        "out.csv",
        gpu=True,
        status=1,
    )
    rows = {row["impl"]: row for row in read_rows("out.csv")}
    assert rows["right"]["status"] == "pass"
    for name, symptom in symptoms.items():
        assert rows[name]["status"] == "fail" and symptom in rows[name]["detail"], rows[name]


@pytest.mark.parametrize("rows", [16, 512, 32768])
def test_a_shortcut_fails_or_gets_its_honest_time(rows):
    case = ["--rows", rows, "--cols", 1024, "--dtype", "fp32", "--plugin", plugin("gpu_shortcuts")]
    names = "honest,once_per_capture,skips_if_written,skips_if_unchanged,remembers,left_running"
    warpgauge("bench", "softmax_fwd", *case, "--impl", names, "--csv", "out.csv", gpu=True, status=1)
    results = {row["impl"]: row for row in read_rows("out.csv")}
    print([(name, row["time_us"], row["detail"][:70]) for name, row in results.items()])
    assert results["honest"]["status"] == "pass"
    assert len(results) == 6 and "timed on new inputs" in results["once_per_capture"]["detail"]
    for row in results.values():
        assert row["status"] == "fail" or float(row["time_us"]) > 0.9 * float(results["honest"]["time_us"]), row


def test_the_gate_is_quiet_on_reruns_and_catches_ten_percent():
    case = [
        "--rows",
        "512,32768",
        "--cols",
        4096,
        "--dtype",
        "fp32",
        "--plugin",
        plugin("gpu_faults"),
        "--impl",
        "right,tuned,naive",
    ]
    for run in range(5):
        warpgauge("bench", "softmax_fwd", *case, "--csv", f"{run}.csv", gpu=True)
    for base in range(5):
        for new in range(5):
            warpgauge("compare", f"{base}.csv", f"{new}.csv")
    warpgauge("bench", "softmax_fwd", *case, "--csv", "slow.csv", gpu=True, env={"SLOWDOWN_PCT": "10"})
    output = warpgauge("compare", "0.csv", "slow.csv", status=1)
    print(output)
    assert "4 same, 2 slower" in output


def test_topk_of_wide_rows_is_timed_alike_on_clustered_and_masked_values():
    case = ["--rows", 32, "--cols", 151936, "--k", 50, "--dtype", "fp32", "--impl", "tuned"]
    warpgauge("bench", "topk_fwd", *case, "--values", "normal,zipf,sorted,mostly_masked", "--csv", "out.csv", gpu=True)
    normal, *others = (float(row["time_us"]) for row in read_rows("out.csv"))
    assert len(others) == 3 and max(others) < 1.4 * normal


def test_the_triton_example_passes_a_round_shape_and_fails_the_sweep_until_it_is_mended():
    example = ["--plugin", ROOT / "examples/rms_norm.py"]
    rows = rows_of("bench", "rms_norm", *example, gpu=True)
    assert [(name, row["timer"], row["bound"]) for name, row in rows.items()] == [
        (name, "graph", "memory") for name in ("pytorch", "mine", "mended")
    ]
    warpgauge("validate", "--sweep", "--op", "rms_norm", *example, "--csv", "out.csv", gpu=True, status=1)
    assert {row["impl"] for row in read_rows("out.csv") if row["status"] == "fail"} == {"mine"}


def test_a_large_product_is_bound_by_compute_and_near_the_roofline():
    rows = rows_of("bench", "matmul", "--plugin", ROOT / "examples/matmul.py", "--variant", "all", gpu=True)
    assert len(rows) == 5 and {row["bound"] for row in rows.values() if row["time_us"]} == {"compute"}
    assert float(rows["pytorch"]["pct_of_roofline"]) > 85


def test_python_kernels_are_timed_without_a_copy_or_by_events():
    Path("mine.py").write_text(
        """
import torch
from warpgauge.plugin import kernel
@kernel("softmax_fwd")
def writes(x, y): torch._softmax(x, -1, False, out=y)
@kernel("softmax_fwd")
def returns(x): return x.softmax(-1)
@kernel("softmax_fwd")
def waits(x): return x.softmax(-1) if x[0, 0].item() < 1e9 else None
"""
    )
    case = ["--rows", 16384, "--cols", 1024, "--plugin", "mine.py", "--impl", "writes,returns,waits"]
    output = warpgauge("bench", "softmax_fwd", *case, "--csv", "out.csv", gpu=True)
    writes, returns, waits = read_rows("out.csv")
    assert (returns["timer"], waits["timer"]) == ("graph", "events") and "timed by events" in output
    assert float(returns["time_us"]) < 1.1 * float(writes["time_us"])
