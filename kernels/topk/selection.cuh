// What the top-k kernels share: their arguments and the way out for results.
#pragma once

#include "select/rows.cuh"
#include "topk/plan.h"

namespace warpgauge::topk {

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

// The columns that a row has. A padding row has none.
__device__ inline int length_of(const TopkForward& args, int64_t row) {
  if (row >= count_valid(args.n_rows, args.rows)) return 0;
  return args.lengths == nullptr ? args.cols : min(max(args.lengths[row], 0), args.cols);
}

struct Selection {
  TopkForward args;
  TopkOutputs destinations[kTopkMostRanks];  // Each already points at this rank's first row.
  int destination_count;
  int64_t bitmatrix_stride;
  bool packed;  // A row's results may be stored as whole vectors.

  __host__ __device__ bool has_bits() const { return args.out.bitmatrix != nullptr; }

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

  // Only this GPU writes these rows, so its own atomics serve in a peer's memory too.
  __device__ void set_bit(int64_t row, unsigned col) const {
#pragma unroll 1
    for (int to = 0; to < destination_count; ++to)
      atomicOr(destinations[to].bitmatrix + col / 32 * bitmatrix_stride + row, 1U << col % 32);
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
