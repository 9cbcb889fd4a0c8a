// A histogram in a warp's registers, best bin first.
#pragma once

#include "common/warp.cuh"
#include "select/plan.h"

namespace warpgauge::select {

struct Bin {
  int number = kBins;
  int size = 0;
  int before = 0;  // In the earlier bins.
};

struct Bins {
  static constexpr int kPerLane = kBins / kWarp;
  int sizes[kPerLane] = {};

  __device__ static Bins load(const int* histogram) {
    const int4* own = reinterpret_cast<const int4*>(histogram + lane_id() * kPerLane);
    const int4 one = own[0], other = own[1];
    return {{one.x, one.y, one.z, one.w, other.x, other.y, other.z, other.w}};
  }

  // The first that takes the running sum above `most`, or else the one past the end.
  __device__ Bin first_beyond(int most) const {
    int mine = 0;
#pragma unroll
    for (const int size : sizes) mine += size;
    const int through_mine = lanes_running_sum(mine);
    const unsigned beyond = __ballot_sync(kAllLanes, through_mine > most);
    if (beyond == 0) return {.before = __shfl_sync(kAllLanes, through_mine, kWarp - 1)};
    Bin found;
    int before = through_mine - mine;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (before <= most) found = {lane_id() * kPerLane + i, sizes[i], before};
      before += sizes[i];
    }
    const int owner = __ffs(beyond) - 1;
    return {__shfl_sync(kAllLanes, found.number, owner), __shfl_sync(kAllLanes, found.size, owner),
            __shfl_sync(kAllLanes, found.before, owner)};
  }
};

}  // namespace warpgauge::select
