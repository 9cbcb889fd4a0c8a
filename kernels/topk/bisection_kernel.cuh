// Top-k for any k, of rows that fit in the registers of a team.
#pragma once

#include <cuda_pipeline.h>

#include "topk/held_slots.cuh"

namespace warpgauge::topk {

template <class T, bool kWide>
class Bisection {
 public:
  __device__ Bisection(const Selection& p, const BisectionPlan& plan)
      : p_(p),
        plan_(plan),
        held_(plan.holding),
        row_(kWide ? blockIdx.x / held_.team.blocks() : (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> shift()) {}

  __device__ void run() {
    const int first_col = (held_.first_run() + held_.team.lane()) * kCols;
    if (kWide && first_col < p_.args.cols)
      prefetch(static_cast<const T*>(p_.args.x) + row_ * p_.args.x_stride + first_col);
    await_previous_kernel();
    const int length = length_of(p_.args, row_);
    const int wanted = min(p_.args.k, length);
    load(length);
    held_.team.await_members();
    const auto marks = held_.select(wanted);
    if (p_.has_bits() && row_ < p_.args.rows) write_marks(marks);
    uint16_t* list = Held::lists() + (kWide ? 0 : (threadIdx.x >> shift()) * p_.args.k);
    write_slots<T>(p_, held_.team, held_, row_, list, held_.list_positions(marks, list),
                   [&](int position) { return held_.first_run() * kCols + position; });
    if (row_ < p_.args.rows) write_unused_slots(p_, held_, row_, wanted);
  }

 private:
  using Held = HeldRow<T, kWide>;
  static constexpr int kCols = Held::kCols, kParts = Held::kParts, kSize = Held::kSize;

  __device__ int shift() const { return plan_.holding.lane_shift; }

  // A warp reads its runs in address order, and passes them through shared memory to their threads. Columns past the
  // row's length read as -inf, and lose ties by their index.
  __device__ void load(int length) {
    struct Source {
      const T* from;
      int left;
    };
    const auto owner = [](int i) { return warp_id() * kWarp + i * kWarp / kParts + lane_id() / kParts; };
    const auto source = [&](int i) {
      const int64_t row = kWide ? row_ : row_ + (owner(i) >> shift()) - static_cast<int>(threadIdx.x >> shift());
      const int col = (kWide ? held_.first_run() + owner(i) : owner(i) & (held_.team.lanes() - 1)) * kCols +
                      lane_id() % kParts * kSize;
      return Source{static_cast<const T*>(p_.args.x) + row * p_.args.x_stride + col,
                    (kWide ? length : __shfl_sync(kAllLanes, length, owner(i))) - col};
    };
    if (plan_.ragged) {
#pragma unroll 1
      for (int first = 0; first < kParts; first += kParts / 2) {
        Vector<T> loaded[kParts / 2];
#pragma unroll
        for (int i = 0; i < kParts / 2; ++i) {
          const auto [from, left] = source(first + i);
          loaded[i] = Vector<T>::gather(from, 0, left, -INFINITY);
        }
#pragma unroll
        for (int i = 0; i < kParts / 2; ++i) loaded[i].store(Held::part_of(owner(first + i), lane_id() % kParts));
      }
    } else {
      bool cut = false;
#pragma unroll
      for (int i = 0; i < kParts; ++i) {
        const auto [from, left] = source(i);
        if (left >= kSize) __pipeline_memcpy_async(Held::part_of(owner(i), lane_id() % kParts), from, 16);
        cut |= left < kSize;
      }
      __pipeline_commit();
#pragma unroll 1
      for (int i = __any_sync(kAllLanes, cut) ? 0 : kParts; i < kParts; ++i) {
        const auto [from, left] = source(i);
        if (left < kSize)
          Vector<T>::gather(from, 0, left, -INFINITY).store(Held::part_of(owner(i), lane_id() % kParts));
      }
      __pipeline_wait_prior(0);
    }
    __syncwarp();
  }

  __device__ void write_marks(typename Held::Marks marks) const {
#pragma unroll
    for (int first = 0; first < kCols; first += 32) {
      const int col = (held_.first_run() + held_.team.lane()) * kCols + first;
      if (col < p_.args.cols) p_.write_word(row_, col / 32, marks >> first);
    }
  }

  const Selection& p_;
  const BisectionPlan& plan_;
  Held held_;
  const int64_t row_;
};

template <class T, bool kWide>
__global__ void __launch_bounds__(kMostRunThreads)
    bisection_kernel(const __grid_constant__ Selection p, const __grid_constant__ BisectionPlan plan) {
  Bisection<T, kWide>(p, plan).run();
}

}  // namespace warpgauge::topk
