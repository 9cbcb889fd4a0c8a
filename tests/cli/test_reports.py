import json
import re
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
from program import ROOT, read_rows, warpgauge

ROW = {
    "op": "softmax_fwd",
    "case": "rows=1 cols=2",
    "dtype": "bf16",
    "impl": "tuned",
    "status": "pass",
    "time_us": 100,
    "noise_pct": 1,
    "gb_per_s": 1500,
    "pct_of_ceiling": 50,
    "device": "A",
    "timer": "graph",
    "flags": "",
}
STEADY = {"case": "steady"}


def write(path, *changes):
    lines = [ROW.keys(), *((ROW | change).values() for change in changes)]
    Path(path).write_text("".join(",".join(map(str, line)) + "\n" for line in lines))


@pytest.mark.parametrize(
    ("change", "status", "verdict"),
    [
        ({"time_us": 105}, 0, "2 same"),
        ({"time_us": 106}, 1, "1 slower"),
        ({"time_us": 106, "noise_pct": 6}, 0, "2 same"),
        ({"time_us": 110, "noise_pct": 80}, 0, "2 same"),
        ({"time_us": 111, "noise_pct": 80}, 1, "1 inconclusive"),
        ({"time_us": 170, "noise_pct": 80}, 1, "1 inconclusive"),
        ({"time_us": 190, "noise_pct": 80}, 1, "1 slower"),
        ({"time_us": 10}, 0, "1 faster"),
        ({"case": "cols=2 rows=1"}, 0, "2 same"),
        ({"status": "fail", "time_us": ""}, 1, "1 wrong"),
        ({"status": "skipped", "time_us": ""}, 1, "1 now skipped"),
        ({"time_us": ""}, 1, "1 not timed"),
        ({"case": "other"}, 1, "1 missing"),
        ({"device": "B"}, 0, "devices differ"),
        ({"timer": "events"}, 0, "timers differ"),
        ({"flags": "throttled"}, 0, "ran throttled"),
        ({"time_us": "nan"}, 2, "line 3: time_us"),
        (STEADY, 2, "lines 2 and 3"),
    ],
)
def test_compare(change, status, verdict):
    write("base.csv", STEADY, {})
    write("new.csv", STEADY, change)
    assert verdict in warpgauge("compare", "base.csv", "new.csv", status=status)


def test_threshold_and_markdown():
    write("base.csv", {"case": "a|<b>"})
    write("new.csv", {"case": "a|<b>", "time_us": 110})
    warpgauge("compare", "base.csv", "new.csv", "--threshold", 15)
    warpgauge("compare", "base.csv", "new.csv", "--markdown", "out.md", status=1)
    assert r"| slower | softmax_fwd | a\|\<b\> |" in Path("out.md").read_text()


def test_reports_in_which_nothing_ran_do_not_pass():
    write("base.csv", {"status": "skipped", "time_us": ""})
    assert "nothing to compare" in warpgauge("compare", "base.csv", "base.csv", status=2)


def test_a_baseline_without_a_time_decides_nothing():
    write("base.csv", STEADY, {"time_us": ""})
    write("new.csv", STEADY, {})
    assert "the baseline has no time" in warpgauge("compare", "base.csv", "new.csv", "--json", "out.json", status=1)
    worst = json.loads(Path("out.json").read_text())[0]
    assert (worst["verdict"], worst["fails"], worst["base_us"], worst["new_us"]) == ("inconclusive", True, None, 100)


def test_the_gate_can_look_at_some_implementations_only():
    write("base.csv", {}, {"impl": "tuned:a"}, {"impl": "naive"})
    write("new.csv", {}, {"impl": "tuned:a"}, {"impl": "naive", "time_us": 200})
    assert "(2 same;" in warpgauge("compare", "base.csv", "new.csv", "--impl", "tuned")
    assert "(1 slower;" in warpgauge("compare", "base.csv", "new.csv", "--impl", "naive", status=1)
    assert "did you mean tuned" in warpgauge("compare", "base.csv", "new.csv", "--impl", "tunde", status=2)


def test_shards_split_a_run_and_are_read_as_one():
    command = ["bench", "softmax_fwd", "--rows", 2, "--cols", "1,2,3,4", "--impl", "reference"]
    Path("parts").mkdir()
    parts = [f"parts/{index}.csv" for index in range(1, 6)]
    warpgauge(*command, "--csv", "whole.csv")
    for index, part in enumerate(parts, 1):
        warpgauge(*command, "--shard", f"{index}/5", "--csv", part)
    assert [row["case"] for part in parts for row in read_rows(part)] == [row["case"] for row in read_rows("whole.csv")]
    for files in (["whole.csv", *parts], [*parts, "whole.csv"], [*parts, *parts], ["parts", "parts"]):
        assert "(4 same;" in warpgauge("compare", *files, "--threshold", 1e6)
    output = warpgauge("compare", "whole.csv", *parts[1:], "--threshold", 1e6, status=1)
    assert "1 missing" in output and "only shard 2, 3, 4 of 5" in output
    warpgauge("report", *parts, "-o", "out.html")
    assert "Passed<small>4 passed" in Path("out.html").read_text()


