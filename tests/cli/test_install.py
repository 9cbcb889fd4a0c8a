import os
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, read_rows

needs_cuda = pytest.mark.skipif(not (BUILD / "kernels").exists(), reason="this build has no CUDA")


def run(*command):
    done = subprocess.run(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_the_package_runs_the_main_job():
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", Path.cwd())
    shutil.unpack_archive(next(Path().glob("*.tar.gz")), "unpacked")
    run(next(Path("unpacked").glob("*/bin/warpgauge-main-job")), "report.csv")
    assert {row["op"] for row in read_rows("report.csv") if row["status"] == "pass"} == {
        "softmax_fwd",
        "topk_fwd",
        "sse_fwd",
        "rwkv7_fwd",
    }


@needs_cuda
def test_a_consumer_finds_the_installed_library():
    run("cmake", "--install", BUILD, "--prefix", "prefix")
    run("cmake", "-S", ROOT / "tests/consumer", "-B", "consumer", f"-DCMAKE_PREFIX_PATH={Path('prefix').resolve()}")
    run("cmake", "--build", "consumer")
    assert "a tensor is null" in run("consumer/consumer")


@needs_cuda
def test_a_consumer_fetches_the_library_from_git():
    for folder in ("cmake", "kernels"):
        shutil.copytree(ROOT / folder, f"origin/{folder}")
    shutil.copy(ROOT / "CMakeLists.txt", "origin")
    git = ["git", "-C", "origin", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in ("init -b main", "add .", "commit -m sources"):
        run(*git, *step.split())
    # PTX alone builds fastest, and shows that the code for the oldest GPUs compiles.
    options = [f"-DWARPGAUGE_URL={Path('origin').resolve()}", "-DCMAKE_CUDA_ARCHITECTURES=80-virtual"]
    run("cmake", "-S", ROOT / "tests/consumer", "-B", "consumer", *options)
    run("cmake", "--build", "consumer", "--parallel", os.cpu_count(), "--target", "consumer")
    assert "a tensor is null" in run("consumer/consumer")
