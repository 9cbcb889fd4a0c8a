// The two least of some costs.
#pragma once

#include "common/ranking.cuh"

namespace warpgauge::select {

struct BestTwo {
  uint32_t first = kNever;
  uint32_t second = kNever;

  __device__ static BestTwo of(uint32_t one, uint32_t other) { return {min(one, other), max(one, other)}; }
  __device__ static BestTwo of_four(const uint32_t* costs) { return of(costs[0], costs[1]) | of(costs[2], costs[3]); }

  __device__ BestTwo operator|(BestTwo other) const {
    return {min(first, other.first), min(max(first, other.first), min(second, other.second))};
  }
};

}  // namespace warpgauge::select
