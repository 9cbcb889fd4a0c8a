import subprocess
import sys
from pathlib import Path

import pytest
from program import BUILD, ROOT, is_installed, read_rows

PROGRAM = BUILD / "tests/emulator/warpgauge-emulated"


@pytest.mark.skipif(not PROGRAM.exists() or not is_installed("torch"), reason="no CUDA or no PyTorch")
def test_the_wrapper_times_peers_and_replaces_only_a_report():
    Path("cases.csv").write_text(
        "op,case,dtype,impl,status\ntopk_fwd,rows=8 cols=100 k=4,bf16,tuned,pass\nsse_fwd,tokens=3,bf16,tuned,pass\n"
    )
    flags = [
        "--csv",
        "out.csv",
        "--cases",
        "cases.csv",
        "--match",
        "topk",
        "--impl",
        "tuned|pytorch",
        "--program",
        PROGRAM,
    ]
    subprocess.run([sys.executable, ROOT / "scripts/benchmarks/bench_peers.py", *flags], check=True)
    rows = read_rows("out.csv")
    assert [(row["impl"], row["status"], float(row["time_us"]) > 0) for row in rows] == [
        ("tuned", "pass", True),
        ("pytorch", "pass", True),
    ]
    assert rows[0]["source_hash"]
    Path("out.csv").write_text("name,score\n")
    assert subprocess.run([sys.executable, ROOT / "scripts/benchmarks/bench_peers.py", *flags]).returncode == 2
    assert Path("out.csv").read_text() == "name,score\n"
