import json
import shlex
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
from program import ROOT, counts, read_rows, warpgauge

OPS = [line.split()[0] for line in warpgauge("list").splitlines()[1:]]


def test_bundled_fixtures_pass_and_cover_every_op():
    output = warpgauge("validate", ROOT / "data", "--csv", "out.csv")
    assert {row["op"] for row in read_rows("out.csv") if row["status"] == "pass"} == set(OPS)
    assert "skipped" in output and "tuned" in output
    assert sum(path.stat().st_size for path in (ROOT / "data").iterdir()) < 12e6


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", ["bf16", "fp16", "fp32"])
def test_generated_fixture_validates(op, dtype):
    size = ["--rows", 9] if op.startswith(("softmax", "topk", "router")) else ["--tokens", 5]
    warpgauge("gen", op, *size, "--dtype", dtype, "-o", "case.h5")
    assert "1 passed, 0 failed" in warpgauge("validate", "case.h5")


def test_sweep_runs_on_the_reference():
    assert counts(warpgauge("validate", "--sweep", "--op", "sse")) == (151, 0, 457)


def test_bench_crosses_axes_and_reports_skips():
    warpgauge("bench", "softmax_fwd", "--rows", 4, "--cols", "8,33", "--dtype", "bf16,fp32", "--csv", "out.csv")
    rows = read_rows("out.csv")
    timed = {(row["case"], row["dtype"]) for row in rows if row["status"] == "pass" and float(row["time_us"]) > 0}
    assert timed == {(f"rows=4 cols={cols}", dtype) for cols in (8, 33) for dtype in ("bf16", "fp32")}
    assert {(row["status"], row["time_us"]) for row in rows if row["impl"] == "tuned"} == {("skipped", "")}


def test_bench_runs_the_cases_of_a_report_again():
    warpgauge("bench", "softmax", "--rows", 4, "--cols", "8,33", "--dtype", "fp16,fp32", "--csv", "first.csv")
    warpgauge("bench", "softmax_bwd", "--cases", "first.csv", "--csv", "again.csv")
    first, again = ([list(row.values())[:4] for row in read_rows(name)] for name in ("first.csv", "again.csv"))
    assert again and again == [row for row in first if row[0] == "softmax_bwd"]
    assert "has no case" in warpgauge("bench", "sse", "--cases", "first.csv", status=2)
    assert "cannot be combined" in warpgauge("bench", "--cases", "first.csv", "--rows", 5, status=2)
    warpgauge("bench", "--cases", "first.csv", "--csv", "first.csv", status=2)
    warpgauge("validate", ROOT / "data/softmax_fwd.bf16.h5", "--csv", "files.csv")
    assert "line 2: " in warpgauge("bench", "--cases", "files.csv", status=2)


def test_merge_keeps_other_rows():
    for cols in (8, 9, 8):
        warpgauge(
            "bench", "softmax_fwd", "--rows", 2, "--cols", cols, "--impl", "reference", "--csv", "out.csv", "--merge"
        )
    assert [row["case"] for row in read_rows("out.csv")] == ["rows=2 cols=8", "rows=2 cols=9"]


