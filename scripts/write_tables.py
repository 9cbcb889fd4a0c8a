#!/usr/bin/env python3
"""Rewrites the tables of README.md and docs/results.md from results/."""

import csv
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

Row = dict[str, str]
Key = tuple[str, str, str]

ROOT = Path(__file__).resolve().parent.parent
FAMILIES = {"softmax": "Softmax", "topk": "Top-k", "router": "Router", "sse": "SSE", "rwkv7": "RWKV-7"}
PEER_HEADING = "Op|Case|Type|Ours, µs|Fastest peer|Its µs|Speed-up"
HEADLINES = re.compile(
    r"softmax_fwd.*cols=50257 bf16|topk_fwd.*=262144 cols=256 k=8 bf16|sse.*tokens=4096 heads=16 head_dim=128"
    r"|rwkv7.*batch=8 tokens=4096 heads=64 head_dim=64 bf16"
)


def timed_cases(path: Path, family: str) -> dict[Key, dict[str, Row]]:
    """The timed rows of each case that `tuned` passed, by implementation."""
    cases: dict[Key, dict[str, Row]] = defaultdict(dict)
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            if row["time_us"] and row["op"].startswith(family):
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


def suite_table(family: str) -> str:
    lines = []
    for key, rows in timed_cases(ROOT / "results/h100.csv", family).items():
        tuned = rows["tuned"]
        baselines = [rows.get("naive"), rows.get("cublas") or rows.get("cub")]
        speedups = [f"{time_of(row) / time_of(tuned):.1f}×" if row else "" for row in baselines]
        lines.append([*key, microseconds(tuned), tuned["pct_of_ceiling"], *speedups])
    return table("Op|Case|Type|µs|% of ceiling|Against naive|Against cuBLAS or CUB", lines)


def peer_lines(family: str) -> Iterator[tuple[float, list[str]]]:
    for key, rows in timed_cases(ROOT / "results/h100-peers.csv", family).items():
        ours = rows.pop("tuned")
        if rows:
            best = min(rows.values(), key=time_of)
            lead = round(time_of(best) / time_of(ours), 2)
            shown = f"{lead:.2f}×" if lead >= 1 else f"**{lead:.2f}×**"
            yield lead, [*key, microseconds(ours), best["impl"], microseconds(best), shown]


def family_sections() -> str:
    sections = []
    for family, title in FAMILIES.items():
        tables = suite_table(family), table(PEER_HEADING, [line for _, line in peer_lines(family)])
        sections.append(f"## {title}\n\n" + ("\n".join(filter(None, tables)) or "Not timed.\n"))
    return "\n".join(sections)


def sweep_table() -> str:
    by_op: dict[str, list[Row]] = defaultdict(list)
    for family in FAMILIES:
        for (op, _, _), rows in timed_cases(ROOT / "results/h100-sweep.csv", family).items():
            by_op[op].append(rows["tuned"])
    lines = []
    for op, own in by_op.items():
        worst = min(own, key=share_of)
        shares = (f"{share:.0f}" for share in (statistics.median(map(share_of, own)), share_of(worst)))
        lines.append([op, str(len(own)), *shares, f"{worst['case']} {worst['dtype']}"])
    return table("Op|Shapes|Median, % of ceiling|Worst|The worst shape", lines)


def headlines() -> str:
    lines = list(peer_lines(""))
    chosen = [line for lead, line in lines if HEADLINES.match(" ".join(line[:3])) or lead < 0.99]
    close = sum(lead == 0.99 for lead, _ in lines)
    return (
        table(PEER_HEADING, chosen)
        + f"\nBold marks a loss. We also lose {close} of the {len(lines)} cases by about 1%.\n"
    )


def rewrite(path: Path, name: str, contents: str) -> None:
    opening, closing = f"<!-- {name} -->\n", f"<!-- end of {name} -->"
    before, rest = path.read_text().split(opening)
    partial = path.with_suffix(".tmp")
    partial.write_text(before + opening + contents + rest[rest.index(closing) :])
    partial.replace(path)


def main() -> None:
    rewrite(ROOT / "docs/results.md", "tables", family_sections())
    rewrite(ROOT / "docs/results.md", "sweeps", sweep_table())
    rewrite(ROOT / "README.md", "headlines", headlines())


if __name__ == "__main__":
    main()
