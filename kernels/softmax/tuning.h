// Softmax's variants, and the thresholds between them.
#pragma once

#include "softmax/plan.h"

namespace warpgauge::softmax {

struct Tuning {
  const char* name;
  Holding holding;
  int threads;      // Per block, at most.
  int vectors = 0;  // In registers: 16-byte vectors of each input per thread.
};

inline constexpr Tuning kTunings[] = {
    {"reg1", Holding::registers, 256, 1},    {"reg4", Holding::registers, 512, 4},
    {"smem64", Holding::shared_memory, 256}, {"smem64_512", Holding::shared_memory, 512},
    {"two_pass", Holding::two_pass, 512},    {"tile", Holding::tile, kTileThreads},
};

// Threads of a block whose rows each fit a warp. Small blocks leave a multiprocessor in step with few others.
inline constexpr int kNarrowBlock = 128;
// One vector for each lane of a warp, which needs no barrier.
inline constexpr int kMostWarpBytes = 512;
// Of all inputs: four vectors for each thread of the largest block.
inline constexpr int kMostRegisterBytes = 32 << 10;
// A row in shared memory is split until no block holds more, so that three blocks share a multiprocessor.
inline constexpr int kSliceBytes = 64 << 10;
// A few rows all load and then all store. Slices up to this size let the two overlap.
inline constexpr int kShortSliceBytes = 24 << 10;
// A slice is halved to occupy idle multiprocessors only if that still gives every thread a vector.
inline constexpr int kFewestSplitVectors = 1024;
// Of a multiprocessor, over a whole call. With so few waves the last wastes less if its blocks are shorter.
inline constexpr int kFewBlocksEach = 32;
// With so many multiprocessors for each row, every block has one to itself, and can be large.
inline constexpr int kLargestCluster = 16;
// From here on a ragged row's vectors start at a cache line, whose waste is then small beside the lines that it saves.
inline constexpr int kFewestFramedColumns = 4096, kLineBytes = 128;
// Leaves a multiprocessor eight tiles in flight.
inline constexpr int kTileBytes = 16 << 10;
// A tile beats a row to a few lanes if less than this share of them has a vector.
inline constexpr double kLeastBusyLanes = 7.0 / 8;

}  // namespace warpgauge::softmax
