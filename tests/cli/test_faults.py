"""The checker catches each kind of faulty implementation."""

import shlex

import pytest
from conftest import counts, plugin, read_rows, warpgauge

CASE = ["--rows", 5, "--cols", 33, "--dtype", "fp32", "--timeout", 2]
FAULTS = {
    "zeros": "got 0",
    "unwritten_tail": "y[4, 32]",
    "before_start": "before the start of y",
    "past_end": "past the end of y",
    "changed_input": "changed its input x",
    "nan": "y[1, 2]: got nan",
    "crash": "Segmentation fault",
    "hang": "timed out",
    "cached": "inputs",
    "drifting": "differs between two runs",
    "exits": "exited",
    "workspace_overrun": "past the end of the workspace",
}


@pytest.mark.parametrize("verb", ["validate --op", "bench"])
def test_each_fault_costs_only_its_own_row(verb):
    names = ",".join([*FAULTS, "right"])
    warpgauge(
        *verb.split(),
        "softmax_fwd",
        *CASE,
        "--plugin",
        plugin("cpu_faults"),
        "--impl",
        names,
        "--csv",
        "out.csv",
        status=1,
    )
    rows = {row["impl"]: row for row in read_rows("out.csv")}
    assert rows["right"]["status"] == "pass"
    for name, symptom in FAULTS.items():
        assert rows[name]["status"] == "fail" and symptom in rows[name]["detail"], rows[name]
        assert not rows[name].get("time_us")


def test_a_write_between_strided_rows_is_caught():
    arguments = [*CASE, "--out-padding", 3, "--plugin", plugin("cpu_faults"), "--impl", "between_rows"]
    assert "between the rows of y" in warpgauge("validate", "--op", "softmax_fwd", *arguments, status=1)


def test_a_right_plugin_passes_strides_and_aliasing_and_may_decline():
    output = warpgauge(
        "validate",
        "--sweep",
        "--op",
        "softmax_fwd",
        "--cols",
        33,
        "--rows",
        3,
        "--plugin",
        plugin("cpu_faults"),
        "--impl",
        "right",
    )
    passed, failed, skipped = counts(output)
    assert passed > 5 and failed == 0 and skipped > 5 and "fp32 only" in output


def test_a_failure_can_be_replayed_and_dumped():
    faulty = ["--plugin", plugin("cpu_faults"), "--impl", "nan"]
    output = warpgauge("validate", "--op", "softmax_fwd", *CASE, "--seed", 7, *faulty, "--dump", "dumped", status=1)
    replay = shlex.split(output.split("replay: ")[1].splitlines()[0])
    symptom = output.split("disagrees with the reference: ")[1].split(";")[0]
    assert symptom in warpgauge(*replay[1:], status=1)
    assert symptom in warpgauge("validate", "dumped", *faulty, status=1)
    warpgauge("validate", "dumped", "--impl", "reference")
