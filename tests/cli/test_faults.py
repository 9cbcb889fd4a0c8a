"""The checker catches each kind of faulty implementation."""

import shlex

import pytest
from program import counts, plugin, read_rows, warpgauge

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
    "drifting": "differs between two runs, though within the tolerance; --allow nondeterminism",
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


LARGE = ["--rows", 3000, "--cols", 1000, "--dtype", "fp32"]


@pytest.mark.parametrize("verb", ["validate --op", "bench"])
def test_every_element_of_a_large_case_is_judged(verb):
    symptoms = {
        "quarter_zero": "got 0",
        "row_of_nan": "1000 of 3000000 elements are off, within rows 1000..1000",
        "one_element_off": "y[1000, 7]",
    }
    faulty = ["--plugin", plugin("cpu_faults"), "--impl", ",".join([*symptoms, "right"])]
    warpgauge(*verb.split(), "softmax_fwd", *LARGE, *faulty, "--csv", "out.csv", status=1)
    rows = {row["impl"]: row for row in read_rows("out.csv")}
    assert (rows["right"]["checked"], rows["right"]["flags"]) == ("all by the reference", "")
    for name, symptom in symptoms.items():
        assert rows[name]["status"] == "fail" and symptom in rows[name]["detail"], rows[name]


@pytest.mark.parametrize("flag", ["--sample", "--sample-impl=right"])
def test_sampling_is_marked(flag):
    right = ["--plugin", plugin("cpu_faults"), "--impl", "right"]
    warpgauge("validate", "--op", "softmax_fwd", *LARGE, *right, flag, "--csv", "out.csv")
    assert [(row["checked"], row["flags"]) for row in read_rows("out.csv")] == [("samples by the reference", "sampled")]


def test_the_failing_part_of_a_large_case_is_dumped():
    faulty = ["--plugin", plugin("cpu_faults"), "--impl", "row_of_nan"]
    warpgauge("validate", "--op", "softmax_fwd", *LARGE, *faulty, "--dump", "dumped", status=1)
    assert counts(warpgauge("validate", "dumped", "--impl", "reference")) == (1, 0, 0)


@pytest.mark.parametrize("source", ["generated", "fixture"])
@pytest.mark.parametrize("allowance", [[], ["--allow", "nondeterminism"]])
def test_a_shortcut_fails_or_gets_its_honest_time(source, allowance):
    case = ["softmax_fwd", "--rows", 64, "--cols", 1024, "--dtype", "fp32"]
    warpgauge("gen", *case, "-o", "case.h5")
    names = "right,skips_if_written,skips_if_unchanged,remembers,tires_out,skips_every_other"
    faulty = ["--plugin", plugin("cpu_faults"), "--impl", names, *allowance]
    warpgauge(
        "bench", *(case if source == "generated" else ["--fixture", "case.h5"]), *faulty, "--csv", "out.csv", status=1
    )
    rows = {row["impl"]: row for row in read_rows("out.csv")}
    assert rows["tires_out"]["status"] == "fail" and "timed on new inputs" in rows["tires_out"]["detail"]
    for row in rows.values():
        assert row["status"] == "fail" or float(row["time_us"]) > 0.3 * float(rows["right"]["time_us"]), row


@pytest.mark.parametrize("verb", ["validate --op", "bench"])
def test_nondeterminism_can_be_allowed_and_excuses_nothing_else(verb):
    faulty = ["--plugin", plugin("cpu_faults"), "--impl", "drifting,unwritten_tail", "--allow", "nondeterminism"]
    warpgauge(*verb.split(), "softmax_fwd", *CASE, *faulty, "--csv", "out.csv", status=1)
    assert {row["impl"]: row["status"] for row in read_rows("out.csv")} == {
        "drifting": "pass",
        "unwritten_tail": "fail",
    }
