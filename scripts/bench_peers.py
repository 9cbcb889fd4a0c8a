#!/usr/bin/env python3
"""Times warpgauge's PyTorch functions beside every installed peer, in one process and with one timer."""

import argparse
import csv
import importlib.machinery
import importlib.util
import math
import re
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from time import sleep
from types import ModuleType

import torch
import torch._functorch.config
from torch import Tensor

import peers

Row = dict[str, str]
Call = Callable[[], Sequence[Tensor]]

COLUMNS = [
    "op",
    "case",
    "dtype",
    "impl",
    "status",
    "time_us",
    "noise_pct",
    "gb_per_s",
    "tflop_per_s",
    "pct_of_ceiling",
    "vs_naive",
    "vs_cublas",
    "error",
    "tolerance_share",
    "bytes",
    "ceiling_gb_per_s",
    "timer",
    "device",
    "commit",
    "detail",
]
TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
TOLERANCES = {"bf16": 8e-3, "fp16": 1e-3, "fp32": 1e-5}
ROTATION_BYTES = 200e6
REPETITIONS = 9
SETTLING_BYTES_PER_SECOND = 100e9


def standard_cases(path: Path, patterns: list[str]) -> list[Row]:
    """The plain forward and backward cases of a report of `warpgauge bench`."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["impl"] == "tuned" and row["status"] == "pass"]
    plain = [
        row
        for row in rows
        if re.fullmatch(r"[a-z0-9]+_(fwd|bwd)", row["op"])
        and not re.search("ranks|sequences|state_type|saved", row["case"])
    ]
    titles = {f"{row['op']} {row['case']} {row['dtype']}": row for row in plain}
    return list(
        {title: row for pattern in patterns for title, row in titles.items() if re.search(pattern, title)}.values()
    )


def load_module(path: Path) -> ModuleType:
    loader = importlib.machinery.SourceFileLoader("sse_peer", str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def time_calls(calls: list[Call]) -> tuple[float, float]:
    """The median microseconds per call of a CUDA graph of the calls, and its noise in percent."""
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    graph.capture_begin(capture_error_mode="relaxed")
    try:
        outputs = [call() for call in calls]  # Kept alive, so that outputs rotate too.
    finally:
        graph.capture_end()
    times = []
    for _ in range(2 + REPETITIONS):
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(100_000)
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        times.append(1e3 * start.elapsed_time(stop) / len(outputs))
    median = statistics.median(times[2:])
    return median, 148.26 * statistics.median(abs(time - median) for time in times[2:]) / median


def relative_error(outputs: Sequence[Tensor], exact: Sequence[Tensor], sample: Callable[[Tensor], Tensor]) -> float:
    errors = [(sample(got).double() - want).norm() / want.norm() for got, want in zip(outputs, exact, strict=True)]
    return torch.stack(errors).nan_to_num(math.inf).max().item()


def measure(case: Row, problem: peers.Problem, name: str, sets: list[list[Tensor]], exact: Sequence[Tensor]) -> Row:
    calls = [problem.implementations[name](inputs) for inputs in sets]
    error = relative_error(calls[0](), exact, problem.sample)
    time, noise = time_calls(calls * math.ceil(4 / len(calls)) if float(case["time_us"]) < 1000 else calls)
    share = error / TOLERANCES[case["dtype"]]
    speed = float(case["bytes"]) / time / 1e3
    row = {"status": "pass", "error": f"{error:.3g}", "tolerance_share": f"{share:.3g}", "timer": "graph"}
    if share > 1:
        # A peer may break ties its own way, so its time is kept: leaving it out would flatter us.
        row |= {"status": "fail", "detail": "differs from float64 by more than the tolerance"}
    if share <= 1 or name != "tuned":
        row |= {"time_us": f"{time:.3f}", "noise_pct": f"{noise:.2f}", "gb_per_s": f"{speed:.5g}"}
        row["pct_of_ceiling"] = f"{100 * speed / float(case['ceiling_gb_per_s']):.1f}"
    return row


def release_memory() -> None:
    """Freeing gigabytes takes bandwidth for a while afterwards, which would slow whatever is timed next."""
    reserved = torch.cuda.memory_reserved()
    torch.cuda.empty_cache()
    sleep(reserved / SETTLING_BYTES_PER_SECOND)


def run_case(case: Row, sse_module: ModuleType | None, only: str) -> list[Row]:
    torch.compiler.reset()
    release_memory()
    torch.manual_seed(0)
    family, direction = case["op"].split("_")
    axes = {name: int(value) for name, value in (word.split("=") for word in case["case"].split())}
    problem = peers.FAMILIES[family](axes, TYPES[case["dtype"]], direction == "bwd", sse_module)
    sets = [problem.make_inputs() for _ in range(min(64, math.ceil(ROTATION_BYTES / float(case["bytes"]))))]
    exact = [tensor.cuda() for tensor in problem.exact([problem.sample(tensor).double().cpu() for tensor in sets[0]])()]
    rows = []
    for name in filter(re.compile(only).search, problem.implementations):
        row = {column: case[column] for column in ("op", "case", "dtype", "bytes", "ceiling_gb_per_s", "commit")}
        row |= {"impl": name, "device": torch.cuda.get_device_name()}
        try:
            row |= measure(case, problem, name, sets, exact)
        except ImportError as error:
            row |= {"status": "skipped", "detail": f"missing: {error}"}
        except Exception as error:  # A peer may fail in any way, and costs only its own row.
            row |= {"status": "fail", "detail": f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"}
        print(
            *(
                row.get(column, "")
                for column in ("op", "case", "dtype", "impl", "status", "time_us", "error", "detail")
            ),
            flush=True,
        )
        rows.append(row)
    return rows


def write_report(path: Path, rows: list[Row]) -> None:
    partial = path.with_name(path.name + ".tmp")
    with partial.open("w", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    partial.replace(path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--csv", type=Path, required=True, help="the report to write")
    parser.add_argument(
        "--cases",
        type=Path,
        default=Path(__file__).parent.parent / "results/h100.csv",
        help="a report of `warpgauge bench` on this GPU, which gives the cases, their bytes and the ceiling",
    )
    parser.add_argument(
        "--match", nargs="+", default=[""], help="regular expressions on 'op case dtype' that select cases"
    )
    parser.add_argument("--impl", default="", help="a regular expression that selects implementations")
    parser.add_argument("--sse-module", type=Path, help="a Python file that defines softmax_and_mask")
    arguments = parser.parse_args()
    for path in (arguments.cases, arguments.sse_module, arguments.csv.parent):
        if path is not None and not path.exists():
            parser.error(f"{path} does not exist")
    cases = standard_cases(arguments.cases, arguments.match)
    if not cases:
        parser.error("no case matches")
    if not torch.cuda.is_available():
        parser.exit(3, "error: no usable GPU\n")
    sse_module = load_module(arguments.sse_module) if arguments.sse_module else None
    torch._functorch.config.donated_buffer = False  # Compiled backward passes are replayed.

    rows: list[Row] = []
    unfinished = arguments.csv.with_name(arguments.csv.name + ".partial")  # Keeps the rows of an interrupted run.
    with torch.cuda.stream(torch.cuda.Stream()):
        for case in cases:
            rows += run_case(case, sse_module, arguments.impl)
            write_report(unfinished, rows)
    unfinished.replace(arguments.csv)
    return int(any(row["impl"] == "tuned" and row["status"] != "pass" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
