// Softmax, in either direction, of dense narrow rows that are not whole vectors.
//
// A block moves a run of rows to and from shared memory as one flat, aligned range, so that global memory sees only
// whole vectors. In between, a few lanes take each row element by element.
#pragma once

#include "softmax/row_kernel.cuh"

namespace warpgauge::softmax {

// The elements of a row in shared memory that belong to this lane.
template <class T, int kMost>
class Elements {
 public:
  using Values = float[kMost];

  __device__ Elements(const Rows& p, int row, bool exists)
      : first_(row * static_cast<int>(p.cols) + (threadIdx.x & (p.lanes - 1))),
        left_(exists ? static_cast<int>(p.cols) - (threadIdx.x & (p.lanes - 1)) : 0),
        count_(p.per_thread),
        lanes_(p.lanes),
        turn_(row % kBatch) {}

  __device__ void load(Values& values, const T* tile, float filler) const {
    for_each([&](int i) { values[i] = offset(i) < left_ ? float(tile[first_ + offset(i)]) : filler; });
  }

  template <class Value>
  __device__ void store(T* tile, Value value) const {
    for_each([&](int i) {
      if (offset(i) < left_) tile[first_ + offset(i)] = T(value(i));
    });
  }

  template <class Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll
    for (int first = 0; first < kMost; first += kBatch) {
      if (first >= count_) break;
#pragma unroll
      for (int i = first; i < first + kBatch; ++i) visit(i);
    }
  }

 private:
  static constexpr int kBatch = 4;

  // Neighbouring rows go through a batch in different orders, or widths near 128 bytes would share their banks.
  __device__ int offset(int i) const { return (i / kBatch * kBatch + (i % kBatch ^ turn_)) * lanes_; }

  int first_, left_, count_, lanes_, turn_;
};

template <class T, int kMost>
__device__ void transform_row(Forward<T> /*direction*/, const Elements<T, kMost>& mine, T* tile, int /*pitch*/,
                              int lanes) {
  typename Elements<T, kMost>::Values x;
  mine.load(x, tile, -INFINITY);
  float maximum = -INFINITY, sum = 0;
  mine.for_each([&](int i) { maximum = fmaxf(maximum, x[i]); });
  maximum = lanes_max(maximum, lanes);
  mine.for_each([&](int i) { sum += x[i] = fast_exp(x[i] - maximum); });
  const float scale = __frcp_rn(lanes_sum(sum, lanes));
  mine.store(tile, [&](int i) { return x[i] * scale; });
}

template <class T, int kMost>
__device__ void transform_row(Backward<T> /*direction*/, const Elements<T, kMost>& mine, T* tile, int pitch,
                              int lanes) {
  typename Elements<T, kMost>::Values y, dy;
  mine.load(y, tile, 0);
  mine.load(dy, tile + pitch, 0);
  float dot = 0;
  mine.for_each([&](int i) { dot += y[i] * dy[i]; });
  dot = lanes_sum(dot, lanes);
  mine.store(tile, [&](int i) { return y[i] * (dy[i] - dot); });
}

template <class Pass, int kMost>
__global__ void __launch_bounds__(kTileThreads, Pass::kInputs* kMost <= kTileMostPerLane ? 8 : 4)
    tile_kernel(const Rows p) {
  using T = typename Pass::T;
  constexpr int kSize = Vector<T>::kSize;
  T* const tile = dynamic_shared<T>();
  const int64_t first_row = int64_t{blockIdx.x} * p.tile_rows;
  const int rows = min(p.rows - first_row, int64_t{p.tile_rows});
  const int count = rows * p.cols, pitch = p.tile_rows * p.cols;
  const int whole = count / kSize * kSize;
  const int last = whole + threadIdx.x;  // Only the last tile can end inside a vector.
  await_previous_kernel();
#pragma unroll
  for (int input = 0; input < Pass::kInputs; ++input) {
    const T* from = static_cast<const T*>(p.in[input]) + first_row * p.cols;
    for (int at = threadIdx.x * kSize; at < whole; at += kTileThreads * kSize)
      __pipeline_memcpy_async(tile + input * pitch + at, from + at, 16);
    if (last < count) tile[input * pitch + last] = from[last];
  }
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();

  const int shift = __ffs(p.lanes) - 1;
#pragma unroll 1
  for (int first = 0; first < rows; first += kTileThreads >> shift) {
    const int row = first + (threadIdx.x >> shift);
    transform_row(Pass{}, Elements<T, kMost>(p, row, row < rows), tile, pitch, p.lanes);
  }
  __syncthreads();

  T* const to = static_cast<T*>(p.out) + first_row * p.cols;
  for (int at = threadIdx.x * kSize; at < whole; at += kTileThreads * kSize) Vector<T>::load(tile + at).store(to + at);
  if (last < count) to[last] = tile[last];
}

}  // namespace warpgauge::softmax
