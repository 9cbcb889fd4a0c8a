// Top-k of a few rows of up to 1,024 columns, for k up to 32: a warp per row, with no shared memory and no barrier.
#pragma once

#include "select/warp_selection.cuh"
#include "topk/selection.cuh"

namespace warpgauge::topk {

template <class T, int kPerLane>
__global__ void __launch_bounds__(kRowWarps* kWarp)
    warp_kernel(const __grid_constant__ Selection p, const __grid_constant__ WarpPlan plan) {
  const TopkForward& args = p.args;
  const int64_t row = int64_t{blockIdx.x} * kRowWarps + uniform_warp_id();
  const T* x = static_cast<const T*>(args.x) + row * args.x_stride;
  const int first_col = lane_id() * kPerLane;
  if (row >= args.rows) return;
  if (first_col < args.cols) prefetch(x + first_col);
  await_previous_kernel();
  float values[kPerLane];
  load_run(x + first_col, args.cols - first_col, !plan.ragged, values);
  const bool valid = row < count_valid(args.n_rows, args.rows);
  uint32_t costs[kPerLane];
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) costs[i] = cost_of(values[i]);
  const int mine = best_of_warp(costs, sizeof(T) == 2, args.k);
  const bool has_slot = lane_id() < args.k;
  float value = has_slot ? x[mine] : T(-INFINITY);

  int place = 0;
  uint32_t marks = 0;
#pragma unroll 1
  for (int first = 0; first < args.k; first += 8) {
#pragma unroll
    for (int rank = first; rank < first + 8; ++rank) {
      const int col = __shfl_sync(kAllLanes, has_slot ? mine : INT32_MAX, rank);
      place += col < mine;
      marks |= __funnelshift_lc(0, 1, col - 32 * lane_id());
    }
  }
  if (args.apply_softmax) {
    const float weight = fast_exp(value - __shfl_sync(kAllLanes, value, 0));
    value = weight * fast_reciprocal(sum_of_slots(weight, args.k));
  }
  const bool has_word = p.has_bits() && 32 * lane_id() < args.cols;
  const auto write = [&](const TopkOutputs& out) {
    if (has_slot) RowOutputs<T>(out, row * args.k).store(place, valid ? mine : -1, valid ? value : 0);
    if (has_word) out.bitmatrix[lane_id() * p.bitmatrix_stride + row] = valid ? marks : 0;
  };
  write(p.destinations[0]);
#pragma unroll 1
  for (int to = 1; to < p.destination_count; ++to) write(p.destinations[to]);
}

}  // namespace warpgauge::topk
