// The choice of kernel, as a pure function of the arguments and the GPU.
#pragma once

#include "common/planning.h"

namespace warpgauge::softmax {

inline constexpr int kTileThreads = 128;
inline constexpr int kTileMostPerLane = 40;

// Either direction's matrices. The forward pass names its input twice.
struct Matrices {
  const void* in[2];
  int64_t in_stride[2];
  void* out;
  int64_t out_stride;
  int64_t rows;
  int64_t cols;
};

struct Arguments : Matrices {
  DType dtype;
  int inputs;
  const char* variant;
};

struct Division {
  int lanes = 1;         // Threads of a block that share a row: a power of two up to 32, or the whole block.
  int cluster = 1;       // Blocks that share a row.
  int per_thread = 0;    // Vectors that each thread handles, or in a tile elements.
  int frame_bytes = 16;  // The alignment at which a row's first vector starts. At 1 it starts with the row.
  int tile_rows = 0;
};

// Where a row stays between the reduction and the map.
enum class Holding { registers, shared_memory, two_pass, tile };

struct Plan {
  Status status;  // Its detail names the variant.
  Holding holding = Holding::registers;
  bool ragged = false;  // Some row starts or ends inside a vector.
  Division division;
  Grid grid;
};

// The arguments are checked, not empty, and their strides set.
Plan plan(const Arguments& args, const Device& device);

}  // namespace warpgauge::softmax
