"""Runs the built program."""

import csv
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("WARPGAUGE_BUILD", ROOT / "build")).resolve()

# Plug-ins run in the python3 on the path, and this one has NumPy.
os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
os.environ["OMP_NUM_THREADS"] = "1"  # Tests run side by side, where threads that wait for each other spoil times.
NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}


def is_installed(name):
    """A bare folder on the path, such as tests/torch, has a spec too, but no origin."""
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin is not None


def start(*arguments, **options):
    """Starts the program with no GPU in sight."""
    return subprocess.Popen([BUILD / "warpgauge", *map(str, arguments)], env=NO_GPU, text=True, **options)


def warpgauge(*arguments, status=0, gpu=False, env=None, program="warpgauge", **options):
    """Runs the program, checks its exit status and returns all that it printed. The GPU is hidden unless asked for."""
    environment = (os.environ if gpu else NO_GPU) | (env or {})
    command = [BUILD / program, *map(str, arguments)]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment, check=False, **options
    )
    assert status is None or done.returncode == status, done.stdout
    return done.stdout


def counts(output):
    """The numbers of passed, failed and skipped rows."""
    return tuple(map(int, re.search(r"^(\d+) passed, (\d+) failed, (\d+) skipped", output, re.MULTILINE).groups()))


def read_rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def plugin(name):
    path = BUILD / "tests" / f"lib{name}.so"
    if not path.exists():
        pytest.skip("this build has no plug-in support")
    return path


def rows_of(*arguments, status=0, **options):
    """The rows of a run, by implementation."""
    Path("rows.csv").unlink(missing_ok=True)
    warpgauge(*arguments, "--csv", "rows.csv", status=status, **options)
    return {row["impl"]: row for row in read_rows("rows.csv")}


def statuses(rows):
    return {name: row["status"] for name, row in rows.items()}
