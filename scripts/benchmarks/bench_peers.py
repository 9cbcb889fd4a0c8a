#!/usr/bin/env python3
"""Runs `warpgauge bench --plugin peers.py` on the cases of a report, and gathers the rows."""

import argparse
import csv
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

Row = dict[str, str]

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
KEY = ("op", "case", "dtype", "impl", "status")
NOT_PEERS = ("reference", "naive", "cublas", "cub", "recurrent", "chunked")
PLUGIN = ["--plugin", str(HERE / "peers.py")]
# Peers break ties in their own ways, and tune themselves for minutes.
LENIENCE = ["--allow", "ties,order,nondeterminism", "--sample", "--timeout", "1800"]
ROUGH_TOLERANCE = "0.5"


def read_rows(path: Path) -> list[Row]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def standard_cases(path: Path, patterns: list[str]) -> list[tuple[str, str, str]]:
    """The plain forward and backward cases of a report of `warpgauge bench`."""
    plain = [
        (row["op"], row["case"], row["dtype"])
        for row in read_rows(path)
        if (row["impl"], row["status"]) == ("tuned", "pass")
        and re.fullmatch(r"[a-z0-9]+_(fwd|bwd)", row["op"])
        and not re.search("ranks|sequences|state_type|saved", row["case"])
    ]
    return list(dict.fromkeys(case for pattern in patterns for case in plain if re.search(pattern, " ".join(case))))


def peers_by_op(program: str, pattern: str) -> dict[str, list[str]]:
    listing = subprocess.run([program, "list", *PLUGIN], stdout=subprocess.PIPE, text=True, check=False)
    if listing.returncode != 0:
        sys.exit(listing.returncode)
    table = (re.split(" {2,}", line) for line in listing.stdout.splitlines()[1:])
    return {
        op: [one for one in names.split(", ") if one not in NOT_PEERS and re.search(pattern, one)]
        for op, names, *_ in table
    }


def bench(program: str, cases: list[Row], names: list[str], *flags: str) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        given, report = Path(folder, "cases.csv"), Path(folder, "rows.csv")
        write_report(given, cases)
        command = [program, "bench", "--cases", str(given), "--impl", ",".join(names), "--csv", str(report)]
        status = subprocess.run([*command, *PLUGIN, *LENIENCE, *flags], check=False).returncode
        if status not in (0, 1, 2) or not report.exists():
            sys.exit(status if status > 0 else 128 - status)
        return read_rows(report)


def run_cases(program: str, cases: list[Row], names: list[str]) -> list[Row]:
    rows = bench(program, cases, names)
    # A peer that is only a little off keeps its time, since leaving it out would flatter us.
    for name in names:
        inexact = [row for row in rows if (row["impl"], row["status"]) == (name, "fail") and row["error"]]
        if name == "tuned" or not inexact:
            continue
        for row, rough in zip(inexact, bench(program, inexact, [name], "--tolerance", ROUGH_TOLERANCE), strict=True):
            row.update({column: cell for column, cell in rough.items() if not row[column]})
    return rows


def write_report(path: Path, rows: list[Row]) -> None:
    partial = path.with_name(path.name + ".tmp")
    with partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0] if rows else KEY), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    partial.replace(path)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--csv", type=Path, required=True, help="the report to write")
    parser.add_argument("--cases", type=Path, default=ROOT / "results/h100.csv", help="a report of `warpgauge bench`")
    parser.add_argument(
        "--match", nargs="+", default=[""], help="regular expressions on 'op case dtype' that select cases"
    )
    parser.add_argument("--impl", default="", help="a regular expression that selects implementations")
    parser.add_argument("--sse-module", type=Path, help="a Python file that defines softmax_and_mask")
    built = shutil.which(ROOT / os.environ.get("WARPGAUGE_BUILD", "build") / "warpgauge")
    parser.add_argument("--program", default=built or "warpgauge", help="by default the built or installed one")
    arguments = parser.parse_args()
    for path in (arguments.cases, arguments.sse_module, arguments.csv.parent):
        if path is not None and not path.exists():
            parser.error(f"{path} does not exist")
    if arguments.csv.resolve() == arguments.cases.resolve():
        parser.error("--csv would overwrite the report that gives the cases")
    if arguments.csv.exists() and (start := arguments.csv.read_bytes()[:64]) and ",".join(KEY).encode() not in start:
        parser.error(f"{arguments.csv} is no report, so it is not replaced")
    if shutil.which(arguments.program) is None:
        parser.error(f"there is no program {arguments.program}; run scripts/build.sh")
    arguments.selected = standard_cases(arguments.cases, arguments.match)
    if not arguments.selected:
        parser.error("no case matches")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    if arguments.sse_module:
        os.environ["WARPGAUGE_SSE_MODULE"] = str(arguments.sse_module)
    peers = peers_by_op(arguments.program, arguments.impl)
    families: dict[str, list[Row]] = {}  # Each is one process, as starting PyTorch takes longer than most cases.
    for op, case, dtype in arguments.selected:
        if op.startswith("rwkv7") and (op, "tokens=1" in case.split()) != ("rwkv7_fwd", True):
            op = op.replace("_", "_dplr_")  # The form that the peers' chunked kernels take.
        if peers.get(op):
            row = {"op": op, "case": case, "dtype": dtype, "impl": "tuned", "status": "pass"}
            families.setdefault(op.partition("_")[0], []).append(row)
    rows: list[Row] = []
    unfinished = arguments.csv.with_name(arguments.csv.name + ".partial")  # Keeps the rows of an interrupted run.
    write_report(unfinished, rows)
    for cases in families.values():
        names = dict.fromkeys(name for case in cases for name in peers[case["op"]])
        rows += run_cases(arguments.program, cases, list(names))
        write_report(unfinished, rows)
    if not any(row["time_us"] for row in rows):
        unfinished.unlink()
        sys.exit(f"error: nothing was timed, so {arguments.csv} was left alone")
    unfinished.replace(arguments.csv)
    return int(any(row["impl"] == "tuned" and row["status"] != "pass" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
