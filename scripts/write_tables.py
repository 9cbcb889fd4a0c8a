#!/usr/bin/env python3
"""Rewrites the tables of README.md and docs/results.md from results/."""

import csv
import re
from collections import defaultdict
from pathlib import Path

Row = dict[str, str]
Key = tuple[str, str, str]

ROOT = Path(__file__).resolve().parent.parent
HEADLINES = re.compile(
    r"softmax.*cols=50257 bf16|topk.*cols=256 k=8 bf16|sse.*tokens=4096 heads=16 head_dim=128"
    r"|rwkv7.*batch=(8 tokens=4096|256) .*head_dim=64"
)


def timed_cases(path: Path) -> dict[Key, dict[str, Row]]:
    """The timed rows of each case that `tuned` passed, by implementation."""
    cases: dict[Key, dict[str, Row]] = defaultdict(dict)
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            if row["time_us"]:
                cases[row["op"], row["case"], row["dtype"]][row["impl"]] = row
    return {key: rows for key, rows in cases.items() if "tuned" in rows}


def time_of(row: Row) -> float:
    return float(row["time_us"])


def microseconds(row: Row) -> str:
    return f"{time_of(row):,.{0 if time_of(row) >= 100 else 1}f}"


def table(heading: str, lines: list[list[str]]) -> str:
    cells = heading.split("|")
    return "".join(f"| {' | '.join(line)} |\n" for line in [cells, ["---"] * len(cells), *lines])


def suite_table() -> str:
    lines = []
    for key, rows in timed_cases(ROOT / "results/h100.csv").items():
        tuned = rows["tuned"]
        baselines = [rows.get("naive"), rows.get("cublas") or rows.get("cub")]
        speedups = [f"{time_of(row) / time_of(tuned):.1f}×" if row else "" for row in baselines]
        lines.append([*key, microseconds(tuned), tuned["pct_of_ceiling"], *speedups])
    return table("Op|Case|Type|µs|% of ceiling|Against naive|Against cuBLAS or CUB", lines)


def peer_table(headlines_only: bool) -> str:
    lines: list[list[str]] = []
    losses: list[list[str]] = []
    for key, rows in timed_cases(ROOT / "results/h100-peers.csv").items():
        ours = rows.pop("tuned")
        if not rows:
            continue
        best = min(rows.values(), key=time_of)
        lead = round(time_of(best) / time_of(ours), 2)
        if not headlines_only or lead < 1 or HEADLINES.match(" ".join(key)):
            shown = f"{lead:.2f}×" if lead >= 1 else f"**{lead:.2f}×**"
            section = losses if headlines_only and lead < 1 else lines
            section.append([*key, microseconds(ours), best["impl"], microseconds(best), shown])
    return table("Op|Case|Type|Ours, µs|Fastest peer|Its µs|Speed-up", lines + losses)


def rewrite(path: Path, name: str, contents: str) -> None:
    opening, closing = f"<!-- {name} -->\n", f"<!-- end of {name} -->"
    before, rest = path.read_text().split(opening)
    partial = path.with_suffix(".tmp")
    partial.write_text(before + opening + contents + rest[rest.index(closing) :])
    partial.replace(path)


def main() -> None:
    rewrite(ROOT / "docs/results.md", "tables", suite_table() + "\n" + peer_table(headlines_only=False))
    rewrite(ROOT / "README.md", "headlines", peer_table(headlines_only=True))


if __name__ == "__main__":
    main()
