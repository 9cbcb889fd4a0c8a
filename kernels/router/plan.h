// The choice of kernel, as a pure function of the arguments and the GPU.
#pragma once

#include "topk/plan.h"
#include "warpgauge/router.h"

namespace warpgauge::router {

inline constexpr int kMostPlainSlots = 16;

struct Plan {
  enum class Kernel { warp, plain, keyed };
  Status status;  // Its detail names the variant.
  Kernel kernel = Kernel::keyed;
  Grid grid;
  int slots = 0;       // Keys in a lane's registers.
  int lane_shift = 0;  // 2^lane_shift lanes share a row, or in the warp kernel a group.
  int group_size = 0;
  int run = 0;  // The warp kernel's columns for each lane.
  bool ragged = false;
  topk::Staging staging;  // The keyed kernel has only a pitch.
};

// The arguments are checked, `x_stride` and `groups_kept` are set, and `groups` is 1 if all groups stay.
Plan plan(const RouterForward& args, const Device& device);

}  // namespace warpgauge::router