@pytest.mark.parametrize("flags", ["--require-gpu", "--impl tuned"])
def test_asking_for_a_missing_gpu_exits_3(flags):
    warpgauge("validate", ROOT / "data/softmax_fwd.bf16.h5", *flags.split(), status=3)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("validate", "nothing to validate"),
        ("validate .", "holds no .h5"),
        ("validate absent.h5", "no such file"),
        ("bench sofmax_fwd", "did you mean softmax_fwd"),
        ("bench softmax --impl tunde", "did you mean tuned"),
        ("bench softmax --heads 2", "no axis --heads"),
        ("bench softmax --rows 1.5", "whole number"),
        ("bench softmax --dtype int8", "unknown dtype"),
        ("bench softmax --csv absent/out.csv", "no folder"),
        ("bench topk_fwd --cols 8 --k 9", "k is 9"),
        ("bench topk_fwd --rows 8 --n-rows 9", "n_rows is 9"),
        ("bench topk_fwd --rows 8 --ranks 9", "ranks is 9"),
        ("bench sse_fwd --partitions 257", "from 1 to 256"),
        ("bench rwkv7_fwd --batch 2 --sequences 3", "B = 1"),
        ("gen softmax_fwd --rows 1000000 --cols 1000000 -o big.h5", "too large"),
        ("bench softmax --rows 4,096", "read as two values, 4 and 096"),
        ("gen softmax_fwd --cols 1,024 -o out.h5", "read as two values"),
        ("bench softmax --timeout nan", "--timeout: must be a number from 0.1 to 86400, not 'nan'"),
        ("bench softmax --tolerance nan", "--tolerance must be"),
        ("bench softmax --shard 0/2", "from 1 to N"),
        ("bench softmax --shard 3/2", "from 1 to N"),
        ("bench softmax --allow tie", "did you mean ties"),
        ("list --plugin absent.so", "absent.so"),
    ],
)
def test_bad_usage_exits_2_with_the_cause(command, cause):
    assert cause in warpgauge(*shlex.split(command), status=2)


def test_a_bad_file_does_not_stop_the_rest_and_shows_in_junit():
    Path("a <&> b.h5").write_text("junk")
    warpgauge("gen", "softmax_fwd", "--rows", 2, "-o", "z.h5")
    assert "1 passed" in warpgauge("validate", ".", "--junit", "out.xml", status=2)
    suite = ET.parse("out.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "errors", "skipped")] == ["5", "1", "3"]
    assert suite.find("testcase").get("name") == "./a <&> b.h5"


@pytest.mark.parametrize(
    "name", ["\uffff", "\ufffe", "\x01\x1b", "\udcff", "\udced\udca0\udc80", "\udcf4\udc90\udc80\udc80"]
)
def test_junit_and_json_stay_well_formed_for_any_text(name):
    Path(f"é{name}.h5").write_text("junk")
    warpgauge("validate", ".", "--junit", "out.xml", "--json", "out.json", status=2)
    assert ET.parse("out.xml").find("testsuite/testcase").get("name").startswith("./é")
    assert json.loads(Path("out.json").read_text())[0]["case"].startswith("./é")


def test_json_has_the_rows_of_the_csv_with_types():
    warpgauge("bench", "softmax_fwd", "--rows", 2, "--cols", 8, "--csv", "out.csv", "--json", "out.json")
    timed, skipped, *_ = rows = json.loads(Path("out.json").read_text())
    assert [list(row) for row in rows] == [list(row) for row in read_rows("out.csv")]
    assert timed["time_us"] == pytest.approx(float(read_rows("out.csv")[0]["time_us"]), abs=1e-3)
    assert (timed["bytes"], timed["flags"], skipped["status"], skipped["time_us"]) == (64, [], "skipped", None)


def test_bench_takes_a_list_of_operators():
    warpgauge("bench", "softmax_fwd,topk_bwd", "--rows", 2, "--cols", 8, "--csv", "out.csv")
    assert [row["op"] for row in read_rows("out.csv") if row["time_us"]] == ["softmax_fwd", "topk_bwd"]


def test_a_possible_thousands_separator_gets_a_note():
    assert "for one, write 32768" in warpgauge("bench", "softmax_fwd", "--rows", 1, "--cols", "32,768")
    assert "note" not in warpgauge("bench", "softmax_fwd", "--rows", 1, "--cols", "64,128")


@pytest.mark.parametrize(
    "setting",
    ["REPORT_AGGREGATES_ONLY=true", "DISPLAY_AGGREGATES_ONLY=1", "LIST_TESTS=1", "OUT=x", "REPETITIONS=x", "DRY_RUN=1"],
)
def test_google_benchmarks_variables_change_nothing(setting):
    name, value = setting.split("=")
    output = warpgauge("bench", "softmax_fwd", "--rows", 2, "--cols", 8, env={"BENCHMARK_" + name: value})
    assert output.startswith("op ") and counts(output) == (1, 0, 3) and not list(Path().iterdir())
