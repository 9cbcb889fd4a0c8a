// What plans are made of: statuses, size arithmetic, tuning tables and grids. Needs no CUDA.
#pragma once

#include <cstring>
#include <iterator>

#include "common/device.h"
#include "warpgauge/common.h"

#ifdef __CUDACC__
#define WARPGAUGE_HOST_DEVICE __host__ __device__
#else
#define WARPGAUGE_HOST_DEVICE
#endif

namespace warpgauge {

inline constexpr int kWarp = 32;

inline Status launched(const char* kernel) { return {Status::Code::ok, kernel}; }
inline Status nothing_to_do() { return launched("none"); }
inline Status invalid(const char* why) { return {Status::Code::invalid_argument, why}; }
inline Status unsupported(const char* why) { return {Status::Code::unsupported, why}; }
inline Status unknown_variant() { return invalid("the tuning table has no such variant"); }

WARPGAUGE_HOST_DEVICE constexpr int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }
WARPGAUGE_HOST_DEVICE constexpr int64_t round_up(int64_t count, int64_t step) { return ceil_div(count, step) * step; }

constexpr int64_t next_power_of_two(int64_t count) {
  int64_t power = 1;
  while (power < count) power *= 2;
  return power;
}

WARPGAUGE_HOST_DEVICE constexpr int size_of(DType dtype) { return dtype == DType::fp32 ? 4 : 2; }

// Null counts as aligned.
template <class... Pointers>
WARPGAUGE_HOST_DEVICE bool aligned_to(size_t bytes, Pointers... pointers) {
  return (reinterpret_cast<uintptr_t>(pointers) | ...) % bytes == 0;
}

template <class... Pointers>
bool all_present(Pointers... pointers) {
  return ((pointers != nullptr) && ...);
}

inline Status check_workspace(Workspace workspace, size_t needed) {
  if (needed > 0 && (workspace.data == nullptr || workspace.bytes < needed)) {
    return {Status::Code::workspace_too_small, "the workspace is smaller than its size query asks for"};
  }
  return needed == 0 || aligned_to(16, workspace.data) ? Status{}
                                                       : invalid("the workspace must be aligned to 16 bytes");
}

template <class Entry, size_t kCount>
const Entry* find_variant(const Entry (&table)[kCount], const char* name) {
  for (const Entry& entry : table) {
    if (std::strcmp(entry.name, name) == 0) return &entry;
  }
  return nullptr;
}

template <class Entry, size_t kCount>
const char* variant_name(const Entry (&table)[kCount], int index) {
  return index >= 0 && index < static_cast<int>(kCount) ? table[index].name : nullptr;
}

// The count of rows that choices go by.
inline int64_t planned_rows(int64_t rows, const Device& device) { return device.batch_invariant ? INT32_MAX : rows; }

struct Grid {
  int64_t blocks = 1;
  int threads = 256;
  int64_t shared_bytes = 0;
  int cluster = 1;
  // The blocks may start while the stream's previous kernel drains. The kernel must call await_previous_kernel first.
  bool early_start = false;
};

// Kernels that have much dynamic shared memory keep their static part below this.
inline constexpr int kStaticShared = 1024;

inline Status check_grid(const Grid& grid, const Device& device) {
  if (grid.blocks > INT32_MAX) return unsupported("the case needs more than 2^31 blocks");
  if (grid.shared_bytes > device.shared_bytes - kStaticShared)
    return unsupported("this GPU has too little shared memory for the kernel");
  return grid.threads <= 1024 && grid.cluster <= device.largest_cluster
             ? Status{}
             : unsupported("this GPU cannot run the kernel's blocks");
}

}  // namespace warpgauge
