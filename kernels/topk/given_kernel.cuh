// The values, softmax and bitmatrix of indices that the caller has chosen, with a warp per row.
#pragma once

#include "common/exp_sum.cuh"
#include "topk/selection.cuh"

namespace warpgauge::topk {

template <class T>
__global__ void __launch_bounds__(kWarp << kGivenRowShift) given_kernel(const __grid_constant__ Selection p) {
  const TopkForward& args = p.args;
  const int64_t row = (int64_t{blockIdx.x} << kGivenRowShift) + warp_id();
  await_previous_kernel();
  const T* x = static_cast<const T*>(args.x) + row * args.x_stride;
  const int length = length_of(args, row);
  // An unused slot has the column -1.
  const auto for_each_slot = [&](auto visit) {
    for (int64_t place = lane_id(); place < args.k && row < args.rows; place += kWarp) {
      const int col = Indices{args.given_indices, args.given_indices32}[row * args.k + place];
      visit(place, col >= 0 && col < length ? col : -1);
    }
  };

  for (int64_t first = 0; first < args.cols && p.has_bits(); first += kGivenWindow) {
    const BitTile bits(min(int64_t{kGivenWindow}, args.cols - first), kGivenRowShift);
    bits.clear();
    for_each_slot([&](int, int col) {
      if (col >= first && col < first + kGivenWindow) bits.mark(warp_id(), col - first);
    });
    bits.write(p, first / 32);
  }
  ExpSum<> total;
  if (args.apply_softmax) {
    for_each_slot([&](int, int col) {
      if (col >= 0) total.add(x[col]);
    });
    total.reduce_lanes(kWarp);
  }
  for_each_slot([&](int place, int col) {
    const float value = col < 0 ? 0.0F : float(x[col]);
    p.write_slot<T>(row, place, col,
                    col >= 0 && args.apply_softmax ? fast_exp(value - total.maximum) / total.sum : value);
  });
}

}  // namespace warpgauge::topk
