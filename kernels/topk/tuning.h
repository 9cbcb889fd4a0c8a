// Top-k's variants, and the thresholds between them.
#pragma once

#include "topk/plan.h"

namespace warpgauge::topk {

enum class Method {
  in_place_network,
  staged_network,
  shortlist,
  warp,
  narrow_bisection,
  wide_bisection,
  sieve,
  filter,
  radix
};

struct Tuning {
  const char* name;
  Method method;
  int threads = 128;
  int lane_shift = 0;
};

inline constexpr Tuning kTunings[] = {
    {"lanes1", Method::in_place_network, 128, 0},
    {"lanes2", Method::in_place_network, 128, 1},
    {"lanes4", Method::in_place_network, 128, 2},
    {"lanes8", Method::in_place_network, 128, 3},
    {"lanes16", Method::in_place_network, 128, 4},
    {"lanes32", Method::in_place_network, 256, 5},
    {"staged1", Method::staged_network, 128, 0},
    {"staged2", Method::staged_network, 128, 1},
    {"staged4", Method::staged_network, 128, 2},
    {"staged8", Method::staged_network, 128, 3},
    {"shortlist", Method::shortlist},
    {"warp", Method::warp, kRowWarps* kWarp},
    {"bisect_narrow", Method::narrow_bisection},
    {"bisect", Method::wide_bisection},
    {"sieve", Method::sieve},
    {"filter", Method::filter},
    {"radix", Method::radix, 1024},
};

// Up to one row for each scheduler of a multiprocessor, latency decides, so a row gets as many threads as help it.
inline constexpr int kFewRowsEach = 4;
// The networks give a row one warp at most, which is too little for a few rows that are wider than this.
inline constexpr int kWidestLoneNetworkRow = 4096;

// From here on shared memory limits the staged rows in flight, so blocks are smaller and fetch for later ones.
inline constexpr int kLongRowBytes = 1024;
// Ahead of the running blocks: about what DRAM delivers in its latency.
inline constexpr int kLeadBytes = 1 << 20;
// A block of such rows is so brief that prefetching for itself only pays while the previous kernel still runs.
inline constexpr int kShortRowBytes = 64;
// Of a multiprocessor: those that can have started by then.
inline constexpr int kEarlyBlocksEach = 8;
// Up to so many comparisons a lane, the bitmatrix's words are quicker to compute than to share.
inline constexpr int kMostBitSteps = 32;

// A shortlist beats the networks' wide keys in fp32 once they need 16 slots, unless it would hold much of the row.
inline constexpr int kLeastShortlistK = 9, kLeastShortlistColsOfEach = 4, kMostShortlistCols = 1024;
// Every lane repeats its fixed steps, so a row gets few. More columns would leave shared memory for too few warps.
inline constexpr int kLeastShortlistLaneShift = 2, kMostShortlistColsOfALane = 64;

// Of a bisection. It leaves room for another block, whose loads hide this one's rounds.
inline constexpr int kUsualRunThreads = 512;

// Of a multiprocessor, to have enough of the sieve's loads in flight.
inline constexpr int kBusySieveThreads = 512;
// Blocks of a row. Each must have so much to stream.
inline constexpr int kMostSieveBlocks = 8, kLeastSievePartBytes = 32 << 10;
// A cluster lies within one GPC, a group of so many multiprocessors. The GPU's last group may be much smaller.
inline constexpr int kUsualGpc = 16, kLargestGpc = 18;
// A sieve selects twice, so it must hold this many times less than a bisection would.
inline constexpr int kLeastSieveGain = 4;
// Of a 16-bit row, whose bisection takes fewer rounds than one in fp32.
inline constexpr int kMostCheapRuns = 256;
// On very wide rows, one sieving block is as quick as a cluster's bisection on so many multiprocessors.
inline constexpr int kClusterWorthOfASieve = 3;

// Of all of a filter's blocks, fetched into L2 while they seek their thresholds. More only delays their first loads.
inline constexpr int kFilterLeadBytes = 10 << 20;
// On a part this short, selecting takes longer than streaming, and each further thread slows it.
inline constexpr int kMostBriefFilterBytes = 96 << 10, kBriefFilterThreads = 256;
// From here on, a sieve reads so much twice that a filter wins even over several waves of blocks.
inline constexpr int kLeastKOfManyFilters = 512;
// On shorter rows a bisection is quicker, and with more winners the candidates take too long.
inline constexpr int64_t kLeastFilteredRuns = 768, kLeastRunsOfAFilteredWinner = 2;
// Of a multiprocessor. A bisection's large clusters begin to wait for each other long before they fill the chip.
inline constexpr int kMostRunsOfLargeClusters = 400;

}  // namespace warpgauge::topk
