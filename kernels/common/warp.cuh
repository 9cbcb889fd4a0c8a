// Reductions over aligned groups of 1, 2, 4, 8, 16 or 32 lanes. The whole warp must take part. Any other count of lanes
// is rounded up.
#pragma once

#include <cstring>

#include "common/planning.h"

namespace warpgauge {

inline constexpr unsigned kAllLanes = 0xffffffffU;

__device__ inline int lane_id() { return threadIdx.x % kWarp; }
__device__ inline int warp_id() { return threadIdx.x / kWarp; }
__device__ inline unsigned lanes_below() { return (1U << lane_id()) - 1; }

// A warp, or an aligned part of one. The whole warp takes part in every vote.
template <int kLanes>
struct Subwarp {
  static constexpr int kPerWarp = kWarp / kLanes;

  __device__ static int lane() { return threadIdx.x % kLanes; }
  __device__ static int in_warp() { return kPerWarp == 1 ? 0 : lane_id() / kLanes; }
  __device__ static int in_block() { return threadIdx.x / kLanes; }
  // Bit i is the vote of lane i. Higher bits are later subwarps', which `own_votes` clears.
  __device__ static unsigned votes(bool vote) { return __ballot_sync(kAllLanes, vote) >> (lane_id() - lane()); }
  __device__ static unsigned own_votes(bool vote) { return votes(vote) & kAllLanes >> (kWarp - kLanes); }
  // Of a condition on which a subwarp's lanes agree.
  __device__ static bool any_in_warp(bool holds) { return kPerWarp == 1 ? holds : __any_sync(kAllLanes, holds); }
};

template <class Value, class Combine>
__device__ Value lanes_reduce(Value value, int lanes, Combine combine) {
#pragma unroll
  for (int step = 1; step < kWarp; step *= 2) {
    if (step < lanes) value = combine(value, __shfl_xor_sync(kAllLanes, value, step));
  }
  return value;
}

template <class Value>
__device__ Value lanes_sum(Value value, int lanes = kWarp) {
  return lanes_reduce(value, lanes, [](Value one, Value other) { return one + other; });
}

// Ignores NaN.
__device__ inline float lanes_max(float value, int lanes = kWarp) {
  return lanes_reduce(value, lanes, [](float one, float other) { return fmaxf(one, other); });
}

// Sums over the lanes that differ only in the bits from `first_step` up.
__device__ inline float strided_sum(float value, int first_step) {
#pragma unroll
  for (int step = first_step; step < kWarp; step *= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

// The sum over this lane and those below it.
template <class Value>
__device__ Value lanes_running_sum(Value value) {
#pragma unroll
  for (int step = 1; step < kWarp; step *= 2) {
    const Value below = __shfl_up_sync(kAllLanes, value, step);
    if (lane_id() >= step) value += below;
  }
  return value;
}

// Tells the compiler that all lanes share a value, and keeps it in a register. After a branch on any other value, every
// shuffle and product would first check that the lanes are still together.
template <class Value>
__device__ Value uniform(Value value) {
  static_assert(sizeof value % 4 == 0);
  uint32_t words[sizeof value / 4];
  memcpy(words, &value, sizeof value);
#pragma unroll
  for (uint32_t& word : words) word = __shfl_sync(kAllLanes, word, 0);
  memcpy(&value, words, sizeof value);
  return value;
}

__device__ inline int uniform_warp_id() { return uniform(warp_id()); }

}  // namespace warpgauge
