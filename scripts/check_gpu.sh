#!/usr/bin/env bash
# Repeats every check that needs a GPU, and writes results/NAME.csv, NAME-validate.csv and NAME-sweep.csv.
# Usage: check_gpu.sh [FIXTURE_FOLDER...]   Folders are validated beside data/.
#   STAGES           any of: build validate plans tests large ptx memcheck racecheck bench sweeps python (default: all)
#   FAMILIES         whose rows the stages validate, bench and sweeps replace (default: all)
#   RESULTS          the reports' path without .csv (default: results/h100)
#   WARPGAUGE_BUILD  the build folder (default: build)
set -euo pipefail
cd "$(dirname "$0")/.."
build=${WARPGAUGE_BUILD:-build}
results=${RESULTS:-results/h100}
fixtures=(data "$@")
read -ra families <<<"${FAMILIES:-softmax topk router sse rwkv7}"
program=$build/warpgauge
scratch=$(mktemp -d)
# A stage that fails or is cut short leaves results/ alone, and what it had measured is kept.
trap '[[ -f $scratch/new.csv ]] && echo "The unfinished rows are in $scratch/new.csv" >&2 || rm -rf "$scratch"' EXIT
# The program saves its rows as it stops, so wait for it.
trap 'exit 143' TERM
trap 'exit 130' INT

stage_build() { WARPGAUGE_TARGET=all scripts/build.sh; }

# Replaces the families' rows of a report by those of $scratch/new.csv, so that none of an earlier kernel stays.
refresh() {
  local pattern
  pattern=$(IFS='|' && echo "^(op,|(${families[*]})_)")
  if [[ -f $1 && $(head -n 1 "$1") == "$(head -n 1 "$scratch/new.csv")" ]]; then
    grep -vE "$pattern" "$1" >>"$scratch/new.csv" || true
  elif [[ -f $1 ]] && grep -qvE "$pattern" "$1"; then
    echo "error: $1 has other columns, so all families must be refreshed" >&2
    return 1
  fi
  mv "$scratch/new.csv" "$1"
}

# Small cases mostly wait for the host, so the operators run side by side.
sweep_each() {
  "$program" list | awk '{ print $1 }' | grep -E "$(IFS='|' && echo "^(${families[*]})_")" |
    xargs -P "$(nproc)" -I {} "$program" validate --sweep --op {} --require-gpu "$@"
}

stage_validate() {
  local files
  for family in "${families[@]}"; do
    mapfile -t files < <(find "${fixtures[@]}" -name "${family}_*.h5" | sort)
    "$program" validate "${files[@]}" --require-gpu --csv "$scratch/new.csv" --merge | tail -n 3
  done
  sweep_each --csv "$scratch/new.csv" --merge
  refresh "$results-validate.csv"
}

stage_plans() {
  sweep_each --impl tuned --variant all --once
  for architecture in sm_80 sm_86; do sweep_each --impl tuned --as-device "$architecture"; done
}

# Into a folder of its own, so that the tests see this checkout and not an older install.
install_package() {
  [[ -d $scratch/package ]] || python3 -m pip install --quiet --no-build-isolation --no-deps --target "$scratch/package" \
    --config-settings=cmake.define.WARPGAUGE_PROGRAM=OFF .
  export PYTHONPATH=$scratch/package${PYTHONPATH:+:$PYTHONPATH}
}

stage_tests() {
  install_package
  for tests in tests/gpu tests/cli/test_torch_operators.py tests/cli/test_problems.py tests/torch; do
    WARPGAUGE_TEST_GPU=1 WARPGAUGE_BUILD=$build python3 -B -m pytest -q -rs -p no:cacheprovider "$tests" | tee "$scratch/log"
    if tail -n 1 "$scratch/log" | grep -q skipped; then
      echo "error: $tests skipped some tests" >&2
      return 1
    fi
  done
}

# Above 2^32 elements, outputs above 2^31, more than 65,535 sequence-heads, and several ranks.
stage_large() {
  record() { "$program" validate "$@" --require-gpu --csv "$results-validate.csv" --merge; }
  record --op softmax --rows 85461 --cols 50257 --impl tuned
  record --op topk_fwd,topk_bwd --rows 16777217 --cols 256 --k 8 --impl tuned
  record --op sse --batch 4 --tokens 70000 --heads 16 --head-dim 128 --impl tuned
  record --op rwkv7_fwd,rwkv7_bwd --batch 2048 --tokens 1,20 --heads 32 --impl tuned
  record --op topk_fwd --rows 1001 --ranks 1,2,8 --impl tuned
  record --op topk_fwd --rows 1001 --ranks 1 --transport nccl --impl tuned
}

# Code for sm_80 has no clusters and no early starts, whatever GPU it runs on.
stage_ptx() {
  cmake -S . -B "$build-ptx" -DCMAKE_CUDA_ARCHITECTURES=80-virtual -DWARPGAUGE_TESTS=OFF >/dev/null
  cmake --build "$build-ptx" --parallel "$(nproc)" >/dev/null
  "$build-ptx/warpgauge" validate "${fixtures[@]}" --impl tuned --timeout 300
  "$build-ptx/warpgauge" validate --sweep --impl tuned --once --timeout 300
}

