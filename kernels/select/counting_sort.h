// A stable sort of flat positions by column.
#pragma once

#include "select/indices.h"

namespace warpgauge::select {

// Indices out of range are left out. `col_sum`, `places`, and `block_cols` with `end`, are optional.
struct SortTables {
  int64_t count = 0;
  int cols = 0;
  Indices indices{};
  int block = 1;              // Each column's run is padded to a multiple of this.
  int32_t* sorted = nullptr;  // (capacity): positions, and `filler` in all other places
  int64_t capacity = 0;
  int filler = -1;
  int32_t* col_sum = nullptr;
  int32_t* places = nullptr;      // (count): where each position went, or -1
  int32_t* block_cols = nullptr;  // (capacity / block): each block's column, or -1
  int32_t* end = nullptr;         // (1): where the last run ends
};

size_t counting_sort_workspace(int64_t count, int cols);
// The sizes are already checked.
Status counting_sort(const SortTables& tables, Workspace workspace, Stream stream);

}  // namespace warpgauge::select
