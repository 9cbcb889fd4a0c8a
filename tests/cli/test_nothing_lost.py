"""No command, signal or neighbouring process costs an input or a finished row."""

import json
import os
import re
import resource
import signal
import subprocess
import time
import xml.etree.ElementTree as ET
from pathlib import Path

import h5py
import pytest
from program import plugin, read_rows, start, warpgauge

SMALL = ["bench", "softmax_fwd", "--rows", 2, "--impl", "reference"]


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("command", ["gen softmax_fwd --rows 2 -o kept", "bench softmax_fwd --rows 2 --csv kept"])
def test_a_failed_write_leaves_the_earlier_file(command):
    warpgauge(*command.split())
    before = contents()
    output = warpgauge(
        *command.split(), status=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    )
    assert re.search("cannot write .*kept", output)
    assert contents() == before


def test_an_output_never_replaces_an_input():
    warpgauge("gen", "softmax_fwd", "--rows", 2, "-o", "case.h5")
    assert "also an input" in warpgauge("validate", "case.h5", "--csv", "case.h5", status=2)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("validate --csv a.h5 b.h5", "holds a fixture"),
        ("validate --csv a.h5", "holds a fixture"),
        ("validate --junit a.h5 b.h5", "holds a fixture"),
        ("validate --json a.h5 b.h5", "holds a fixture"),
        ("validate --csv no_extension b.h5", "holds a fixture"),
        ("report -o a.csv b.csv", "holds a CSV report"),
        ("compare --markdown a.csv b.csv b.csv", "holds a CSV report"),
        ("gen softmax_fwd --rows 2 -o a.csv", "holds a CSV report"),
        ("validate a.h5 --csv new --junit ./new", "--csv and --junit name the same file"),
        ("validate a.h5 --json new --junit new", "--json and --junit name the same file"),
    ],
)
def test_a_slip_with_a_glob_is_refused_before_any_work(command, cause):
    for name in ("a.h5", "b.h5", "no_extension"):
        warpgauge("gen", "softmax_fwd", "--rows", 2, "-o", name)
    for name in ("a.csv", "b.csv"):
        warpgauge(*SMALL, "--csv", name)
    before = contents()
    output = warpgauge(*command.split(), status=2)
    assert cause in output and "passed" not in output and contents() == before


def test_parallel_merges_keep_every_row():
    header = "op,case,dtype,impl,status\n"
    Path("out.csv").write_text(header + "".join(f"old,n={n},bf16,x,pass\n" for n in range(2000)))
    runs = [start(*SMALL, "--cols", cols, "--csv", "out.csv", "--merge") for cols in range(1, 17)]
    assert [run.wait() for run in runs] == [0] * 16
    assert len(read_rows("out.csv")) == 2016 and list(contents()) == ["out.csv"]


def test_a_merge_drops_a_failure_that_was_mended_and_keeps_own_columns():
    Path("out.csv").write_text("op,case,dtype,impl,status,line\n,a.h5,,,fail,north\n")
    warpgauge("gen", "softmax_fwd", "--rows", 2, "-o", "a.h5")
    warpgauge("validate", "a.h5", "--impl", "reference", "--csv", "out.csv", "--merge")
    assert [(row["status"], row["line"]) for row in read_rows("out.csv")] == [("pass", "north")]


def interrupt(number, implementations, *outputs):
    faulty = ["--dtype", "fp32", "--plugin", plugin("cpu_faults"), "--impl", implementations]
    with start(
        *SMALL[:4], *faulty, *outputs, start_new_session=True, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    ) as process:
        time.sleep(2)
        os.killpg(process.pid, number)
    assert process.returncode == -number


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGPIPE])
def test_an_interruption_keeps_the_finished_rows_and_marks_them(number):
    interrupt(number, "reference,hang", "--csv", "out.csv", "--json", "out.json")
    assert [(row["impl"], row["status"], row["flags"]) for row in read_rows("out.csv")] == [
        ("reference", "pass", "partial")
    ]
    assert json.loads(Path("out.json").read_text())[0]["flags"] == ["partial"]
    assert "out.csv is partial" in warpgauge("compare", "out.csv", "out.csv")
    warpgauge("report", "out.csv", "-o", "out.html")
    assert "Incomplete" in Path("out.html").read_text()


