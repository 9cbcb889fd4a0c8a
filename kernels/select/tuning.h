// The thresholds of select's plans.
#pragma once

#include "select/plan.h"

namespace warpgauge::select {

// Longer rows would leave shared memory for too few warps.
inline constexpr int kMostStagedRowBytes = 2048;
// A staged row gets twice the lanes above each of these, since shared memory limits the rows in flight. Short networks
// on 16-bit keys merge cheaply, so they widen sooner.
inline constexpr int kStagedPairBytes = 128, kStagedQuadBytes = 1024, kCheapStagedQuadBytes = 512;
inline constexpr int kMostCheapSlots = 8;
// The same for a row that is read in place, whose lanes must together fill the sectors that they touch.
inline constexpr int kInPlaceDoublingBytes[] = {64, 320, 1024, 4096};
// Until a multiprocessor has so many threads, more lanes for a row shorten the call.
inline constexpr int kBusyNetworkThreads = 256;

// Each of a lane's k stores sends all of its row's sectors to L2. Up to so many times the row's own bytes, that is
// hidden behind the selection.
inline constexpr int kMostDirectWrites = 2;

// With fewer cells, a shortlist's limit is so loose that its list often overflows.
inline constexpr int kCellsOfEachChosen = 4;

struct ScatterTuning {
  const char* name;
  int tile_bytes;
  int threads;
  bool block_per_row = false;
};

// Tiles by rising size.
inline constexpr ScatterTuning kScatterTunings[] = {
    {"tile2", 2 << 10, 128}, {"tile4", 4 << 10, 128}, {"tile8", 8 << 10, 128}, {"block_per_row", 32 << 10, 256, true}};
// Of a multiprocessor, so that one block's stores hide another's gathers.
inline constexpr int kBusyScatterBlocks = 4;
// Of a row's tile, so that a thread stores two vectors or more for each barrier.
inline constexpr int kTileElementsPerThread = 16;

// More than any GPU has multiprocessors. It bounds the workspace.
inline constexpr int kMostShortSegments = 512;
// That each warp of the scan adds up, so that its loads overlap.
inline constexpr int kSegmentsPerScanWarp = 8;

}  // namespace warpgauge::select
