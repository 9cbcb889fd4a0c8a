// What the top-k kernels share: argument checks, padding rows and the way out for results.
#pragma once

#include "common/launch.cuh"
#include "common/ranking.cuh"
#include "common/warp.cuh"
#include "warpgauge/topk.h"

namespace warpgauge::topk {

template <class Args>
Status check_sizes(const Args& args) {
  if (args.cols < 1 || args.cols > kTopkMostCols) return invalid("cols must be from 1 to 32767");
  if (args.k < 1 || args.k > args.cols) return invalid("k must be from 1 to cols");
  if (args.rows < 0 || args.n_rows.on_host < 0) return invalid("rows and n_rows must not be negative");
  if (args.x_stride != 0 && args.x_stride < args.cols) return invalid("x_stride is smaller than cols");
  return {};
}

__device__ inline int64_t count_valid(const ValidRows& n_rows, int64_t rows) {
  const int64_t valid = min(rows, n_rows.on_host);
  return n_rows.on_device == nullptr ? valid : min(valid, int64_t{*n_rows.on_device});
}

struct Selection {
  TopkForward args;
  TopkOutputs destinations[kTopkMostRanks];  // Each already points at this rank's first row.
  int destination_count;
  int64_t bitmatrix_stride;
  int lane_shift;          // A row has 2^lane_shift lanes.
  int staged_pitch;        // Bytes between rows copied to shared memory, or 0 to read them in place.
  int row_reciprocal;      // 2^20 / vectors per row, rounded up.
  bool bits_in_registers;  // A row has so few words that each is quicker to compute than to share.
  bool packed;             // A row's results may be stored as whole vectors.
};

// A block's part of the bitmatrix, gathered in shared memory so that it leaves as runs of consecutive rows.
class BitTile {
 public:
  __device__ BitTile(int cols, int row_shift) : row_shift_(row_shift), count_((cols + 31) / 32 << row_shift) {}

  __device__ void clear() const {
#pragma unroll 1
    for (int at = threadIdx.x; at < count_; at += blockDim.x) dynamic_shared<uint32_t>()[at] = 0;
    __syncthreads();
  }

  // The shared memory after the tile.
  __device__ char* end() const { return dynamic_shared<char>() + 4 * count_; }
  __device__ uint32_t& word(int row, int index) const {
    return dynamic_shared<uint32_t>()[(index << row_shift_) + row];
  }
  __device__ void mark(int row, int col) const { atomicOr(&word(row, col >> 5), 1U << (col & 31)); }

  __device__ void write(const Selection& p) const {
    __syncthreads();
    const int64_t row = (int64_t{blockIdx.x} << row_shift_) + (threadIdx.x & ((1 << row_shift_) - 1));
    if (row >= p.args.rows) return;
#pragma unroll 1
    for (int to = 0; to < p.destination_count; ++to) {
#pragma unroll 1
      for (int at = threadIdx.x; at < count_; at += blockDim.x) {
        p.destinations[to].bitmatrix[(at >> row_shift_) * p.bitmatrix_stride + row] = dynamic_shared<uint32_t>()[at];
      }
    }
  }

 private:
  int row_shift_;
  int count_;
};

}  // namespace warpgauge::topk
