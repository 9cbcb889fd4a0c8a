#!/usr/bin/env bash
# Runs the linters. clang-tidy reads the compile commands in $WARPGAUGE_BUILD (default: build), and leaves CUDA files
# to nvcc, whose warnings -DWARPGAUGE_WERROR=ON makes errors.
set -euo pipefail
cd "$(dirname "$0")/.."
build=${WARPGAUGE_BUILD:-build}

git ls-files -z '*.h' '*.cpp' '*.cu' '*.cuh' | xargs -0 clang-format --dry-run --Werror
git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck
scripts/check_includes.py
ruff check --quiet
ruff format --check --quiet
mypy --cache-dir "$build/mypy"
# Clang cannot read GCC's precompiled headers.
mkdir -p "$build/tidy"
sed -E 's/-Winvalid-pch -include [^ ]*cmake_pch.hxx//' "$build/compile_commands.json" >"$build/tidy/compile_commands.json"
# This version skips system headers, which take older ones most of their time. So would the deep analyser.
git ls-files -z '*.cpp' | xargs -0 -n 1 -P "$(nproc)" "${CLANG_TIDY:-clang-tidy-22}" -p "$build/tidy" --quiet \
  --extra-arg=-Wno-unknown-warning-option --extra-arg=-fno-caret-diagnostics \
  --extra-arg=-Xclang --extra-arg=-analyzer-config --extra-arg=-Xclang --extra-arg=mode=shallow
echo "The linters found nothing."
