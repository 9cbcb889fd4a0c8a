#!/usr/bin/env bash
# Installs what is missing and builds into $WARPGAUGE_BUILD (default: build). Arguments go to CMake's configure step.
set -euo pipefail
cd "$(dirname "$0")/.."
build=${WARPGAUGE_BUILD:-build}

scripts/install_packages.sh cmake g++ ninja-build libbenchmark-dev libcli11-dev libeigen3-dev libfmt-dev libgtest-dev \
  libhdf5-dev libdlpack-dev nlohmann-json3-dev || echo "Could not install them. Going on with what CMake finds."

# Ninja starts the slow CUDA files beside all the others, where Make waits for each library in turn.
if [[ ! -f $build/CMakeCache.txt ]] && command -v ninja >/dev/null; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
cmake -S . -B "$build" "$@"
cmake --build "$build" --parallel "$(nproc)" --target "${WARPGAUGE_TARGET:-warpgauge}"
