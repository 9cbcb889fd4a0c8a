// Which groups of experts stay.
#pragma once

#include "router/problem.cuh"

namespace warpgauge::router {

// The two least costs of a group.
struct BestTwo {
  uint32_t first = kNever;
  uint32_t second = kNever;

  __device__ static BestTwo of(uint32_t one, uint32_t other) { return {min(one, other), max(one, other)}; }
  __device__ static BestTwo of_four(const uint32_t* costs) { return of(costs[0], costs[1]) | of(costs[2], costs[3]); }

  __device__ BestTwo operator|(BestTwo other) const {
    return {min(first, other.first), min(max(first, other.first), min(second, other.second))};
  }

  __device__ uint32_t group_cost(const Problem& p) const {
    return p.args.bias != nullptr && p.plan.group_size > 1 ? cost_of(value_of(first) + value_of(second)) : first;
  }
};

// For a row of kLanes lanes, of which neighbours share a group. `best` is of this lane's part.
template <int kLanes>
__device__ bool group_stays(const Problem& p, BestTwo best) {
  const int shift = p.plan.group_shift;
#pragma unroll 1
  for (int step = 1; step < 1 << shift; step *= 2)
    best = best | BestTwo{__shfl_xor_sync(kAllLanes, best.first, step), __shfl_xor_sync(kAllLanes, best.second, step)};
  const int own = lane_id() % kLanes >> shift;
  const uint32_t mine = own < p.args.groups ? best.group_cost(p) : kNever;
  int ahead = 0;
#pragma unroll
  for (int bit = 1; bit < kLanes; bit *= 2) {
    if (bit >= 8 && bit >= p.args.groups) break;
    // The groups whose numbers differ from `own` first in this bit all win a tie, or all lose it.
    const uint32_t limit = bit < p.args.groups ? mine + ((own & bit) != 0 ? 1 : 0) : 0;
#pragma unroll
    for (int other = bit; other < 2 * bit; ++other)
      ahead += __shfl_xor_sync(kAllLanes, mine, other << shift & 31) < limit;
  }
  return own < p.args.groups && ahead < p.args.groups_kept;
}

// For groups of any number and size, whose costs are in shared memory. Overwrites those that do not stay.
__device__ inline void strike_out_groups(const Problem& p, uint32_t* costs, uint32_t* group_costs, int lane,
                                         int lanes) {
  const int size = p.plan.group_size;
  // Lanes start at different places, and so banks.
  const auto for_each_expert = [&](int group, auto visit) {
    int at = size % 2 == 0 && lane < size ? lane : 0;
#pragma unroll 4
    for (int left = size; left > 0; --left, at = at + 1 < size ? at + 1 : 0) visit(costs[group * size + at]);
  };
#pragma unroll 1
  for (int group = lane; group < p.args.groups; group += lanes) {
    BestTwo best;
    for_each_expert(group, [&](uint32_t cost) { best = best | BestTwo{cost}; });
    group_costs[group] = best.group_cost(p);
  }
  __syncwarp();
#pragma unroll 1
  for (int group = lane; group < p.args.groups; group += lanes) {
    const uint32_t mine = group_costs[group];
    int ahead = 0;
#pragma unroll 4
    for (int other = 0; other < p.args.groups; ++other) ahead += group_costs[other] < mine + (other < group ? 1 : 0);
    if (ahead >= p.args.groups_kept) for_each_expert(group, [](uint32_t& cost) { cost = kNever; });
  }
  __syncwarp();
}

}  // namespace warpgauge::router
