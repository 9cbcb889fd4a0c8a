// The router's variants, and the thresholds between them.
#pragma once

#include "router/plan.h"

namespace warpgauge::router {

struct Tuning {
  const char* name;
  Plan::Kernel kernel;
};

// The first that takes a case gets it.
inline constexpr Tuning kTunings[] = {{"warp", Plan::Kernel::warp},
                                      {"plain", Plan::Kernel::plain},
                                      {"lane", Plan::Kernel::lane},
                                      {"keyed", Plan::Kernel::keyed}};

// Rows of a multiprocessor. A warp for each does the most work in the fewest steps, which pays while all of them run at
// once. The plain kernel's short networks take over soonest.
inline constexpr int kMostQuickWarpRows = 32, kMostWarpRows = 96, kMostQuickPlainK = 8;

// Of a lane that has a row to itself. More would leave shared memory for too few warps. Groups cost the keyed kernel
// more.
inline constexpr int kMostLaneBytes = 800, kMostGroupedLaneBytes = 900;
// Of the dearest score, on which the keyed kernel's estimates save most.
inline constexpr int kMostDearLaneBytes = 700;
// Above this so few blocks fit that a second warp for the biased keys pays, although it idles while the first chooses.
inline constexpr int kMostBytesOfALoneWarp = 700;
// Of a multiprocessor. Such a lane takes long over its row, which only several waves of blocks hide.
inline constexpr int kLeastRowsOfALaneByte = 1;
// Choosing among the quads first pays from so many for every two that are chosen; sooner if groups need their keys
// anyway.
inline constexpr int kLaneQuadsOfTwo = 5, kLaneKeptQuadsOfTwo = 3;
// Ahead of the running blocks: about what they take in DRAM's latency.
inline constexpr int kLaneLeadBytes = 2 << 20;

// Working quads out again pays only if there are several times as many as are chosen.
inline constexpr int kLeastQuadsOfEach = 3, kLeastKeptQuadsOfEach = 2;
// Every lane repeats the shortlist's fixed steps, so a row gets few. More bytes would leave room for too few warps.
inline constexpr int kMostKeyedBytesOfALane = 360;
// From eight lanes on, those steps weigh more.
inline constexpr int kMostKeyedBytesOfManyLanes = 560;
// Until a multiprocessor has so many threads, more lanes for a row shorten the call.
inline constexpr int kBusyKeyedThreads = 768;

}  // namespace warpgauge::router
