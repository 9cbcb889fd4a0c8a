#!/usr/bin/env bash
# Builds, validates data/ and benchmarks a short set of cases into a CSV file (default: build/report.csv).
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
"$root/scripts/build.sh"
build=$(cd "$root" && cd "${WARPGAUGE_BUILD:-build}" && pwd)
"$root/scripts/main_job.sh" "${1:-$build/report.csv}" "$build/warpgauge" "$root/data"
