#!/usr/bin/env bash
# Validates the bundled fixtures and benchmarks a short set of cases. Installed as warpgauge-main-job.
# Usage: main_job.sh [REPORT.csv [PROGRAM [FIXTURE_FOLDER]]]
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
report=${1:-report.csv}
program=${2:-$here/warpgauge}
data=${3:-$here/../share/warpgauge/data}

"$program" validate "$data"

bench() {
  echo
  "$program" bench "$@" --csv "$report" --merge
}
bench --fixture "$data/softmax_fwd.gpt2_logits.h5" --fixture "$data/softmax_fwd.gpt2_attention.h5"
bench softmax_fwd --rows 320 --cols 50257
bench topk_fwd --rows 32768 --cols 128 --k 4
bench sse_fwd --tokens 1024 --heads 8 --head-dim 128
bench rwkv7_fwd --tokens 512 --heads 64

printf '\nWrote %s\n' "$report"
