"""The project's own rules and examples."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from program import ROOT, is_installed


@pytest.mark.parametrize(
    ("file", "header", "allowed"),
    [
        ("apps/harness/check/a.h", "harness/model/case.h", True),
        ("apps/harness/model/a.h", "harness/check/judge.h", False),
        ("apps/harness/report/a.h", "harness/tensor/tensor.h", False),
        ("apps/harness/run/a.h", "operators/operators.h", False),
        ("apps/harness/base/a.h", "harness/base/../run/trial.h", False),
        ("apps/harness/a.h", "harness/base/text.h", False),
        ("kernels/router/a.cu", "select/plan.h", True),
        ("kernels/router/a.cu", "topk/plan.h", False),
        ("kernels/select/a.cuh", "warpgauge/topk.h", False),
    ],
)
def test_the_direction_of_includes_is_checked(file, header, allowed):
    Path(file).parent.mkdir(parents=True)
    Path(file).write_text(f'#include "{header}"\n')
    done = subprocess.run([sys.executable, ROOT / "scripts/check_includes.py", "."], capture_output=True, text=True)
    assert (done.returncode == 0, file in done.stderr) == (allowed, not allowed)


def test_the_example_workflow_keeps_forks_off_the_gpu_runner():
    jobs = re.split(r"^  \w+:$", (ROOT / "examples/github-workflow.yml").read_text(), flags=re.MULTILINE)
    [job] = [job for job in jobs if "self-hosted" in job]
    assert "if: github.event.pull_request.head.repo.full_name == github.repository" in job


def test_tables_are_not_written_from_rows_of_other_kernels():
    for folder in ("cmake", "docs", "kernels", "results", "scripts"):
        shutil.copytree(ROOT / folder, folder)
    shutil.copy(ROOT / "README.md", "README.md")
    with open("kernels/softmax/plan.cpp", "a") as source:
        source.write("// Another kernel.\n")
    done = subprocess.run([sys.executable, "scripts/write_tables.py"], capture_output=True, text=True)
    assert done.returncode == 1 and re.search("outdated.* softmax", done.stderr)
    assert not any("| softmax_fwd |" in Path(page).read_text() for page in ("README.md", "docs/results.md"))


def test_a_folder_of_tests_is_no_installed_package():
    assert is_installed("pytest")
    assert not is_installed("harness")
