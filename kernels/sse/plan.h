// The choice of kernel, as a pure function of the arguments and the GPU.
#pragma once

#include "common/planning.h"
#include "warpgauge/sse.h"

namespace warpgauge::sse {

inline constexpr int kForwardWarps = 4;
inline constexpr int kMostThreads = 512;
inline constexpr int kHalfWarp = kWarp / 2;

// Heads are contiguous in every partition, so a token is flat rows of these widths.
WARPGAUGE_HOST_DEVICE inline int64_t key_width(const SseShape& shape) { return shape.heads * shape.key_dim; }
WARPGAUGE_HOST_DEVICE inline int64_t value_width(const SseShape& shape) { return shape.heads * shape.value_dim; }
WARPGAUGE_HOST_DEVICE inline int64_t gate_width(const SseShape& shape) {
  return shape.g_like_v ? value_width(shape) : key_width(shape);
}

// How a token's expansion of one tensor is divided among warps.
struct Split {
  unsigned pieces = 1;  // Of a row.
  unsigned groups = 1;  // Of partitions.
  int group_size = 1;
  unsigned burst = 0;  // Tokens whose input is fetched together: a power of two, or 0 for no such fetch.
};

struct Plan {
  Status status;  // Its detail names the variant.
  Grid grid;
  bool vectors = false;  // A chunk is 16 bytes, and not one element.
  int lanes = kWarp;     // That share a row. Parts of a warp take a tensor each forwards, and a token backwards.
  // For the forward pass.
  int most_loads = 0;  // Chunks in a lane's registers.
  Split split;
  // For the backward pass.
  int ahead = 0;  // Tokens from a block's own to the one that it prefetches, or 0 for none.
};

// The arguments are checked, and have tokens.
Plan plan(const SseForward& args, const Device& device);
Plan plan(const SseBackward& args, const Device& device);

}  // namespace warpgauge::sse
