// out[row] = map(reduce(in[row]), in[row]) for (rows, cols) matrices.
//
// A row stays on chip between the reduction and the map, so each element is read once. A row belongs to a few lanes,
// a block or a cluster of blocks. Its vectors are cut at the output's aligned addresses, so odd widths need scalar
// accesses only at their two ends.
#pragma once

#include <cuda_pipeline.h>

#include "common/launch.cuh"
#include "softmax/passes.cuh"
#include "softmax/plan.h"

namespace warpgauge::softmax {

struct Rows : Matrices, Division {};

// The vectors of one row that belong to this thread.
template <class Pass, bool kRagged>
class Share {
 public:
  using T = typename Pass::T;
  using In = Operands<T, Pass::kInputs>;
  static constexpr int kSize = Vector<T>::kSize;

  __device__ explicit Share(const Rows& p) : step_(p.lanes * kSize) {
    const bool shared_block = p.lanes <= kWarp;
    const int shift = __ffs(shared_block ? p.lanes : p.cluster) - 1;
    const int64_t row = shared_block ? (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> shift : blockIdx.x >> shift;
    const int lane = shared_block ? threadIdx.x & (p.lanes - 1) : threadIdx.x;
    T* out = static_cast<T*>(p.out) + row * p.out_stride;
    const int skew = kRagged ? (reinterpret_cast<uintptr_t>(out) & (p.frame_bytes - 1)) / sizeof(T) : 0;
    const int64_t start = int64_t{blockIdx.x & (p.cluster - 1)} * p.per_thread * step_ + lane * kSize - skew;
    out_ = out + start;
#pragma unroll
    for (int input = 0; input < Pass::kInputs; ++input)
      in_[input] = static_cast<const T*>(p.in[input]) + row * p.in_stride[input] + start;
    before_ = start < 0 ? -start : 0;
    left_ = row < p.rows ? p.cols - start : 0;
  }

  __device__ bool has(int index) const { return offset(index) < left_; }
  __device__ bool is_whole(int index) const {
    return !kRagged || (offset(index) >= before_ && offset(index) + kSize <= left_);
  }
  __device__ const T* source(int input, int index) const { return in_[input] + offset(index); }
  __device__ bool is_direct(int input, int index) const {
    return !kRagged || (is_whole(index) && aligned_to(16, in_[input]));
  }

  __device__ bool has_aligned_inputs() const { return !kRagged || aligned_to(16, in_[0], in_[Pass::kInputs - 1]); }
  __device__ bool is_direct(int index) const { return is_whole(index) && has_aligned_inputs(); }

  __device__ Vector<T> load(int input, int index) const {
    if (is_direct(input, index)) return Vector<T>::load(source(input, index));
    return Vector<T>::gather(source(input, index), first(index), last(index), Pass::kFiller);
  }

  __device__ In load(int index) const {
    In in;
#pragma unroll
    for (int input = 0; input < Pass::kInputs; ++input) in.of[input] = load(input, index);
    return in;
  }

  __device__ void store(int index, const Vector<T>& vector) const {
    if constexpr (!kRagged)
      vector.store(out_ + offset(index));
    else if (is_whole(index) &&
             aligned_to(16,
                        out_))  // The compiler would split a plain store in four, to share code with the other branch.
      __stwb(reinterpret_cast<uint4*>(out_ + offset(index)), bit_cast<uint4>(vector));
    else
      vector.scatter(out_ + offset(index), first(index), last(index));
  }

 private:
  __device__ int64_t offset(int index) const { return int64_t{index} * step_; }
  __device__ int first(int index) const { return max(before_ - offset(index), int64_t{0}); }
  __device__ int last(int index) const { return min(left_ - offset(index), int64_t{kSize}); }

  const T* in_[Pass::kInputs];
  T* out_;
  int64_t left_;  // Elements from this thread's first vector to the row's end.
  int before_;    // Elements from there to the row's start.
  int step_;
};

// A holder keeps a share between the passes. for_each calls `visit(index, operands)` on each vector.
template <class Share, int kVectors>
struct InRegisters {
  const Share& share;
  typename Share::In held[kVectors];

  __device__ InRegisters(const Share& mine, int /*count*/) : share(mine) {
#pragma unroll
    for (int index = 0; index < kVectors; ++index) {
      if (share.has(index)) held[index] = share.load(index);
    }
  }

