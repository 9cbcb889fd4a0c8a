import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
from conftest import ROOT, warpgauge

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


def test_page_is_self_contained_and_keeps_text_as_text():
    write("in.csv", {"case": "<script>x</script>"}, {"impl": "<img src=x>"})
    warpgauge("report", "in.csv", "-o", "out.html")
    page = Path("out.html").read_text()
    assert "ceiling of A: 3000" in page
    assert not any(tag in page for tag in ("<script", "<img", "<link"))


def test_committed_results_open():
    results = ROOT / "results"
    warpgauge("report", *results.glob("*.csv"), "-o", "out.html")
    warpgauge("compare", results / "h100.csv", results / "h100.csv")
    warpgauge("report", results / "h100.csv", "--op", "softmax_fwd", "-o", "out.svg")
    assert ET.parse("out.svg").getroot().tag.endswith("svg")
