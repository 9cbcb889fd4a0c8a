// The k best of a row that one warp holds in registers, for batches so small that only latency counts.
//
// A key is the complement of an element's cost above its position, in 32 bits. Subtracting the last key taken wraps the
// others around to the top, so a round is one addition and maximum for each element, and one warp-wide maximum.
#pragma once

#include "common/ranking.cuh"
#include "common/warp.cuh"

namespace warpgauge::select {

// Values after the first `count` are -inf. With `aligned`, `count` and the address are multiples of four elements.
template <class T, int kSize>
__device__ void load_run(const T* from, int count, bool aligned, float (&values)[kSize]) {
  if (aligned) {
    Vector<T> quads[kSize / 4];
#pragma unroll
    for (int i = 0; i < kSize; i += 4) {
      quads[i / 4] = Vector<T>::from([](int) { return -INFINITY; });
      if (i < count) quads[i / 4] = Vector<T>::load_quad(from + i);
    }
#pragma unroll
    for (int i = 0; i < kSize; ++i) values[i] = quads[i / 4][i % 4];
  } else {
#pragma unroll
    for (int i = 0; i < kSize; ++i) values[i] = i < count ? from[i] : T(-INFINITY);
  }
}

// The warp's least cost from `floor` on.
template <int kSize>
__device__ uint32_t least_from(const uint32_t (&costs)[kSize], uint32_t floor) {
  uint32_t least = kNever;
#pragma unroll
  for (const uint32_t cost : costs) least = min(least, cost - floor);
  return floor + __reduce_min_sync(kAllLanes, least);
}

// Gives the lanes from `first` to k - 1 the largest of these distinct keys, in order.
template <int kSize>
__device__ void deal(const uint32_t (&keys)[kSize], int first, int k, uint32_t& mine) {
  uint32_t last = 0;
#pragma unroll 1
  for (int place = first; place < k; place += 4) {
#pragma unroll
    for (int round = 0; round < 4; ++round) {
      uint32_t next[2] = {keys[0] - last, keys[1] - last};
#pragma unroll
      for (int i = 2; i < kSize; ++i) next[i % 2] = max(next[i % 2], keys[i] - last);
      last += __reduce_max_sync(kAllLanes, max(next[0], next[1]));
      if (lane_id() == place + round) mine = last;
    }
  }
}

// Lane i < k gets the position, lane * kSize + element, of the i-th best. `coarse` costs are of 16-bit values.
template <int kSize>
__device__ int best_of_warp(const uint32_t (&costs)[kSize], bool coarse, int k) {
  constexpr uint32_t kPositions = kWarp * kSize;
  constexpr uint32_t kWindow = UINT32_MAX / kPositions;
  uint32_t keys[kSize], mine = 0;
  if (coarse) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) keys[i] = ~((costs[i] & -kPositions) | (lane_id() * kSize + i));
    deal(keys, 0, k, mine);
    return ~mine % kPositions;
  }
  // A whole fp32 cost leaves no room for a position, but its distance from the best does, within a window of a binade
  // or so. Those beyond it wait for the next window.
  uint32_t floor = least_from(costs, 0);
  for (int found = 0;; floor = least_from(costs, floor + kWindow)) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) keys[i] = (min(costs[i] - floor, kWindow) * kPositions + lane_id() * kSize) ^ ~i;
    deal(keys, found, k, mine);
    found = __popc(__ballot_sync(kAllLanes, lane_id() < k && mine >= kPositions));
    if (found >= k) return ~mine % kPositions;
  }
}

// Lanes from k on must give zero. Each question about k would cost as much as a step.
__device__ inline float sum_of_slots(float mine, int k) {
  mine = lanes_sum(mine, 8);
  return k <= 8 ? mine : strided_sum(mine, 8);
}

}  // namespace warpgauge::select
