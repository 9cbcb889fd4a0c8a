// The choice of kernel, as a pure function of the arguments and the GPU.
#pragma once

#include "select/plan.h"
#include "warpgauge/router.h"

namespace warpgauge::router {

inline constexpr int kThreads = 128;
inline constexpr int kMostPlainSlots = 16;
inline constexpr int kMostKeyedLanes = 16;

struct Plan {
  enum class Kernel { warp, plain, keyed };
  Status status;  // Its detail names the variant.
  Kernel kernel = Kernel::keyed;
  Grid grid;
  int slots = 0;       // Keys in a lane's registers.
  int lane_shift = 0;  // 2^lane_shift lanes share a row.
  int group_size = 0;
  int group_shift = -1;     // 2^group_shift lanes share a group. Negative if groups do not fall to whole lanes.
  int run = 0;              // Columns of a lane.
  bool ragged = false;      // Loads must take one element at a time.
  bool full = false;        // Of the warp kernel: not ragged, and a column for every slot of every lane.
  select::Staging staging;  // The keyed kernel has only a pitch.
};

inline bool is_keyed(const RouterForward& args) { return args.bias != nullptr || args.groups > 1; }

// The arguments are checked, `x_stride` and `groups_kept` are set, and `groups` is 1 if all groups stay.
Plan plan(const RouterForward& args, const Device& device);

// For the gradient of a softmax whose whole row matters.
struct DensePlan {
  int quads = 4;  // Of each lane.
  int lane_shift = 0;
  Grid grid;
};

DensePlan plan_dense(const RouterBackward& args);

}  // namespace warpgauge::router
