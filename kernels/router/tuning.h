// The router's variants, and the thresholds between them.
#pragma once

#include "router/plan.h"

namespace warpgauge::router {

struct Tuning {
  const char* name;
  Plan::Kernel kernel;
};

// The first that takes a case gets it.
inline constexpr Tuning kTunings[] = {
    {"warp", Plan::Kernel::warp}, {"plain", Plan::Kernel::plain}, {"keyed", Plan::Kernel::keyed}};

// Rows of a multiprocessor. A warp for each does the most work in the fewest steps, which pays while all of them run at
// once. The keyed kernel has more steps than the plain one, so it takes over later.
inline constexpr int kMostPlainWarpRows = 32, kMostKeyedWarpRows = 64;
// In the keyed kernel, a row's lanes must cover one lane's run with a quad each: 4 lanes 64 columns, and 8 lanes 256.
inline constexpr int kMostColsOfFourLanes = 64, kMostColsOfEightLanes = 256;

}  // namespace warpgauge::router
