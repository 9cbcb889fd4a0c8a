// The choice of kernel, as a pure function of the arguments and the GPU.
#pragma once

#include "select/plan.h"
#include "warpgauge/router.h"

namespace warpgauge::router {

inline constexpr int kThreads = 128;
inline constexpr int kMostPlainSlots = 16;
inline constexpr int kKeyedThreads = 64;
inline constexpr int kReciprocalBits = 22;

struct LanePlan {
  int group_quads = 0;        // The most that a group touches.
  unsigned reciprocal = 0;    // Of their columns, rounded up.
  bool splits_quads = false;  // Some belong to several groups.
  bool narrows = false;       // The finalists are the k best quads, not all that stay.
  int finalists = 0;
  int merits = 0;      // That a lane has room for.
  int rows_ahead = 0;  // Which a block fetches into L2 for a later one.
};

struct KeyedPlan {
  select::ShortlistPlan shortlist;
  bool has_whole_bias = false;  // It can be loaded in quads.
  bool is_regular = false;      // So can every group, and positions are columns.
  bool is_coarse = false;
  bool estimates = false;
  int group_quads = 0;                   // The most that a group touches.
  int first_inner = 0, inner_quads = 0;  // Those of a coarse row that no group shares.
  int part_shift = 0;                    // 2^part_shift lanes share a group.
  int costs = 0;
  unsigned reciprocal = 0;  // Of a group's positions, rounded up.
};

struct Plan {
  enum class Kernel { warp, plain, lane, keyed };
  Status status;  // Its detail names the variant.
  Kernel kernel = Kernel::keyed;
  Grid grid;
  int group_size = 0;
  int slots = 0;  // Keys in a lane's registers.
  // Of the warp kernel.
  int group_shift = 0;  // 2^group_shift lanes share a group.
  int run = 0;          // Columns of a lane.
  bool ragged = false;  // Loads must take one element at a time.
  bool full = false;    // Not ragged, and a column for every slot of every lane.
  // Of the plain and lane kernels.
  int lane_shift = 0;  // 2^lane_shift lanes share a row.
  select::Staging staging;
  LanePlan lane;
  KeyedPlan keyed;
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
