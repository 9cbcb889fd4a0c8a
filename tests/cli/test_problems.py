"""Problems in the formats of KernelBench and GPU MODE."""

import os
import re
import textwrap
from functools import partial
from pathlib import Path

import program
import pytest
from program import counts, is_installed, read_rows, statuses

pytestmark = pytest.mark.skipif(not is_installed("torch"), reason="no PyTorch")
ON_GPU = bool(os.environ.get("WARPGAUGE_TEST_GPU"))
warpgauge, rows_of = (partial(function, gpu=ON_GPU) for function in (program.warpgauge, program.rows_of))


def put(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(textwrap.dedent(text))
    return path


def model(name, forward, layers="None"):
    return f"""
import torch
from torch import nn
class {name}(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layers = {layers}
    def forward(self, x):
        return {forward}
"""


def problem(path, forward, layers="None"):
    sizes = """
batch_size, width = 6, 8 * 4
height = depth = 3
shape = (height, depth, width)
def get_inputs(): return [torch.rand(batch_size, *shape)]
def get_init_inputs(): return [width]
"""
    return put(path, model("Model", forward, layers) + sizes)


def test_small_shrinks_large_weights_as_well_as_inputs():
    problem("1_Wide.py", "self.layers(x)", "nn.Linear(width, width)")
    sizes = Path("1_Wide.py").read_text().replace("6, 8 * 4", "4096, 65536")
    row = rows_of("validate", "--problem", put("1_Wide.py", sizes), "--small")["pytorch"]
    assert (row["case"], row["status"]) == ("batch_size=32 width=2048 height=3 depth=3", "pass")


def test_a_solution_is_built_under_its_problems_seed_at_any_size_and_type():
    layers = "nn.Sequential(nn.Linear(width, width), nn.BatchNorm2d(3))"
    files = ["--problem", problem("7_Norm.py", "self.layers(x)", layers)]
    files += ["--solution", put("mine.py", model("ModelNew", "self.layers(x)", layers) + "print('imported')\n")]
    output = warpgauge("bench", *files, "--batch_size", "2,5", "--depth", 4, "--dtype", "fp32,bf16", "--csv", "out.csv")
    rows = read_rows("out.csv")
    assert counts(output) == (8, 0, 0) and output.count("imported") == 1
    assert (rows[1]["op"], rows[1]["case"], rows[1]["impl"]) == (
        "7_norm",
        "batch_size=2 width=32 height=3 depth=4",
        "mine",
    )
    assert int(rows[1]["bytes"]) == 4 * (2 * 2 * 3 * 4 * 32 + 33 * 32 + 2 * 3) and rows[1]["vs_pytorch"]


def test_the_sweep_gives_signs():
    files = ["--problem", problem("relu.py", "x.relu()"), "--solution", put("same.py", model("ModelNew", "x.clone()"))]
    warpgauge(
        "validate", *files, "--sweep", "--height", 2, "--depth", 2, "--impl", "same", "--csv", "out.csv", status=1
    )
    assert all(("signed" in row["case"]) == (row["status"] == "fail") for row in read_rows("out.csv"))


def test_a_row_says_where_the_formats_own_check_differs():
    files = ["--problem", problem("faint.py", "x * 1e-5")]
    files += ["--solution", put("zeros.py", model("ModelNew", "torch.zeros_like(x)"))]
    files += ["--solution", put("cached.py", model("ModelNew", "vars(self).setdefault('y', x * 1e-5).clone()"))]
    rows = rows_of("validate", *files, status=1)
    assert statuses(rows) == {"pytorch": "pass", "zeros": "fail", "cached": "fail"}
    assert (rows["zeros"]["problem_check"], rows["zeros"]["flags"]) == ("pass", "disputed")
    assert "allclose at 0.0001 accepts it: that absolute tolerance is wide" in rows["zeros"]["detail"]


def test_a_folder_gets_a_score_loses_only_the_rows_at_fault_and_resumes():
    solutions = {
        "1_Right": "x.exp()",
        "2_Wrong": "x.sin()",
        "3_Crashes": "__import__('ctypes').string_at(8)",
        "4_Hangs": "__import__('time').sleep(60)",
    }
    for name, forward in solutions.items():
        problem(f"level1/{name}.py", "x.exp()")
        put(f"made/{name}.py", model("ModelNew", forward))
    problem("level1/5_Unsolved.py", "x.exp()")
    problem("level1/6_Dropout.py", "self.layers(x)", "nn.Dropout(0.2)")
    put("level1/7_Broken.py", "def get_inputs(:")
    problem("level1/8_Zero.py", "(x - x.mean(-1, keepdim=True)).sum(-1)")
    put("made/level_1_problem_8_sample_0_kernel.py", model("ModelNew", "torch.zeros_like(x[..., 0])"))
    run = ["bench", "--problem", "level1", "--solution", "made", "--timeout", 3, "--csv", "out.csv"]
    warpgauge(*run, "--shard", "1/4", status=0)
    first = read_rows("out.csv")
    output = warpgauge(*run, "--resume", status=2)
    rows = read_rows("out.csv")
    assert rows[: len(first)] == first
    made = {row["op"]: (row["status"], "vacuous" in row["flags"]) for row in rows if row["impl"] == "made"}
    assert made == {
        **{"1_right": ("pass", False), "5_unsolved": ("skipped", False), "8_zero": ("pass", True)},
        **dict.fromkeys(("2_wrong", "3_crashes", "4_hangs"), ("fail", False)),
    }
    assert "as with dropout" in output and "SyntaxError" in output
    assert re.search(r"made, of 8 problems: right 1 \(12%\), right and over 1x PyTorch [01] .* over 2x", output)


TASK = """
files:
  - {"name": "submission.py", "source": "@SUBMISSION@"}
  - {"name": "task.py", "source": "task.py"}
  - {"name": "utils.py", "source": "../shared_helpers.py"}
  - {"name": "reference.py", "source": "reference.py"}
tests:
  - {"size": 33, "seed": 1, "blocks": [1, 2]}
  - {"size": 70, "seed": 2, "blocks": [3]}
benchmarks:
  - {"size": 500, "seed": 3, "blocks": [3]}
"""
REFERENCE = """
import torch
from task import FACTOR
from utils import is_close

def generate_input(size, seed, blocks):
    generator = torch.Generator(torch.get_default_device()).manual_seed(seed)
    x = torch.randn(size, sum(blocks), generator=generator)
    return x, {"mask": x > 0, "codes": (9 * x).to(torch.int8)}, torch.empty_like(x)

def ref_kernel(data):
    x, more, output = data
    output[...] = FACTOR * x * more["mask"] + more["codes"]
    return output

def check_implementation(data, output):
    return is_close(output, ref_kernel(data)), "too far"
"""


def gpu_mode_problem(folder, more=""):
    put(f"{folder}/task.yml", TASK + more)
    put(f"{folder}/task.py", "FACTOR = 3")
    put(f"{folder}/reference.py", REFERENCE)
    put(f"{folder}/../shared_helpers.py", "def is_close(one, other): return bool((one - other).abs().max() < 1)")
    return folder


def test_a_gpu_mode_problem_runs_its_tests_and_its_benchmarks():
    files = ["--problem", gpu_mode_problem("problems/set/scale_py")]
    for name, body in {
        "fresh": "FACTOR * x.relu() + more['codes']",
        "in_place": "output.copy_(x.relu_().mul_(FACTOR) + more['codes'])",
        "rough": "1.01 * FACTOR * x.relu() + more['codes']",
    }.items():
        text = f"from task import FACTOR\ndef custom_kernel(data):\n    x, more, output = data\n    return {body}\n"
        files += ["--solution", put(f"{name}.py", text)]
    assert counts(warpgauge("validate", *files, status=1)) == (6, 2, 0)
    rows = rows_of("bench", *files, status=1)
    assert (rows["fresh"]["case"], int(rows["fresh"]["bytes"])) == ("size=500 seed=3 blocks=3", 1500 * (4 + 1 + 1 + 4))
    assert [row["problem_check"] for row in rows.values()] == ["pass"] * 4 and "accepts it" in rows["rough"]["detail"]


def test_problems_for_other_machines_are_skipped_with_the_cause():
    gpu_mode_problem("problems/set/many", "multi_gpu: true")
    gpu_mode_problem("problems/set/other")
    put("problems/set.yaml", "problems: [{directory: set/other, gpus: [MI300]}]")
    output = warpgauge("validate", "--problem", "problems", status=2)
    assert counts(output) == (0, 0, 2) and "for several GPUs" in output and "another vendor's GPU (MI300)" in output
