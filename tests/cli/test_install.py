import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from program import BUILD, ROOT, read_rows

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
    Path("mine.py").write_text("from warpgauge.plugin import kernel\n@kernel('softmax_fwd')\ndef mine(x): pass\n")
    assert ", mine" in run(next(Path("unpacked").glob("*/bin/warpgauge")), "list", "--plugin", "mine.py")


@needs_cuda
def test_a_consumer_finds_the_installed_library():
    run("cmake", "--install", BUILD, "--prefix", "prefix")
    run(
        "cmake",
        "-S",
        ROOT / "tests/support/consumer",
        "-B",
        "consumer",
        f"-DCMAKE_PREFIX_PATH={Path('prefix').resolve()}",
    )
    run("cmake", "--build", "consumer")
    assert "a tensor is null" in run("consumer/consumer")


@needs_cuda
def test_a_consumer_fetches_the_library_from_git():
    for folder in ("cmake", "kernels"):
        shutil.copytree(ROOT / folder, f"origin/{folder}")
    shutil.copy(ROOT / "CMakeLists.txt", "origin")
    # The consumer calls only softmax, and building the other families once more would take minutes.
    for family in ("topk", "router", "sse", "rwkv7"):
        for source in [*Path("origin/kernels", family).rglob("*.cu"), *Path("origin/kernels", family).rglob("*.cpp")]:
            source.write_text("")
    git = ["git", "-C", "origin", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in ("init -b main", "add .", "commit -m sources"):
        run(*git, *step.split())
    options = [f"-DWARPGAUGE_URL={Path('origin').resolve()}", "-DCMAKE_CUDA_ARCHITECTURES=80-virtual"]
    run("cmake", "-S", ROOT / "tests/support/consumer", "-B", "consumer", *options)
    run("cmake", "--build", "consumer", "--parallel", os.cpu_count(), "--target", "consumer")
    assert "a tensor is null" in run("consumer/consumer")


@needs_cuda
def test_the_tensor_core_code_compiles_for_the_oldest_gpus():
    """Softmax, which the consumer builds, has the other instructions that depend on the architecture."""
    nvcc = re.search("(?:WARPGAUGE_NVCC|CMAKE_CUDA_COMPILER):.*=(.*nvcc)", (BUILD / "CMakeCache.txt").read_text())
    flags = ["-std=c++20", "--expt-relaxed-constexpr", "-arch=sm_80", "-cubin", f"-I{ROOT}/kernels"]
    flags += os.environ.get("CUDAFLAGS", "").split()
    run(nvcc[1] if nvcc else "nvcc", *flags, f"-I{ROOT}/kernels/include", ROOT / "kernels/rwkv7/chunked/carry.cu")
    assert Path("carry.cubin").stat().st_size > 0


def test_the_build_targets_every_supported_gpu_of_the_machine():
    Path("nvidia-smi").write_text("#!/bin/sh\nprintf '7.5\\n8.6\\n9.0\\n8.6\\n12.0\\n'\n")
    Path("nvidia-smi").chmod(0o755)
    path = f"PATH={Path.cwd()}:{os.environ['PATH']}"
    assert "architectures: 86;90;120\n" in run("env", path, "cmake", "-P", ROOT / "cmake/Architectures.cmake")