def test_the_page_opens_with_the_verdict_and_the_worst_change():
    cases = [{"case": f"n={n}"} for n in range(40)]
    write("base.csv", *cases)
    write("new.csv", *(case | {"time_us": 280 if n == 17 else 120} for n, case in enumerate(cases)))
    warpgauge("report", "base.csv", "new.csv", "-o", "out.html")
    page = Path("out.html").read_text()
    in_sight = page[page.index("<h1") : page.index("<details")]
    assert "FAILED" in in_sight and "40 slower" in in_sight and "180% slower" in in_sight
    assert "n=17" in in_sight.split("<tr>")[2] and in_sight.count("<tr>") == 11
    assert "<details open" not in page and "<svg" not in in_sight
    warpgauge("report", "new.csv", "base.csv", "-o", "out.html")
    assert "No regression" in Path("out.html").read_text()


def test_series_have_distinct_colours_and_labels_are_whole():
    words = [f"axis_{n}=1000000" for n in range(12)]
    write("in.csv", *({"impl": f"kernel{n}", "case": " ".join(words)} for n in range(30)))
    warpgauge("report", "in.csv", "-o", "out.svg")
    chart = Path("out.svg").read_text()
    assert len(set(re.findall(r'<rect x[^>]*fill="(.*?)"', chart))) == 30
    assert all(word in chart for word in words)


def test_page_is_self_contained_and_keeps_text_as_text():
    write("in.csv", {"case": "<script>x</script>"}, {"impl": "<img src=x>"})
    warpgauge("report", "in.csv", "-o", "out.html")
    page = Path("out.html").read_text()
    assert "ceiling of A: 3000" in page
    assert not any(tag in page for tag in ("<script", "<img", "<link"))


def test_committed_results_open():
    results = ROOT / "results"
    warpgauge("report", results, "-o", "out.html")
    assert "no regression" in warpgauge("compare", results / "h100.csv", results / "h100.csv")
    warpgauge("report", results / "h100.csv", "--op", "softmax_fwd", "-o", "out.svg")
    assert ET.parse("out.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    "change", [{}, {"time_us": 200}, {"impl": "renamed"}, {"time_us": ""}, {"status": "skipped", "time_us": ""}]
)
@pytest.mark.parametrize("base_time", [100, ""])
def test_the_page_has_the_gates_verdict(change, base_time):
    write("base.csv", {"time_us": base_time})
    write("new.csv", change)
    passes = "no regression" in warpgauge("compare", "base.csv", "new.csv", status=None)
    warpgauge("report", "base.csv", "new.csv", "-o", "out.html")
    assert ("<h1 class=good>" in Path("out.html").read_text()) == passes


def test_a_row_that_the_baseline_skipped_is_named_in_every_output():
    write("base.csv", STEADY, {"status": "skipped", "time_us": ""})
    write("new.csv", STEADY, {"flags": "biased"})
    output = warpgauge("compare", "base.csv", "new.csv", "--json", "out.json", "--markdown", "out.md")
    worst = json.loads(Path("out.json").read_text())[0]
    assert (worst["verdict"], worst["flags"]) == ("not gated", ["biased"])
    for text in (output, Path("out.md").read_text()):
        assert "is not gated" in text and "flagged: 1 biased" in text
    assert "is not gated" in worst["warnings"][0]


def test_rs_word_for_an_empty_cell_is_read():
    write("base.csv", STEADY, {"noise_pct": "NA", "flags": "NA", "pct_of_ceiling": "#N/A"})
    assert warpgauge("compare", "base.csv", "base.csv").strip() == "no regression (2 same; threshold 5%)"


def test_a_shard_whose_cases_were_all_skipped_checked_nothing():
    assert "nothing was checked" in warpgauge("bench", "softmax_fwd", "--rows", 10**6, "--shard", "1/1", status=2)


@pytest.mark.parametrize(("case", "cause"), [("", "the case is empty"), ("rows=1 rows=2", "sets rows twice")])
def test_a_report_must_name_its_cases(case, cause):
    write("in.csv", {"case": case})
    assert cause in warpgauge("bench", "--cases", "in.csv", status=2)


def test_the_cases_of_a_long_report_are_read_quickly():
    write("in.csv", *({"case": f"rows=1 cols={cols}"} for cols in range(1, 30001)))
    assert "1 passed" in warpgauge(
        "bench", "--cases", "in.csv", "--impl", "reference", "--shard", "1/30000", timeout=20
    )


def test_the_page_draws_each_kernel_on_the_roofline():
    roofline = {
        "tflop_per_s": 600,
        "ceiling_gb_per_s": 3000,
        "ceiling_tflop_per_s": 750,
        "pct_of_roofline": 80,
        "bound": "compute",
    }
    Path("in.csv").write_text(",".join(ROW | roofline) + "\n")
    with open("in.csv", "a") as file:
        for change in ({}, {"impl": "adds", "tflop_per_s": "", "ceiling_tflop_per_s": "", "bound": "memory"}):
            print(*(ROW | roofline | change).values(), sep=",", file=file)
    warpgauge("report", "in.csv", "-o", "out.html")
    warpgauge("report", "in.csv", "--roofline", "-o", "out.svg")
    assert Path("out.svg").read_text() in Path("out.html").read_text() and "750 TFLOP/s" in Path("out.svg").read_text()
    assert len(ET.parse("out.svg").findall("{*}circle")) == 2
