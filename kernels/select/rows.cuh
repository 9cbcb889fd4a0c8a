// The sizes of a selection, and its padding rows.
#pragma once

#include "common/launch.cuh"
#include "common/ranking.cuh"
#include "common/warp.cuh"
#include "select/indices.h"

namespace warpgauge::select {

template <class Args>
Status check_sizes(const Args& args) {
  if (args.cols < 1) return invalid("cols must be at least 1");
  if (args.k < 1 || args.k > args.cols) return invalid("k must be from 1 to cols");
  if (args.rows < 0 || args.n_rows.on_host < 0) return invalid("rows and n_rows must not be negative");
  if (args.x_stride != 0 && args.x_stride < args.cols) return invalid("x_stride is smaller than cols");
  return check_type(args.dtype);
}

__device__ inline int64_t count_valid(const ValidRows& n_rows, int64_t rows) {
  const int64_t valid = min(rows, n_rows.on_host);
  return n_rows.on_device == nullptr ? valid : min(valid, int64_t{*n_rows.on_device});
}

}  // namespace warpgauge::select
