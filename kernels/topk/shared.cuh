// What the top-k kernels share: argument checks, padding rows and the way out for results.
#pragma once

#include "common/launch.cuh"
#include "common/ranking.cuh"
#include "common/warp.cuh"
#include "topk/plan.h"

namespace warpgauge::topk {

template <class Args>
Status check_sizes(const Args& args) {
  if (args.cols < 1) return invalid("cols must be at least 1");
  if (args.k < 1 || args.k > args.cols) return invalid("k must be from 1 to cols");
  if (args.rows < 0 || args.n_rows.on_host < 0) return invalid("rows and n_rows must not be negative");
  if (args.x_stride != 0 && args.x_stride < args.cols) return invalid("x_stride is smaller than cols");
  return check_type(args.dtype);
}

// Indices of either type, or none.
struct Indices {
  const int16_t* narrow;
  const int32_t* wide;

  __host__ __device__ bool exist() const { return narrow != nullptr || wide != nullptr; }
  __device__ int operator[](int64_t at) const { return narrow != nullptr ? narrow[at] : wide[at]; }

  Status check(int cols) const {
    if (narrow != nullptr && wide != nullptr) return invalid("give int16 or int32 indices, not both");
    return narrow != nullptr && cols > kTopkMostCols ? invalid("more than 32767 columns need int32 indices") : Status{};
  }
};

// One destination's values and indices, from the slot `first` on.
template <class T>
struct RowOutputs {
  T* values;
  bool is_narrow;
  void* indices;

  __device__ RowOutputs(const TopkOutputs& out, int64_t first)
      : values(static_cast<T*>(out.y_vals) + first),
        is_narrow(out.y_indx != nullptr),
        indices(is_narrow ? static_cast<void*>(out.y_indx + first) : out.y_indx32 + first) {}

  __device__ void store(int place, int col, T value) const {
    values[place] = value;
    if (is_narrow)
      static_cast<int16_t*>(indices)[place] = col;
    else
      static_cast<int32_t*>(indices)[place] = col;
  }
};

__device__ inline int64_t count_valid(const ValidRows& n_rows, int64_t rows) {
  const int64_t valid = min(rows, n_rows.on_host);
  return n_rows.on_device == nullptr ? valid : min(valid, int64_t{*n_rows.on_device});
}

// The columns that a row has. A padding row has none.
__device__ inline int length_of(const TopkForward& args, int64_t row) {
  if (row >= count_valid(args.n_rows, args.rows)) return 0;
  return args.lengths == nullptr ? args.cols : min(max(args.lengths[row], 0), args.cols);
}

struct Selection {
  TopkForward args;
  ForwardPlan plan;
  TopkOutputs destinations[kTopkMostRanks];  // Each already points at this rank's first row.
  int destination_count;
  int64_t bitmatrix_stride;
  bool packed;  // A row's results may be stored as whole vectors.

  template <class T>
  __device__ void write_slot(int64_t row, int place, int col, float value) const {
#pragma unroll 1
    for (int to = 0; to < destination_count; ++to)
      RowOutputs<T>(destinations[to], row * args.k).store(place, col, value);
  }

  __device__ void write_word(int64_t row, int word, uint32_t marks) const {
#pragma unroll 1
    for (int to = 0; to < destination_count; ++to) destinations[to].bitmatrix[word * bitmatrix_stride + row] = marks;
  }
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

  __device__ uint32_t& word(int row, int index) const {
    return dynamic_shared<uint32_t>()[(index << row_shift_) + row];
  }
  __device__ void mark(int row, int col) const { atomicOr(&word(row, col >> 5), 1U << (col & 31)); }

  __device__ void write(const Selection& p, int first_word = 0) const {
    __syncthreads();
    const int64_t row = (int64_t{blockIdx.x} << row_shift_) + (threadIdx.x & ((1 << row_shift_) - 1));
    if (row >= p.args.rows) return;
#pragma unroll 1
    for (int to = 0; to < p.destination_count; ++to) {
#pragma unroll 1
      for (int at = threadIdx.x; at < count_; at += blockDim.x) {
        p.destinations[to].bitmatrix[(first_word + (at >> row_shift_)) * p.bitmatrix_stride + row] =
            dynamic_shared<uint32_t>()[at];
      }
    }
  }

 private:
  int row_shift_;
  int count_;
};

}  // namespace warpgauge::topk
