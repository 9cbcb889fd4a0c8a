#!/usr/bin/env bash
# Installs what is missing, builds and runs the tests. Arguments go to CMake's configure step.
set -euo pipefail
cd "$(dirname "$0")/.."

python=$(command -v python3 || true)
if ! "$python" -c 'import h5py, pytest, yaml' 2>/dev/null; then
  scripts/install_packages.sh python3-h5py python3-pytest python3-yaml
  python=/usr/bin/python3
fi
scripts/install_packages.sh git
WARPGAUGE_TARGET=all scripts/build.sh -DWARPGAUGE_TEST_PYTHON="$python" "$@"
ctest --test-dir "${WARPGAUGE_BUILD:-build}" --output-on-failure --parallel "$(nproc)"
