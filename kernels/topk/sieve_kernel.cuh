// Top-k of rows that are much wider than k, with a block or a cluster of blocks for each.
//
// In the variant `filter`, filter.cuh tries first. What follows serves any values.
//
// The k largest elements lie in the k stretches of the row that have the largest maxima. So the block keeps only the
// maxima as the row streams past, selects among them, reads those stretches again, and selects among their elements.
// The first selection may keep more stretches than it needs, which saves rounds.
// A stretch is a power of two of vectors.
#pragma once

#include "topk/filter.cuh"
#include "topk/held_slots.cuh"

namespace warpgauge::topk {

template <class T>
class Sieve {
 public:
  __device__ Sieve(const Selection& p, const SievePlan& plan)
      : p_(p),
        plan_(plan),
        held_(plan.holding),
        row_(blockIdx.x / held_.team.blocks()),
        first_col_(held_.team.block() * plan.part * kSize),
        part_(static_cast<const T*>(p.args.x) + row_ * p.args.x_stride + first_col_) {}

  __device__ void run() {
    if (!plan_.filters) clear_runs();
    // The kernel that clears the bits has waited for its own predecessor before it lets this one start.
    if (!p_.has_bits()) await_previous_kernel();
    const int length = length_of(p_.args, row_), wanted = min(p_.args.k, length);
    part_.length = min(int64_t{max(length - first_col_, 0)}, int64_t{plan_.part} * kSize);

    if (plan_.filters) {
      Filter<T> filter(part_, min(part_.vectors_of(length), plan_.part), held_.team, stretches());
      if (filter.find(wanted, plan_.ahead))
        return write(filter, filter.list(wanted, winners()), wanted, [&](int at) { return filter.element_at(at); });
      __syncthreads();
      clear_runs();
    }
    const Marks absent = keep_best_stretches(length);
    write(held_, held_.list_positions(held_.select(wanted, absent), winners()), wanted,
          [&](int position) { return vector_in(position / kSize) * kSize + position % kSize; });
  }

 private:
  using Held = HeldRow<T, true>;
  using Marks = typename Held::Marks;
  static constexpr int kParts = Held::kParts, kSize = Held::kSize;

  // This thread's i-th of the vectors that the block moves at a time.
  __device__ static int slot(int i) { return (warp_id() * kParts + i) * kWarp + lane_id(); }

  template <class Visit>
  __device__ static void for_each_part(Visit visit) {
#pragma unroll
    for (int i = 0; i < kParts; ++i) visit(i, Held::place_of(slot(i) * kSize));
  }

  // This thread's places from one of the block's on.
  __device__ static Marks from_position(int position) {
    const int before = position - static_cast<int>(threadIdx.x) * Held::kCols;
    return before >= Held::kCols ? 0 : ~Marks{0} << max(before, 0);
  }

  __device__ int stretches_of(int vectors) const { return (vectors + per_stretch() - 1) >> shift(); }
  __device__ int shift() const { return plan_.stretch_shift; }
  __device__ int per_stretch() const { return 1 << shift(); }
  __device__ uint16_t* stretches() const { return Held::lists() + p_.args.k; }
  __device__ uint16_t* winners() const { return Held::lists(); }
  __device__ int vector_in(int slot) const {
    return stretches()[slot >> shift()] << shift() | slot & per_stretch() - 1;
  }

  template <class Source, class ElementAt>
  __device__ void write(const Source& source, Prefix places, int wanted, ElementAt element_at) {
    const auto column_of = [&](int position) { return first_col_ + element_at(position) - part_.lead; };
    if (p_.has_bits()) await_previous_kernel();
    write_slots<T>(p_, held_.team, source, row_, winners(), places, column_of);
    write_unused_slots(p_, held_, row_, wanted);
#pragma unroll 1
    for (int place = threadIdx.x; p_.has_bits() && place < places.block_end - places.block_start; place += blockDim.x)
      p_.set_bit(row_, column_of(winners()[place]));
  }

