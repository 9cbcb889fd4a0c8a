import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, read_rows

PROGRAM = BUILD / "tests/emulator/warpgauge-emulated"


@pytest.mark.skipif(not PROGRAM.exists() or importlib.util.find_spec("torch") is None, reason="no CUDA or no PyTorch")
def test_the_wrapper_keeps_its_flags_and_columns():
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
    subprocess.run([sys.executable, ROOT / "scripts/bench_peers.py", *flags], check=True)
    rows = read_rows("out.csv")
    assert [(row["impl"], row["status"], float(row["time_us"]) > 0) for row in rows] == [
        ("tuned", "pass", True),
        ("pytorch", "pass", True),
    ]
    assert list(rows[0]) == list(read_rows(ROOT / "results/h100-peers.csv")[0])
