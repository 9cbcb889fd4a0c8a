// Which groups of experts stay.
#pragma once

#include "router/problem.cuh"
#include "select/best_two.cuh"

namespace warpgauge::router {

using select::BestTwo;

__device__ inline uint32_t group_cost(const Problem& p, BestTwo best) {
  const bool counts_two = p.args.bias != nullptr && p.plan.group_size > 1;
  return counts_two ? cost_of(value_of(best.first) + value_of(best.second)) : best.first;
}

// For a row of one warp, in which neighbouring lanes share a group. `best` is of this lane's part.
__device__ inline bool group_stays(const Problem& p, BestTwo best) {
  const int shift = p.plan.group_shift;
#pragma unroll 1
  for (int step = 1; step < 1 << shift; step *= 2)
    best = best | BestTwo{__shfl_xor_sync(kAllLanes, best.first, step), __shfl_xor_sync(kAllLanes, best.second, step)};
  const int own = lane_id() >> shift;
  const uint32_t mine = own < p.args.groups ? group_cost(p, best) : kNever;
  int ahead = 0;
#pragma unroll
  for (int bit = 1; bit < kWarp; bit *= 2) {
    if (bit >= 8 && bit >= p.args.groups) break;
    // The groups whose numbers differ from `own` first in this bit all win a tie, or all lose it.
    const uint32_t limit = bit < p.args.groups ? mine + ((own & bit) != 0 ? 1 : 0) : 0;
#pragma unroll
    for (int other = bit; other < 2 * bit; ++other)
      ahead += __shfl_xor_sync(kAllLanes, mine, other << shift & 31) < limit;
  }
  return own < p.args.groups && ahead < p.args.groups_kept;
}

}  // namespace warpgauge::router