sanitized() {
  local tool=$1 status=0
  shift
  compute-sanitizer --tool "$tool" --target-processes all --error-exitcode 1 --kernel-name-exclude kns=harness \
    "$program" validate "$@" --once --no-guards --timeout 300 >"$scratch/log" 2>&1 || status=$?
  grep -E '^=====|^FAIL|^error| passed, ' "$scratch/log" | sed -n 1,40p
  ((status == 0)) && grep -qE 'SUMMARY: 0 (errors|hazards)' "$scratch/log"
}

stage_memcheck() {
  # The kernels run in a worker process, so first make sure that the sanitizer sees a planted fault there.
  sanitized memcheck --op softmax_fwd --rows 3 --cols 5 --dtype fp32 --plugin "$build/tests/libgpu_faults.so" \
    --impl past_end >"$scratch/planted" || true
  grep -q 'Invalid __global__ write' "$scratch/planted" || { echo "error: a planted fault went unseen" >&2; return 1; }
  sanitized memcheck "${fixtures[@]}" --impl tuned,recurrent,naive,cub
  sanitized memcheck --sweep --impl tuned
}

stage_racecheck() {
  sanitized racecheck data --impl tuned,recurrent
  sanitized racecheck --op softmax --rows 2 --cols 8192,262144,4000001 --impl tuned
  sanitized racecheck --op softmax --rows 40000 --cols 17,197 --impl tuned
  sanitized racecheck --op topk --rows 300 --cols 40,2056 --k 8,33 --impl tuned
  sanitized racecheck --op topk_fwd,topk_bwd --rows 2 --cols 131072 --k 50,2048 --impl tuned
  sanitized racecheck --op topk_fwd --rows 3 --cols 50257 --k 50 --values normal,ties,zipf,mostly_masked \
    --impl tuned --variant sieve,filter
  sanitized racecheck --op topk_fwd --rows 3 --cols 70000 --k 50 --dtype fp32 --impl tuned --variant sieve,filter,bisect
  sanitized racecheck --op topk_fwd --rows 700 --cols 124 --k 11 --dtype bf16,fp32 --values normal,ties --impl tuned
  sanitized racecheck --op router_fwd --rows 70 --cols 152,256 --groups 8 --groups-kept 4,8 --bias 1 \
    --score softmax,sigmoid --values normal,ties --impl tuned --variant keyed,lane
  sanitized racecheck --op topk_routing --rows 300 --cols 8192 --k 8 --impl tuned
  sanitized racecheck --op router --rows 3,9000 --cols 60,256 --impl tuned
  sanitized racecheck --op sse --batch 1 --tokens 1201 --heads 1,2,4,5 --head-dim 32 --partitions 2,40 --impl tuned
  sanitized racecheck --op rwkv7_fwd,rwkv7_bwd --tokens 1,150 --heads 1 --values trained,minus_inf_decay,outliers \
    --impl tuned
  sanitized racecheck --op rwkv7_bwd --tokens 100 --heads 270 --head-dim 16 --values half_padded --impl tuned
  sanitized racecheck --op rwkv7_bwd --tokens 70 --heads 1 --head-dim 30,128,256 --dtype fp32 --impl tuned
  sanitized racecheck --op rwkv7_fwd,rwkv7_bwd --tokens 70 --heads 1 --head-dim 256 --impl tuned
  sanitized racecheck --op rwkv7_fwd,rwkv7_bwd --tokens 130 --heads 133 --impl tuned
  sanitized racecheck --op rwkv7_fwd,rwkv7_bwd --tokens 4,1000 --heads 1 --head-dim 64,128 --dtype bf16,fp16 --impl tuned
}

# The baselines are up to a thousand times slower than our kernels, so they run on one small case.
stage_bench() {
  local -A small=(
    [softmax]="--rows 8192 --cols 1024" [topk]="--rows 8192 --cols 128 --k 4" [router]="--rows 4096 --cols 128 --k 8"
    [sse]="--tokens 1024 --heads 8 --head-dim 128" [rwkv7]="--tokens 512 --heads 64"
  )
  for family in "${families[@]}"; do
    local start=$SECONDS
    "$program" bench "$family" --impl tuned --sample --require-gpu --csv "$scratch/new.csv" --merge
    # shellcheck disable=SC2086
    "$program" bench "$family" ${small[$family]} --require-gpu --csv "$scratch/new.csv" --merge
    if [[ $family == rwkv7 ]]; then
      for size in "--batch 8 --tokens 4096" "--batch 1 --tokens 16384"; do
        # shellcheck disable=SC2086
        "$program" bench rwkv7_fwd $size --heads 64 --impl recurrent --sample --require-gpu --csv "$scratch/new.csv" --merge
      done
    fi
    echo "$family took $((SECONDS - start)) s"
  done
  refresh "$results.csv"
}

stage_sweeps() {
  "$program" bench --sweep "${families[@]}" --sample --require-gpu --csv "$scratch/new.csv"
  refresh "$results-sweep.csv"
}

stage_python() {
  install_package
  scripts/benchmarks/bench_overhead.py
  scripts/benchmarks/bench_model.py
  scripts/benchmarks/bench_training.py 8x4096x64x64 --padded 0 0.5 1
  for model in kda gla; do scripts/benchmarks/bench_training.py 8x2048x32x128 --model "$model"; done
}

for stage in ${STAGES:-build validate plans tests large ptx memcheck racecheck bench sweeps python}; do
  echo "== $stage"
  "stage_$stage"
done
echo "All GPU checks passed."
