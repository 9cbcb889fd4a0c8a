#!/usr/bin/env python3
"""Checks that each folder of apps/ includes only the folders that it may build on. Usage: check_includes.py [APPS]"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

HARNESS = [f"harness/{name}" for name in ("base", "report", "tensor", "device", "model", "fixture", "check", "run")]
ALLOWED = {folder: HARNESS[: index + 1] for index, folder in enumerate(HARNESS)}
ALLOWED["harness/run"].append("warpgauge/plugin.h")
ALLOWED["operators"] = [*HARNESS[:5], "operators", "reference", "baselines", "warpgauge", "build_info.h"]
ALLOWED["cli"] = [*HARNESS, "cli", "operators/operators.h", "build_info.h"]
OURS = re.compile(r'^\s*#\s*include\s*(?:"(.+?)"|<((?:harness|operators|cli|reference|baselines|warpgauge)/.+?)>)')


def violations(apps: Path) -> Iterator[str]:
    for path in sorted(path for top in ("harness", "operators", "cli") for path in (apps / top).rglob("*.*")):
        name = path.relative_to(apps)
        folder = next((folder for folder in ALLOWED if name.is_relative_to(folder)), None)
        if folder is None:
            yield f"{path}: belongs in one of {', '.join(HARNESS)}"
            continue
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if match := OURS.match(line):
                header = Path(match[1] or match[2])
                if ".." in header.parts or not any(header.is_relative_to(place) for place in ALLOWED[folder]):
                    yield f"{path}:{number}: {folder} may not include {header}"


if __name__ == "__main__":
    found = list(violations(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parent.parent / "apps"))
    sys.exit("\n".join(found) or 0)
