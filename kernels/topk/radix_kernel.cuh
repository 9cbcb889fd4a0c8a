// Top-k for any k, and for given indices, with a warp per row.
//
// Keys are unique, so finding the k-th largest a byte at a time gives a threshold that exactly k of them reach.
#pragma once

#include "topk/shared.cuh"

namespace warpgauge::topk {

inline constexpr int kRadixRowShift = 3;
inline constexpr int kBins = 256;

template <class T>
__device__ auto unsigned_key(const T* x, int col) {
  return static_cast<typename Ranking<T>::Bits>(Ranking<T>::key(x[col], col) ^ Ranking<T>::kLowest);
}

template <class T>
__device__ auto find_threshold(const T* x, int cols, int wanted, int* bins) {
  typename Ranking<T>::Bits prefix = 0;
  constexpr int kBinsPerLane = kBins / kWarp;
  for (int shift = 8 * sizeof prefix - 8; shift >= 0; shift -= 8) {
    for (int bin = lane_id(); bin < kBins; bin += kWarp) bins[bin] = 0;
    __syncwarp();
    for (int col = lane_id(); col < cols; col += kWarp) {
      const auto key = unsigned_key(x, col);
      if ((key ^ prefix) >> shift < kBins) atomicAdd(&bins[key >> shift & (kBins - 1)], 1);
    }
    __syncwarp();
    // Lane 0 holds the highest bins.
    int bin = kBins - 1 - lane_id() * kBinsPerLane;
    int mine = 0;
    for (int i = 0; i < kBinsPerLane; ++i) mine += bins[bin - i];
    int through_mine = mine;
    for (int step = 1; step < kWarp; step *= 2) {
      const int before = __shfl_up_sync(kAllLanes, through_mine, step);
      if (lane_id() >= step) through_mine += before;
    }
    const int owner = __ffs(__ballot_sync(kAllLanes, through_mine >= wanted)) - 1;
    wanted -= through_mine - mine;
    while (lane_id() == owner && bins[bin] < wanted) wanted -= bins[bin--];
    bin = __shfl_sync(kAllLanes, bin, owner);
    wanted = __shfl_sync(kAllLanes, wanted, owner);
    prefix |= static_cast<decltype(prefix)>(bin) << shift;
    const bool whole_bin = bins[bin] == wanted;
    __syncwarp();
    if (whole_bin) break;
  }
  return prefix;
}

template <class T>
__device__ void select_row(const Selection& p, const BitTile& bits, int64_t row) {
  __shared__ int bins[1 << kRadixRowShift][kBins];
  const TopkForward& args = p.args;
  const T* x = static_cast<const T*>(args.x) + row * args.x_stride;
  const auto emit = [&](int place, int col, float value) {
    for (int to = 0; to < p.destination_count; ++to) {
      static_cast<T*>(p.destinations[to].y_vals)[row * args.k + place] = value;
      p.destinations[to].y_indx[row * args.k + place] = col;
    }
  };
  if (row >= count_valid(args.n_rows, args.rows)) {
    for (int place = lane_id(); place < args.k; place += kWarp) emit(place, -1, 0);
    return;
  }

  const auto threshold = args.given_indices == nullptr ? find_threshold(x, args.cols, args.k, bins[warp_id()]) : 0;
  const auto for_each_selected = [&](auto visit) {
    if (args.given_indices != nullptr) {
      for (int place = lane_id(); place < args.k; place += kWarp) {
        const int col = args.given_indices[row * args.k + place];
        visit(place, col, col >= 0 && col < args.cols ? float(x[col]) : -INFINITY);
      }
      return;
    }
    for (int first = 0, before = 0; first < args.cols; first += kWarp) {
      const int col = first + lane_id();
      const bool selected = col < args.cols && unsigned_key(x, col) >= threshold;
      const unsigned votes = __ballot_sync(kAllLanes, selected);
      if (selected) visit(before + __popc(votes & lanes_below()), col, float(x[col]));
      before += __popc(votes);
    }
  };

  float maximum = -INFINITY;
  float sum = 0;
  if (args.apply_softmax) {
    for_each_selected([&](int, int, float value) { maximum = fmaxf(maximum, value); });
    maximum = lanes_max(maximum);
    for_each_selected([&](int, int, float value) { sum += fast_exp(value - maximum); });
    sum = lanes_sum(sum);
  }
  for_each_selected([&](int place, int col, float value) {
    emit(place, col, args.apply_softmax ? fast_exp(value - maximum) / sum : value);
    if (col >= 0 && col < args.cols) bits.mark(warp_id(), col);
  });
}

template <class T>
__global__ void __launch_bounds__(kWarp << kRadixRowShift) radix_kernel(const __grid_constant__ Selection p) {
  const BitTile bits(p.args.cols, kRadixRowShift);
  bits.clear();
  await_previous_kernel();
  const int64_t row = (int64_t{blockIdx.x} << kRadixRowShift) + warp_id();
  if (row < p.args.rows) select_row<T>(p, bits, row);
  bits.write(p);
}

}  // namespace warpgauge::topk
