// Top-k of rows that are much wider than k, with a block or a cluster of blocks for each.
//
// The k largest elements lie in the k stretches of the row that have the largest maxima. So the block keeps only the
// maxima as the row streams past, selects among them, reads those stretches again, and selects among their elements.
// The first selection may keep more stretches than it needs, which saves rounds.
// A stretch is a power of two of aligned vectors, so the first may begin before the row.
#pragma once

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
        x_(static_cast<const T*>(p.args.x) + row_ * p.args.x_stride + first_col_),
        lead_(reinterpret_cast<uintptr_t>(x_) % 16 / sizeof(T)) {}

  __device__ void run() {
    for_each_part([](int, T* part) { lowest().store(part); });
    __syncthreads();
    // The kernel that clears the bits has waited for its own predecessor before it lets this one start.
    if (!p_.has_bits()) await_previous_kernel();
    const int length = length_of(p_.args, row_);
    length_ = min(int64_t{max(length - first_col_, 0)}, int64_t{plan_.part} * kSize);
    const int vectors = vectors_of(length_);
    keep_maxima(vectors);
    __syncthreads();
    held_.team.await_members();

    const int needed = min(p_.args.k, stretches_of(vectors_of(length)));
    const Prefix own =
        held_.list_positions(held_.select(needed, from_position(stretches_of(vectors)), plan_.most_kept), stretches());
    const int kept = own.block_end - own.block_start;
    Vector<T> loaded[kParts];
    load(loaded, [&](int i) { return slot(i) >> shift() < kept ? vector_in(slot(i)) : vectors; });
    for_each_part([&](int i, T* part) { loaded[i].store(part); });
    __syncthreads();

    const int wanted = min(p_.args.k, length);
    const bool has_lead = threadIdx.x == 0 && kept > 0 && stretches()[0] == 0;
    const Marks absent = (has_lead ? (1U << lead_) - 1 : 0) | from_position(kept * kSize << shift());
    const Prefix places = held_.list_positions(held_.select(wanted, absent), winners());
    if (p_.has_bits()) await_previous_kernel();
    write_slots(p_, held_, row_, winners(), places, [&](int position) { return column_of(position); });
    write_unused_slots(p_, held_, row_, wanted);
    if (p_.has_bits()) set_bits(places.block_end - places.block_start);
  }

 private:
  using Held = HeldRow<T, true>;
  using Marks = typename Held::Marks;
  static constexpr int kParts = Held::kParts, kSize = Held::kSize;

  __device__ static Vector<T> lowest() {
    return Vector<T>::from([](int) { return -INFINITY; });
  }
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

  __device__ int vectors_of(int length) const {
    return length == 0 ? 0 : (int64_t{lead_} + length + kSize - 1) / kSize;
  }
  __device__ int stretches_of(int vectors) const { return (vectors + per_stretch() - 1) >> shift(); }
  __device__ int shift() const { return plan_.stretch_shift; }
  __device__ int per_stretch() const { return 1 << shift(); }
  __device__ uint16_t* stretches() const { return Held::lists(); }
  __device__ uint16_t* winners() const { return Held::lists() + plan_.most_kept; }
  __device__ int vector_in(int slot) const {
    return stretches()[slot >> shift()] << shift() | slot & per_stretch() - 1;
  }
  __device__ int column_of(int position) const {
    return first_col_ + vector_in(position / kSize) * kSize + position % kSize - lead_;
  }

  // What lies outside the row reads as -inf. Its two ends come last, so that all other loads are in flight at once.
  template <class VectorAt>
  __device__ void load(Vector<T> (&loaded)[kParts], VectorAt vector_at) const {
    bool cut = false;
    const auto first_col = [&](int i) { return vector_at(i) * kSize - lead_; };
    const auto is_whole = [&](int col) { return col >= 0 && col <= length_ - kSize; };
#pragma unroll
    for (int i = 0; i < kParts; ++i) {
      const int col = first_col(i);
      loaded[i] = is_whole(col) ? Vector<T>::load(x_ + col) : lowest();
      cut |= !is_whole(col) && col < length_;
    }
    if (!cut) return;
#pragma unroll
    for (int i = 0; i < kParts; ++i) {
      const int col = first_col(i);
      if (!is_whole(col) && col < length_) loaded[i] = Vector<T>::gather(x_ + col, -col, length_ - col, -INFINITY);
    }
  }

  __device__ void keep_maxima(int vectors) const {
    const auto larger = [](uint32_t one, uint32_t other) { return Group<T, false>::larger(one, other); };
#pragma unroll 1
    for (int first = 0; first + warp_id() * kParts * kWarp < vectors; first += kParts * blockDim.x) {
      Vector<T> loaded[kParts];
      if (first * kSize >= lead_ && first + slot(kParts - 1) < vectors - 1) {
#pragma unroll
        for (int i = 0; i < kParts; ++i)
          loaded[i] = Vector<T>::load(x_ - lead_ + int64_t{first + slot(0)} * kSize + i * kWarp * kSize);
      } else {
        load(loaded, [&](int i) { return first + slot(i); });
      }
      uint32_t tops[kParts];
#pragma unroll
      for (int i = 0; i < kParts; ++i) {
        const uint32_t(&words)[4] = loaded[i].words;
        tops[i] = larger(larger(words[0], words[1]), larger(words[2], words[3]));
      }
#pragma unroll 1
      for (int step = 1; step < per_stretch(); step *= 2) {
#pragma unroll
        for (uint32_t& top : tops) top = larger(top, __shfl_xor_sync(kAllLanes, top, step));
      }
      if ((threadIdx.x & per_stretch() - 1) != 0) continue;
      const int own = (first + slot(0)) >> shift(), step = kWarp >> shift(), end = stretches_of(vectors);
#pragma unroll
      for (int i = 0; i < kParts; ++i) {
        const Vector<T> top{{sizeof(T) == 2 ? larger(tops[i], tops[i] >> 16) : tops[i]}};
        if (own + i * step < end) top.scatter(Held::place_of(own + i * step), 0, 1);
      }
    }
  }

  // The first winner in each word writes it.
  __device__ void set_bits(int count) const {
    const auto column = [&](int place) { return column_of(winners()[place]); };
#pragma unroll 1
    for (int place = threadIdx.x; place < count; place += blockDim.x) {
      const int word = column(place) / 32;
      if (place > 0 && column(place - 1) / 32 == word) continue;
      uint32_t marks = 0;
#pragma unroll 1
      for (int next = place; next < count && column(next) / 32 == word; ++next) marks |= 1U << column(next) % 32;
      p_.write_word(row_, word, marks);
    }
  }

  const Selection& p_;
  const SievePlan& plan_;
  Held held_;
  const int64_t row_;
  const int first_col_;  // Of this block's part, which is all that `x_` and `length_` cover.
  const T* const x_;
  const int lead_;  // Elements of the first vector that lie before the row.
  int length_ = 0;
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
