#!/usr/bin/env python3
"""Rewrites the tables of README.md and docs/results.md from results/, and refuses rows of other kernels than these."""

import argparse
import csv
import re
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import cache
from pathlib import Path

Row = dict[str, str]
Key = tuple[str, str, str]

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "results"
HEADLINES = re.compile(
    r"softmax_fwd.*cols=50257 bf16|topk_fwd.*=262144 cols=256 k=8 bf16|sse.*tokens=4096 heads=16 head_dim=128"
    r"|rwkv7.*batch=8 tokens=4096 heads=64 head_dim=64 bf16"
)


def read_rows(path: Path) -> list[Row]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@cache
def source_hashes() -> dict[str, str]:
    """By family, as the build works them out."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "build_info.cpp")
        script = ROOT / "cmake/BuildInfo.cmake"
        subprocess.run(["cmake", f"-DSOURCE_DIR={ROOT}", f"-DOUTPUT={output}", "-P", script], check=True)
        return dict(re.findall(r'family == "(\w+)"\) return "(\w+)"', output.read_text()))


def family_of(row: Row) -> str:
    return row["op"].partition("_")[0]


def outdated_families(path: Path) -> set[str]:
    tuned = [row for row in read_rows(path) if row["impl"] == "tuned"]
    return {family_of(row) for row in tuned if row.get("source_hash") != source_hashes().get(family_of(row))}


def timed_cases(name: str) -> dict[Key, dict[str, Row]]:
    """The timed rows of each case that `tuned` passed, by implementation."""
    cases: dict[Key, dict[str, Row]] = defaultdict(dict)
    outdated = outdated_families(RESULTS / name)
    for row in read_rows(RESULTS / name):
        if row["time_us"] and family_of(row) not in outdated:
            cases[row["op"], row["case"], row["dtype"]][row["impl"]] = row
    return {key: rows for key, rows in cases.items() if "tuned" in rows}


def time_of(row: Row) -> float:
    return float(row["time_us"])


def share_of(row: Row) -> float:
    return float(row["pct_of_ceiling"])


def microseconds(row: Row) -> str:
    return f"{time_of(row):,.{0 if time_of(row) >= 100 else 1}f}"


def table(heading: str, lines: list[list[str]]) -> str:
    cells = heading.split("|")
    if not lines:
        return ""
    return "".join(f"| {' | '.join(line)} |\n" for line in [cells, ["---"] * len(cells), *lines])


def tuned_by_op(name: str) -> dict[str, list[Row]]:
    by_op: dict[str, list[Row]] = defaultdict(list)
    for (op, _, _), rows in timed_cases(name).items():
        by_op[op].append(rows["tuned"])
    return by_op


def shares_table(name: str) -> str:
    """Without the cases that fit in L2 or take no longer than a launch, where the bandwidth is no limit."""
    lines = []
    for op, rows in tuned_by_op(name).items():
        if large := [row for row in rows if row["bound"] != "launch" and "fits_in_l2" not in row["flags"]]:
            worst = min(large, key=share_of)
            shares = (f"{share:.0f}" for share in (statistics.median(map(share_of, large)), share_of(worst)))
            lines.append([op, str(len(large)), *shares, f"{worst['case']} {worst['dtype']}"])
    return table("Op|Cases|Median, % of bandwidth|Worst|The worst case", lines)


def baselines_table(name: str) -> str:
    lines = []
    for (op, case, _), rows in timed_cases(name).items():
        baselines = [rows.get("naive"), rows.get("cublas") or rows.get("cub")]
        if any(baselines):
            speedups = [f"{time_of(row) / time_of(rows['tuned']):.1f}×" if row else "" for row in baselines]
            lines.append([op, case, microseconds(rows["tuned"]), *speedups])
    return table("Op|Case|µs|Against naive|Against cuBLAS or CUB", lines)


def rwkv7_table(name: str) -> str:
    """The cases that both passes have, but for the baselines' one."""
    cases = timed_cases(name)
    lines = []
    for (op, case, dtype), rows in cases.items():
        keys = [("rwkv7_fwd", case, dtype), (op, case, dtype), (op, f"{case} saved_checkpoints=1", dtype)]
        if op == "rwkv7_bwd" and keys[0] in cases and "naive" not in rows:
            lines.append([case, dtype, *(microseconds(cases[key]["tuned"]) if key in cases else "" for key in keys)])
    return table("Case|Type|Forward, µs|Backward, µs|With saved checkpoints", lines)


def peers_table(name: str, only_headlines: bool) -> str:
    """A loss is always shown."""
    lines = []
    for key, rows in timed_cases(name).items():
        ours = rows.pop("tuned")
        best = min(rows.values(), key=time_of, default=None)
        if best is None:
            continue
        lead = round(time_of(best) / time_of(ours), 2)
        if not only_headlines or lead < 1 or HEADLINES.match(" ".join(key)):
            shown = f"{lead:.2f}×" if lead >= 1 else f"**{lead:.2f}×**"
            lines.append([*key, microseconds(ours), best["impl"], microseconds(best), shown])
    return table("Op|Case|Type|Ours, µs|Fastest peer|Its µs|Speed-up", lines)


def rewrite(path: Path, name: str, contents: str, heading: str = "") -> None:
    opening, closing = f"<!-- {name} -->\n", f"<!-- end of {name} -->"
    before, rest = path.read_text().split(opening)
    partial = path.with_suffix(".tmp")
    partial.write_text(
        before
        + opening
        + (f"### {heading}\n\n" if heading and contents else "")
        + contents
        + rest[rest.index(closing) :]
    )
    partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpu", nargs="?", default="h100", help="how the files' names begin (default: h100)")
    gpu = parser.parse_args().gpu
    standard, sweep, peers = (f"{gpu}{kind}.csv" for kind in ("", "-sweep", "-peers"))
    if missing := [name for name in (standard, sweep, peers) if not (RESULTS / name).exists()]:
        parser.error(f"results/ lacks {', '.join(missing)}")
    page = ROOT / "docs/results.md"
    rewrite(page, "standard cases", shares_table(standard), "Large standard cases")
    rewrite(page, "random shapes", shares_table(sweep), "Random shapes")
    rewrite(page, "rwkv7", rwkv7_table(standard), "RWKV-7")
    rewrite(page, "baselines", baselines_table(standard), "Baselines, on one small case")
    rewrite(page, "peers", peers_table(peers, only_headlines=False), "Peers")
    rewrite(ROOT / "README.md", "headlines", peers_table(peers, only_headlines=True))
    if complaints := [
        f"error: {path.name} has outdated rows of {', '.join(sorted(families))}"
        for path in sorted(RESULTS.glob(f"{gpu}*.csv"))
        if (families := outdated_families(path))
    ]:
        sys.exit("\n".join([*complaints, "The tables leave them out. Refresh them as docs/results.md describes."]))


if __name__ == "__main__":
    main()