def test_junit_shows_an_interruption_as_an_error():
    faulty = ["--dtype", "fp32", "--plugin", plugin("cpu_faults"), "--impl", "reference,hang"]
    with start("validate", "--op", "softmax_fwd", "--rows", 2, *faulty, "--junit", "out.xml") as process:
        time.sleep(2)
        process.terminate()
    suite = ET.parse("out.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("errors")) == ("2", "1")


def test_an_interruption_before_any_row_leaves_the_earlier_report():
    warpgauge(*SMALL, "--csv", "out.csv")
    before = contents()
    interrupt(signal.SIGINT, "hang", "--csv", "out.csv")
    assert contents() == before


def test_a_closed_pipe_costs_no_row():
    reading, writing = os.pipe()
    os.close(reading)
    assert start(*SMALL, "--csv", "out.csv", stdout=writing, stderr=writing).wait() != 0
    assert [row["status"] for row in read_rows("out.csv")] == ["pass"]


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "log"])
def test_a_report_to_stdout_is_appended_and_alone(name):
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        process = start(*SMALL, "--csv", name, stdout=log, stderr=subprocess.PIPE)
        assert "1 passed" in process.communicate()[1] and process.returncode == 0
        log.write("later\n")
    assert [line.split(",")[0] for line in Path("log").read_text().splitlines()] == [
        "earlier",
        "op",
        "softmax_fwd",
        "later",
    ]


@pytest.mark.parametrize("command", [["list"], ["--help"], SMALL, [*SMALL, "--json", "/dev/stdout"]])
def test_a_full_stdout_is_an_error(command):
    with open("/dev/full", "w") as full:
        process = start(*command, stdout=full, stderr=subprocess.PIPE)
        assert "No space left" in process.communicate()[1] and process.returncode == 2


@pytest.mark.parametrize(
    "command",
    [
        "validate --op softmax_fwd --rows 2 --csv",
        "validate --op softmax_fwd --rows 2 --json",
        "validate --op softmax_fwd --rows 2 --junit",
        "compare a.csv a.csv --json",
        "compare a.csv a.csv --markdown",
        "report a.csv -o",
        "gen softmax_fwd --rows 2 -o",
    ],
)
def test_a_flag_replaces_only_its_own_kind_of_file(command):
    warpgauge(*SMALL, "--csv", "a.csv")
    for _ in range(2):
        warpgauge(*command.split(), "own")
    with h5py.File("weights.h5", "w") as file:
        file["x"] = [1.0]
    texts = {
        "mine.py": "print(1)\n",
        "scores.csv": "name,score\n",
        "list.json": '[{"a": 1}]',
        "index.html": "<!doctype html>",
    }
    for name, text in texts.items():
        Path(name).write_text(text)
    before = contents()
    for name in (*texts, "weights.h5"):
        assert "would replace" in warpgauge(*command.split(), name, status=2)
    assert contents() == before


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("bench softmax_fwd --rows 2 --impl tuned", 3),
        ("bench softmax_fwd --rows 2 --impl tuned --shard 1/2", 3),
        ("bench softmax_fwd --rows 2 --shard 2/2", 0),
        ("bench softmax_fwd --rows 2", 2),
        ("validate --op softmax_fwd --rows 2 --impl reference", 2),
    ],
)
def test_a_run_that_measured_less_leaves_the_baseline(command, status):
    Path("base.csv").write_text(
        "op,case,dtype,impl,status,time_us,device\nsoftmax_fwd,rows=2 cols=9,bf16,tuned,pass,3,H100\n"
    )
    before = contents()
    warpgauge(*command.split(), "--csv", "base.csv", status=status)
    assert contents() == before


def test_a_merge_keeps_times_titles_and_cells_without_a_heading():
    warpgauge(*SMALL, "--csv", "out.csv")
    header, row = Path("out.csv").read_text().splitlines()
    text = f'"Release 3, nightly"\n\n{header},\n{row},my note\n'
    Path("out.csv").write_text(text)
    warpgauge("validate", "--op", *SMALL[1:], "--csv", "out.csv", "--merge")
    assert Path("out.csv").read_text() == text
    warpgauge(*SMALL, "--csv", "out.csv", "--merge")
    lines = Path("out.csv").read_text().splitlines()
    assert lines[:3] == text.splitlines()[:3] and lines[3].endswith(",my note")
