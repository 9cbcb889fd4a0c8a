#!/usr/bin/env python3
"""Checks that each folder includes only the folders that it may build on. Usage: check_includes.py [ROOT]"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

HARNESS = [f"harness/{name}" for name in ("base", "report", "tensor", "device", "model", "fixture", "check", "run")]
APPS = {folder: HARNESS[: index + 1] for index, folder in enumerate(HARNESS)}
APPS["harness/run"].append("warpgauge/plugin.h")
APPS["operators"] = [*HARNESS[:5], "operators", "reference", "baselines", "warpgauge", "build_info.h"]
APPS["cli"] = [*HARNESS, "cli", "operators/operators.h", "build_info.h"]
# The public headers, and what builds on them alone.
KERNELS = {"include": ["warpgauge"], "common": ["common", "warpgauge/common.h", "warpgauge/device.h"]}
KERNELS["select"] = [*KERNELS["common"], "select"]
for family in ("softmax", "topk", "router", "sse", "rwkv7"):
    KERNELS[family] = [*KERNELS["select"], family, f"warpgauge/{family}.h", f"warpgauge/{family}_nccl.h"]
KERNELS["baselines"] = [*KERNELS, "baselines", "warpgauge"]
OURS = re.compile(r'^\s*#\s*include\s*(?:"(.+?)"|<((?:harness|operators|cli|reference|baselines|warpgauge)/.+?)>)')


def violations(top: Path, allowed: dict[str, list[str]]) -> Iterator[str]:
    rooms = {folder.partition("/")[0] for folder in allowed}
    for path in sorted(path for room in rooms for path in (top / room).rglob("*.*")):
        folder = next((folder for folder in allowed if path.relative_to(top).is_relative_to(folder)), None)
        if folder is None:
            yield f"{path}: belongs in one of {', '.join(allowed)}"
            continue
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if match := OURS.match(line):
                header = Path(match[1] or match[2])
                if ".." in header.parts or not any(header.is_relative_to(place) for place in allowed[folder]):
                    yield f"{path}:{number}: {folder} may not include {header}"


if __name__ == "__main__":
    root = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parent.parent
    sys.exit("\n".join([*violations(root / "apps", APPS), *violations(root / "kernels", KERNELS)]) or 0)
