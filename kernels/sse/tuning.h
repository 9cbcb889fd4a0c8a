// SSE's variants, and the thresholds between them.
#pragma once

#include "sse/plan.h"

namespace warpgauge::sse {

// Of input that is fetched together, so that DRAM seldom turns from writing to reading.
inline constexpr int kBurstKib = 2048;
// More stores than this would push the next burst out of L2 before it is read.
inline constexpr int kMostBurstOutputKib = 32 * 1024;
// A warp that writes fewer chunks spends more time on routing than DRAM does on its stores.
inline constexpr int kFewestStores = 4 * kWarp;

inline constexpr int kMostRoundsOfAWarp = 4;  // Of the backward pass, if the block has room for more warps.
// Up to here a backward block has a warp for each round, and prefetches. Two such blocks fit a multiprocessor. Blocks
// that took several rounds would last so long that L2 lost what was fetched for them.
inline constexpr int kMostPrefetchedRounds = 12;
// Of q, prefetched ahead of the blocks. The gradients come with it, and a longer lead is evicted before it is read.
inline constexpr int kLeadBytes = 256 << 10;

struct Tuning {
  const char* name;
  int most;
  int lanes = kWarp;
};

// Chunks that a lane loads.
inline constexpr Tuning kForwardTunings[] = {{"load1", 1}, {"load2", 2}, {"load4", 4}, {"halves", 1, kHalfWarp}};
// Threads of a block.
inline constexpr Tuning kBackwardTunings[] = {{"threads256", 256},
                                              {"threads512", kMostThreads},
                                              {"halves", kWarp, kHalfWarp},
                                              {"quarters", kWarp, kWarp / 4},
                                              {"eighths", kWarp, kWarp / 8}};
// Below so many tokens for each multiprocessor, latency decides, and a token gets the largest block.
inline constexpr int kFewTokensEach = 4;
// One or two warps with fewer of their lanes busy finish sooner than blocks start, so half warps take such rows.
inline constexpr double kLeastBusyLanes = 0.75;

}  // namespace warpgauge::sse