  template <class Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll
    for (int index = 0; index < kVectors; ++index) {
      if (share.has(index)) visit(index, held[index]);
    }
  }
};

// Each thread reads back only what it copied, so no barrier is needed.
template <class Share>
struct InSharedMemory {
  using In = typename Share::In;
  static constexpr int kInputs = sizeof(In) / 16;
  const Share& share;
  int count = 0;

  __device__ uint4* slot(int input, int index) const {
    return dynamic_shared<uint4>() + (index * kInputs + input) * blockDim.x + threadIdx.x;
  }

  __device__ InSharedMemory(const Share& mine, int most) : share(mine) {
    for (; count < most && share.has(count); ++count) {
      if (!share.is_direct(count)) continue;
#pragma unroll
      for (int input = 0; input < kInputs; ++input)
        __pipeline_memcpy_async(slot(input, count), share.source(input, count), 16);
    }
    __pipeline_commit();
    // A thread waits for these loads, and its whole cluster for it, so they come after the copies have started.
    const int step = share.has_aligned_inputs() ? max(count - 1, 1) : 1;
    for (int index = 0; index < count; index += step) {
      if (share.is_direct(index)) continue;
      const In in = share.load(index);
#pragma unroll
      for (int input = 0; input < kInputs; ++input) in.of[input].store(slot(input, index));
    }
    __pipeline_wait_prior(0);
  }

  template <class Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll 4
    for (int index = 0; index < count; ++index) {
      In in;
#pragma unroll
      for (int input = 0; input < kInputs; ++input) in.of[input] = Vector<typename Share::T>::load(slot(input, index));
      visit(index, in);
    }
  }
};

// Reads the row again for each pass.
template <class Share>
struct InGlobalMemory {
  static constexpr int kBatch = 4;
  const Share& share;
  int count;

  __device__ InGlobalMemory(const Share& mine, int most) : share(mine), count(most) {}

  template <class Visit>
  __device__ void for_each(Visit visit) const {
    for (int first = 0; first < count; first += kBatch) {
      typename Share::In batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < count && share.has(first + i)) batch[i] = share.load(first + i);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < count && share.has(first + i)) visit(first + i, batch[i]);
      }
    }
  }
};

template <class Pass>
__device__ Pass reduce_saved(const float2* saved, int count) {
  Pass total = lane_id() < count ? Pass::restore(saved[lane_id()]) : Pass{};
  total.reduce_lanes(kWarp);
  return total;
}

// From threads to warp to block to cluster. Every thread of the row gets the same total.
template <class Pass>
__device__ Pass reduce_row(Pass total, const Rows& p, cluster::Inbox& inbox) {
  __shared__ float2 of_warps[kWarp];
  total.reduce_lanes(p.lanes);
  if (p.lanes <= kWarp) return total;
  if (lane_id() == 0) of_warps[warp_id()] = total.save();
  __syncthreads();
  total = reduce_saved<Pass>(of_warps, p.lanes / kWarp);
  if (p.cluster > 1) {
    __shared__ float2 of_blocks[kWarp];
    cluster::wait();  // Every block has started, so its shared memory exists.
    float2& place = of_blocks[blockIdx.x & (p.cluster - 1)];
    if (threadIdx.x < p.cluster) {
      inbox.send(&place.x, __float_as_uint(total.save().x), threadIdx.x);
      inbox.send(&place.y, __float_as_uint(total.save().y), threadIdx.x);
    }
    inbox.receive(2 * p.cluster, 0);
    total = reduce_saved<Pass>(of_blocks, p.cluster);
  }
  return total;
}

template <class Pass, class Share, class Holder>
__global__ void __launch_bounds__(512) row_kernel(const Rows p) {
  __shared__ cluster::Inbox inbox;
  if (p.cluster > 1) inbox.open(), cluster::arrive();
  const Share share(p);
  await_previous_kernel();
  const Holder holder(share, p.per_thread);
  Pass partial;
  holder.for_each([&](int, const auto& in) { partial.add(in); });
  const auto map = reduce_row(partial, p, inbox).mapper();
  holder.for_each([&](int index, const auto& in) { share.store(index, map(in)); });
}

}  // namespace warpgauge::softmax
