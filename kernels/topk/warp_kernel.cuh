// Top-k of a few rows of up to 1,024 columns, for k up to 32: a warp per row, with no shared memory and no barrier.
#pragma once

#include "topk/shared.cuh"
#include "topk/warp_selection.cuh"

namespace warpgauge::topk {

template <int kPerLane>
__global__ void __launch_bounds__(64) warp_kernel(const __grid_constant__ Selection p) {
  const TopkForward& args = p.args;
  const int64_t row = int64_t{blockIdx.x} * (blockDim.x / kWarp) + warp_id();
  const int first_col = lane_id() * kPerLane;
  await_previous_kernel();
  if (row >= args.rows) return;
  float values[kPerLane];
  load_run(args.x, args.dtype, row * args.x_stride + first_col, args.cols - first_col, values);
  const bool valid = row < count_valid(args.n_rows, args.rows);
  Choice mine = best_of_warp(values, first_col, args.cols - first_col, args.k);

  int place = 0;
  uint32_t marks = 0;
#pragma unroll 4
  for (int rank = 0; rank < args.k; ++rank) {
    const int col = __shfl_sync(kAllLanes, mine.col, rank);
    place += col < mine.col;
    marks |= __funnelshift_lc(0, 1, col - 32 * lane_id());
  }
  if (args.apply_softmax) {
    const float weight = fast_exp(mine.value - __shfl_sync(kAllLanes, mine.value, 0));
    mine.value = __fdividef(weight, lanes_sum(weight, args.k));
  }
#pragma unroll 1
  for (int to = 0; to < p.destination_count && lane_id() < args.k; ++to) {
    store_float(p.destinations[to].y_vals, args.dtype, row * args.k + place, valid ? mine.value : 0);
    store_index(p.destinations[to], row * args.k + place, valid ? mine.col : -1);
  }
  if (p.plan.bits != Bits::none && 32 * lane_id() < args.cols) p.write_word(row, lane_id(), valid ? marks : 0);
}

}  // namespace warpgauge::topk
