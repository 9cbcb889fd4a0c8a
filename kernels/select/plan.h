// How selections, scatters and sorts divide their work, as pure functions of their sizes and the GPU.
#pragma once

#include "common/planning.h"

namespace warpgauge::select {

inline constexpr int kGroup = 8;       // Columns that a lane reads together.
inline constexpr int kMostSlots = 32;  // The largest k that is selected in registers.
inline constexpr int kMostPerLane = 32;
inline constexpr int kRowWarps = 2;    // Of a block, where each warp has a row.
inline constexpr int kRunBytes = 128;  // Of a held row, in each thread.
inline constexpr int kMostRunThreads = 1024;

// How dense rows are copied to shared memory.
struct Staging {
  static constexpr int kReciprocalBits = 24;
  int pitch = 0;               // Bytes between rows there, or 0 to read them in place.
  int unit = 0;                // Bytes of one copy.
  int reciprocal = 0;          // Of the units in a row, rounded up.
  bool takes_results = false;  // Those that fill no whole vectors leave through shared memory too.
};

bool can_stage(const void* x, int64_t row_bytes);
// A row's place also has room for k results of four bytes. `result_bytes` are those of a value and its index.
Staging staging_for(const void* x, DType dtype, int cols, int k, int result_bytes, int lane_shift);
// How many lanes the sorting networks give a row, as a power of two.
int network_lane_shift(DType dtype, int64_t rows, int cols, int slots, bool staged, const Device& device);
constexpr int slots_for(int64_t count) { return count <= 4 ? 4 : static_cast<int>(next_power_of_two(count)); }

struct ShortlistPlan {
  int lane_shift = 0;    // 2^lane_shift lanes share a row.
  int quads = 0;         // Of costs, for each lane. Even.
  int cells = 0;         // Of each lane.
  int capacity = 0;      // Of the list.
  int unit = 4;          // Bytes of one copy to shared memory.
  int copied_bytes = 0;  // Of a row. The rest goes an element at a time.
  // In a row's shared memory, in bytes.
  int step_bytes = 0;  // Between a lane's quads.
  int lists_at = 0, count_at = 0, own_at = 0, pitch = 0;
};

struct ShortlistNeeds {
  const void* x;
  int64_t stride_bytes;
  int row_bytes;
  int costs, k;
  int spare_entries = 0;  // Until the caller selects.
  int own_bytes = 0;      // Throughout.
};

ShortlistPlan plan_shortlist(const ShortlistNeeds& needs, int lane_shift);

// The threads that hold a row: 2^lane_shift lanes of a warp, or else whole blocks.
struct Holding {
  int lane_shift = 0;
  int blocks = 1;
  int list_bytes = 0;  // Of a block's selected positions.
  int bin_bytes = 0;
};

inline constexpr int kBins = 256;
// Whether a wide team finds its threshold by histograms. 16-bit values take few enough rounds of counting.
constexpr bool has_bins(DType dtype) { return dtype == DType::fp32; }

// Makes room in the grid's shared memory for a HeldRow whose lists have `listed` positions in all.
Holding reserve_held_row(Grid& grid, bool with_bins, int lane_shift, int64_t listed);

// The gradient of a selection.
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
inline constexpr int kSortPerThread = 8, kShortSortPerThread = 4;

struct SortPlan {
  bool single = false;  // One launch, in which each block counts everything for itself.
  int per_thread = kSortPerThread;
  int segments = 1;
  Grid parts, columns;
};

ScatterPlan plan(const Scatter& args, const Device& device);
// The name of an entry of its tuning table, or null past the end.
const char* scatter_variant(int index);
// `padding` counts the entries that are written besides the sorted ones.
SortPlan plan_sort(int64_t count, int cols, int64_t padding, const Device& device);
// On any GPU, so that a workspace does not depend on it.
int64_t most_sort_segments(int64_t count);

}  // namespace warpgauge::select
