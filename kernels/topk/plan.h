// The choice of kernel, as a pure function of the arguments and the GPU.
#pragma once

#include "common/planning.h"
#include "warpgauge/topk.h"

namespace warpgauge::topk {

inline constexpr int kGroup = 8;       // Columns that a lane reads together.
inline constexpr int kMostSlots = 32;  // The largest k that is selected in registers.
inline constexpr int kMostPerLane = 32;
inline constexpr int kRowWarps = 2;    // Of a block, where each warp has a row.
inline constexpr int kRunBytes = 128;  // Of a row, in each thread of a bisection.
inline constexpr int kMostRunThreads = 1024;
inline constexpr int kBins = 256;
inline constexpr int kRadixTableBytes = 6 << 10;
inline constexpr int kGivenRowShift = 3;
inline constexpr int kGivenWindow = 1 << 15;  // Columns of the bitmatrix that are built at a time.

// How dense rows are copied to shared memory.
struct Staging {
  static constexpr int kReciprocalBits = 24;
  int pitch = 0;       // Bytes between rows there, or 0 to read them in place.
  int unit = 0;        // Bytes of one copy.
  int reciprocal = 0;  // Of the units in a row, rounded up.
};

bool can_stage(const void* x, int64_t row_bytes);
Staging staging_for(const void* x, DType dtype, int cols, int lane_shift);
// How many lanes the sorting networks give a row, as a power of two.
int network_lane_shift(DType dtype, int64_t rows, int cols, int slots, bool staged, const Device& device);
constexpr int slots_for(int64_t count) { return count <= 4 ? 4 : static_cast<int>(next_power_of_two(count)); }

inline constexpr int kClearThreads = 256;
inline constexpr int kClearRows = 512;  // Of one word of the bitmatrix, that a warp clears.

// Where a row's words of the bitmatrix are put together.
enum class Bits { none, in_registers, in_shared_memory };

struct ForwardPlan {
  enum class Kernel { network, warp, narrow_bisection, wide_bisection, sieve, radix, given };
  Status status;  // Its detail names the variant.
  Kernel kernel = Kernel::network;
  Grid grid;
  Bits bits = Bits::none;
  int slots = 0;        // Keys in a lane's registers.
  int lane_shift = 0;   // So many lanes, as a power of two, share a row or a sieve's stretch.
  bool ragged = false;  // Loads must take one element at a time.
  // For the networks.
  int tile_bytes = 0;
  Staging staging;
  int64_t prefetching_blocks = 0;  // So many ask L2 for their own rows before the previous kernel ends.
  int rows_ahead = 0;              // If positive, a warp also asks for the rows that lie so far after its own.
  int list_bytes = 0;              // Of a block's selected columns, in a bisection or a sieve.
  Grid clearing{.blocks = 0};      // Of the bitmatrix, before a sieve.
  int stretch = 0;                 // Groups that one warp owns in a radix selection.
};

// What top-k's and the router's gradients have in common.
struct Scatter {
  DType dtype;
  int64_t rows;
  int cols;
  int k;
  const char* variant;
};

inline constexpr int kTileHeld = 4;  // Entries of each lane, in a tile.

struct ScatterPlan {
  Status status;
  Grid grid;
  bool block_per_row = false;
  int tile = 0;  // Elements that are built in shared memory at a time.
  int lane_shift = 0;
  int blocks_per_row = 1;
};

inline constexpr int kSortWarps = 8;
inline constexpr int kSortThreads = kSortWarps * kWarp;
inline constexpr int kSortWindow = 1024;
inline constexpr int kSortPerThread = 8;

struct SortPlan {
  bool single = false;  // One launch, in which each block counts everything for itself.
  int per_thread = kSortPerThread;
  int segments = 1;
  Grid parts, columns;
};

// `args.x_stride` is set, and `args.out.bitmatrix` says whether there is one.
ForwardPlan plan(const TopkForward& args, const Device& device);
ScatterPlan plan(const Scatter& args, const Device& device);
// `padding` counts the entries that are written besides the sorted ones.
SortPlan plan_sort(int64_t count, int cols, int64_t padding, const Device& device);
// On any GPU, so that a workspace does not depend on it.
int64_t most_sort_segments(int64_t count);

}  // namespace warpgauge::topk