  __device__ static void clear_runs() {
    for_each_part([](int, T* part) { RowPart<T>::lowest().store(part); });
    __syncthreads();
  }

  // Leaves their elements in the runs, and returns this thread's places that hold none.
  __device__ Marks keep_best_stretches(int length) {
    const int vectors = part_.vectors();
    keep_maxima(vectors);
    __syncthreads();
    if (!plan_.filters) held_.team.await_members();

    const int needed = min(p_.args.k, stretches_of(part_.vectors_of(length)));
    const Prefix own =
        held_.list_positions(held_.select(needed, from_position(stretches_of(vectors)), plan_.most_kept), stretches());
    const int kept = own.block_end - own.block_start;
    Vector<T> loaded[kParts];
    part_.load(loaded, [&](int i) { return slot(i) >> shift() < kept ? vector_in(slot(i)) : vectors; });
    for_each_part([&](int i, T* part) { loaded[i].store(part); });
    __syncthreads();
    const bool has_lead = threadIdx.x == 0 && kept > 0 && stretches()[0] == 0;
    return (has_lead ? (1U << part_.lead) - 1 : 0) | from_position(kept * kSize << shift());
  }

  __device__ void keep_maxima(int vectors) const {
#pragma unroll 1
    for (int first = 0; first + warp_id() * kParts * kWarp < vectors; first += kParts * blockDim.x) {
      Vector<T> loaded[kParts];
      if (part_.holds(first, first + slot(kParts - 1))) {
#pragma unroll
        for (int i = 0; i < kParts; ++i)
          loaded[i] = Vector<T>::load(part_.address(first + slot(0)) + i * kWarp * kSize);
      } else {
        part_.load(loaded, [&](int i) { return first + slot(i); });
      }
      uint32_t tops[kParts];
#pragma unroll
      for (int i = 0; i < kParts; ++i) tops[i] = part_.tops_of(loaded[i]);
#pragma unroll 1
      for (int step = 1; step < per_stretch(); step *= 2) {
#pragma unroll
        for (uint32_t& top : tops) top = part_.larger(top, __shfl_xor_sync(kAllLanes, top, step));
      }
      if ((threadIdx.x & per_stretch() - 1) != 0) continue;
      const int own = (first + slot(0)) >> shift(), step = kWarp >> shift(), end = stretches_of(vectors);
#pragma unroll
      for (int i = 0; i < kParts; ++i) {
        const Vector<T> top{{part_.top_of(tops[i])}};
        if (own + i * step < end) top.scatter(Held::place_of(own + i * step), 0, 1);
      }
    }
  }

  const Selection& p_;
  const SievePlan& plan_;
  Held held_;
  const int64_t row_;
  const int first_col_;  // Of this block's part.
  RowPart<T> part_;
};

// A row's words are far apart, so a block that cleared its own would write an eighth of a sector at a time.
__global__ void __launch_bounds__(kClearThreads) clear_bits_kernel(const __grid_constant__ Selection p) {
  const unsigned pieces = (p.args.rows + kClearRows - 1) / kClearRows;
  const unsigned warp = blockIdx.x * (kClearThreads / kWarp) + warp_id(), word = warp / pieces;
  const int64_t first = int64_t{warp % pieces} * kClearRows, end = min(first + kClearRows, p.args.rows);
  await_previous_kernel();
  if (word > (p.args.cols - 1) / 32) return;
#pragma unroll 1
  for (int64_t row = first + lane_id(); row < end; row += kWarp) p.write_word(row, word, 0);
}

template <class T>
__global__ void __launch_bounds__(kMostRunThreads)
    sieve_kernel(const __grid_constant__ Selection p, const __grid_constant__ SievePlan plan) {
  Sieve<T>(p, plan).run();
}

}  // namespace warpgauge::topk
