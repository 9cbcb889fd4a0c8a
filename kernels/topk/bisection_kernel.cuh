// Top-k for any k, of rows that fit in the registers of a team.
//
// Each thread holds a run of neighbouring columns. Counting what lies above a threshold costs one instruction an
// element, so the k-th largest value is found by a search, in about six rounds for logits. Runs lie in the order of
// the threads, so a running sum tells each which ties are its own and where its results go.
#pragma once

#include <cuda_pipeline.h>

#include "topk/search.cuh"
#include "topk/team.cuh"

namespace warpgauge::topk {

template <class T, bool kWide>
class Bisection {
 public:
  __device__ explicit Bisection(const Selection& p)
      : p_(p),
        team_(p.plan, dynamic_shared<char>() + blockDim.x * kRunBytes + p.plan.list_bytes),
        row_(kWide ? blockIdx.x / team_.blocks() : (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> shift()) {}

  __device__ void run() {
    await_previous_kernel();
    const int length = length_of(p_.args, row_);
    const int wanted = min(p_.args.k, length);
    load(length);
    team_.await_members();
    const int top = team_.largest(run_.top_level());
    const Marks marks = select(top, wanted);
    if (p_.plan.bits != Bits::none && row_ < p_.args.rows) write_marks(marks);
    const Prefix places = team_.prefix(__popcll(marks));
    list_columns(marks, places.mine - places.block_start);
    team_.sync_block();
    write_slots(places.block_start, places.block_end - places.block_start, Level::value(top));
    if (row_ >= p_.args.rows) return;
#pragma unroll 1
    for (int place = wanted + first_run() + team_.lane(); place < p_.args.k; place += team_.blocks() * team_.lanes())
      p_.write_slot<T>(row_, place, -1, 0);
  }

 private:
  using Level = Levels<T>;
  using Marks = typename Run<T>::Marks;
  static constexpr int kCols = Run<T>::kCols, kParts = Run<T>::kParts, kSize = Vector<T>::kSize;

  __device__ int shift() const { return p_.plan.lane_shift; }
  // The row's first run in this block, and the thread that has it.
  __device__ int first_run() const { return team_.block() * team_.lanes(); }
  __device__ int first_thread() const { return threadIdx.x - team_.lane(); }

  // Each thread's parts are in another order, which keeps neighbours out of each other's banks.
  __device__ static T* part_of(unsigned thread, unsigned part) {
    return dynamic_shared<T>() + (thread * kParts + (part ^ thread % kParts)) * kSize;
  }

  __device__ uint16_t* list() const {
    return reinterpret_cast<uint16_t*>(dynamic_shared<char>() + blockDim.x * kRunBytes) +
           (kWide ? 0 : (threadIdx.x >> shift()) * p_.args.k);
  }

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
      const int col =
          (kWide ? first_run() + owner(i) : owner(i) & (team_.lanes() - 1)) * kCols + lane_id() % kParts * kSize;
      return Source{static_cast<const T*>(p_.args.x) + row * p_.args.x_stride + col,
                    (kWide ? length : __shfl_sync(kAllLanes, length, owner(i))) - col};
    };
    if (p_.plan.ragged) {
#pragma unroll 1
      for (int first = 0; first < kParts; first += kParts / 2) {
        Vector<T> loaded[kParts / 2];
#pragma unroll
        for (int i = 0; i < kParts / 2; ++i) {
          const auto [from, left] = source(first + i);
          loaded[i] = Vector<T>::gather(from, 0, left, -INFINITY);
        }
#pragma unroll
        for (int i = 0; i < kParts / 2; ++i) loaded[i].store(part_of(owner(first + i), lane_id() % kParts));
      }
    } else {
      bool cut = false;
#pragma unroll
      for (int i = 0; i < kParts; ++i) {
        const auto [from, left] = source(i);
        if (left >= kSize) __pipeline_memcpy_async(part_of(owner(i), lane_id() % kParts), from, 16);
        cut |= left < kSize;
      }
      __pipeline_commit();
#pragma unroll 1
      for (int i = __any_sync(kAllLanes, cut) ? 0 : kParts; i < kParts; ++i) {
        const auto [from, left] = source(i);
        if (left < kSize) Vector<T>::gather(from, 0, left, -INFINITY).store(part_of(owner(i), lane_id() % kParts));
      }
      __pipeline_wait_prior(0);
    }
    __syncwarp();
#pragma unroll
    for (int part = 0; part < kParts; ++part) run_.parts[part] = Vector<T>::load(part_of(threadIdx.x, part));
  }

  __device__ Marks select(int top, int wanted) {
    Search<T> search(top, wanted);
    while (team_.any_neighbour(search.is_open())) {
      const int level = search.next_try();
      const int count = team_.sum(run_.count_above(level));
      if (kWide || search.is_open()) search.narrow(level, count);
    }
    const Marks marks = run_.marks_above(search.high);
    if (!team_.any_neighbour(search.above < wanted)) return marks;
    const Marks tied = run_.marks_above(search.low) & ~marks;
    return marks | lowest_bits(tied, wanted - search.above - team_.prefix(__popcll(tied)).mine);
  }

  __device__ static Marks lowest_bits(Marks bits, int count) {
    Marks rest = count >= __popcll(bits) ? 0 : bits;
#pragma unroll 1
    for (; rest != 0 && count > 0; --count) rest &= rest - 1;
    return bits ^ rest;
  }

  // Threads select different numbers of columns. The list shares the rest of the work evenly, and coalesces the stores.
  __device__ void list_columns(Marks marks, int place) const {
    uint16_t* next = list() + place;
#pragma unroll
    for (int first = 0; first < kCols; first += 32) {
#pragma unroll 1
      for (uint32_t left = marks >> first; left != 0; left &= left - 1)
        *next++ = team_.lane() * kCols + first + __ffs(left) - 1;
    }
  }

  __device__ void write_slots(int first_place, int count, float maximum) {
    const auto value_at = [&](unsigned col) -> float {
      return part_of(first_thread() + col / kCols, col % kCols / kSize)[col % kSize];
    };
    float scale = 0;
    if (p_.args.apply_softmax) {
#pragma unroll 1
      for (int at = team_.lane(); at < count; at += team_.lanes()) scale += fast_exp(value_at(list()[at]) - maximum);
      scale = fast_reciprocal(team_.sum(scale));
    }
#pragma unroll 1
    for (int to = 0; to < p_.destination_count; ++to) {
      const RowOutputs<T> out(p_.destinations[to], row_ * p_.args.k + first_place);
#pragma unroll 1
      for (int at = team_.lane(); at < count; at += team_.lanes()) {
        const int col = list()[at];
        const float value = value_at(col);
        out.store(at, first_run() * kCols + col, p_.args.apply_softmax ? fast_exp(value - maximum) * scale : value);
      }
    }
  }

  __device__ void write_marks(Marks marks) const {
#pragma unroll
    for (int first = 0; first < kCols; first += 32) {
      const int col = (first_run() + team_.lane()) * kCols + first;
      if (col < p_.args.cols) p_.write_word(row_, col / 32, marks >> first);
    }
  }

  const Selection& p_;
  Team<kWide> team_;
  const int64_t row_;
  Run<T> run_;
};

template <class T, bool kWide>
__global__ void __launch_bounds__(kMostRunThreads) bisection_kernel(const __grid_constant__ Selection p) {
  Bisection<T, kWide>(p).run();
}

}  // namespace warpgauge::topk
