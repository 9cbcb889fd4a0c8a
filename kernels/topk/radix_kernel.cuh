// Top-k of rows that are too wide to stay on the chip. A row belongs to a block or a cluster of blocks.
//
// A histogram of one byte at a time finds the value of the k-th largest, and each reads the row again. Each warp owns a
// consecutive stretch of columns, so counting what lies above and at that value tells it where its results go, and
// which ties are its own. No step depends on k, and no place on the order of atomics.
#pragma once

#include "common/exp_sum.cuh"
#include "select/bins.cuh"
#include "select/group.cuh"
#include "topk/selection.cuh"

namespace warpgauge::topk {

// A group in which the order of unsigned integers is the ranking. No key is zero.
template <class T>
struct GroupKeys {
  using Rank = Ranking<T>;
  static constexpr int kWords = 2 * sizeof(T);
  static constexpr uint32_t kSigns = Rank::kNarrow ? 0x80008000U : 0x80000000U;
  Group<T, true> bits;

  __device__ static GroupKeys of(Group<T, true> values) {
#pragma unroll
    for (int at = 0; at < kWords; ++at) values.parts[at / 4].words[at % 4] = Rank::ordered(values.word(at)) ^ kSigns;
    return {values};
  }

  __device__ uint32_t operator[](int element) const {
    const uint32_t word = bits.word(element * kWords / kGroup);
    return Rank::kNarrow ? word >> element % 2 * 16 & 0xffff : word;
  }

  __device__ static float value_of(uint32_t word, int half = 0) {
    return Rank::value(Rank::key(word ^ kSigns, half, 0));
  }

  // For an element that is only known at run time.
  __device__ float value(int element) const {
    uint32_t word = bits.word(0);
#pragma unroll
    for (int at = 1; at < kWords; ++at) word = element * kWords / kGroup == at ? bits.word(at) : word;
    return value_of(word, element & 1);
  }
};

// All keys above `key` are selected, and the first `ties` that equal it.
struct Threshold {
  uint32_t key = 0;
  int ties = 0;
};

// The elements of a group that are above and at the threshold, a bit each.
struct Marks {
  unsigned above = 0;
  unsigned tied = 0;

  template <class T>
  __device__ static Marks of(const GroupKeys<T>& keys, Threshold threshold) {
    Marks marks;
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      if (keys[i] > threshold.key) marks.above |= 1U << i;
      if (keys[i] == threshold.key) marks.tied |= 1U << i;
    }
    return marks;
  }
};

// Of a stretch of the row: its counts of Marks, and the softmax's state over what is above the threshold.
struct alignas(16) Summary {
  int above = 0;
  int tied = 0;
  ExpSum<> total;
};

template <class T>
class RadixTeam {
 public:
  static constexpr int kPasses = sizeof(T);

  struct Tables {
    alignas(16) int bins[kPasses][kBins];
    alignas(16) int totals[kBins];  // Over the cluster.
    Summary of_warps[kWarp], of_blocks[kWarp];
  };

  __device__ RadixTeam(const Selection& p, const RadixPlan& plan, int64_t row)
      : p_(p), plan_(plan), row_(row), x_(static_cast<const T*>(p.args.x) + row * p.args.x_stride) {}

  __device__ void run() {
    for (int bin = thread(); bin < kPasses * kBins; bin += threads()) tables().bins[bin / kBins][bin % kBins] = 0;
    __syncthreads();
    await_previous_kernel();
    length_ = length_of(p_.args, row_);
    const int wanted = min(p_.args.k, length_);
    const Threshold threshold = find_threshold(wanted);
    Summary start = place_of(summarise(threshold));
    if (threshold.ties > 0) start.total.add(Keys::value_of(threshold.key), threshold.ties);
    write_selected(threshold, start);
    for (int64_t place = int64_t{wanted} + block() * threads() + thread(); place < p_.args.k;
         place += blocks() * threads())
      p_.write_slot<T>(row_, place, -1, 0);
  }

 private:
  using Keys = GroupKeys<T>;
  static constexpr int kInFlight = 8 / sizeof(T);

  __device__ static Tables& tables() { return *dynamic_shared<Tables>(); }
  __device__ static int thread() { return threadIdx.x; }
  __device__ static int threads() { return blockDim.x; }
  __device__ int blocks() const { return plan_.blocks; }
  __device__ int block() const { return blockIdx.x & (blocks() - 1); }

  __device__ int steps() const { return plan_.stretch / kWarp; }
  __device__ int group_at(int step) const {
    return (block() * threads() + thread()) / kWarp * plan_.stretch + step * kWarp + lane_id();
  }
  __device__ bool has(int step) const { return step < steps() && group_at(step) <= (length_ - 1) >> 3; }

  // Columns past the row's length read as -inf, and lose ties by their index.
  __device__ Group<T, true> load(int step) const { return Group<T, true>::load(x_, group_at(step), length_); }

  template <class Visit>
  __device__ void for_each_group(Visit visit) const {
#pragma unroll 1
    for (int first = 0; has(first); first += kInFlight) {
      Group<T, true> loaded[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (has(first + i)) loaded[i] = load(first + i);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (has(first + i)) visit(Keys::of(loaded[i]));
      }
    }
  }

  __device__ void count(int* bins, uint32_t prefix, int shift) const {
    for_each_group([&](const Keys& keys) {
#pragma unroll
      for (int element = 0; element < kGroup; ++element) {
        const uint32_t digit = (keys[element] ^ prefix) >> shift;
        if (digit < kBins) atomicAdd(&bins[kBins - 1 - digit], 1);
      }
    });
  }

  // The whole team's histogram, from this block's.
  __device__ const int* joined(int* bins) const {
    if (blocks() == 1) {
      __syncthreads();
      return bins;
    }
    cluster::sync();
    int* totals = tables().totals;
    for (int bin = thread(); bin < kBins; bin += threads()) {
      int total = 0;
#pragma unroll 4
      for (int other = 0; other < blocks(); ++other) total += *cluster::in_block(bins + bin, other);
      totals[bin] = total;
    }
    __syncthreads();
    return totals;
  }

  __device__ Threshold find_threshold(int wanted) const {
    uint32_t prefix = 0;
#pragma unroll 1
    for (int pass = 0; pass < kPasses; ++pass) {
      const int shift = 8 * (kPasses - 1 - pass);
      count(tables().bins[pass], prefix, shift);
      const int* totals = joined(tables().bins[pass]);
      if (wanted == 0) return {};
      const Bin bin = Bins::load(totals).first_beyond(wanted - 1);  // Every warp for itself, which saves a barrier.
      prefix |= static_cast<uint32_t>(kBins - 1 - bin.number) << shift;
      wanted -= bin.before;
      if (bin.size == wanted) return {max(prefix, 1U) - 1, 0};
    }
    return {prefix, wanted};
  }

  // Of this warp's stretch.
  __device__ Summary summarise(Threshold threshold) const {
    Summary mine;
    for_each_group([&](const Keys& keys) {
      const Marks marks = Marks::of(keys, threshold);
      mine.above += __popc(marks.above);
      mine.tied += __popc(marks.tied);
      for (unsigned left = p_.args.apply_softmax ? marks.above : 0; left != 0; left &= left - 1)
        mine.total.add(keys.value(__ffs(left) - 1));
    });
    return sum_of_lanes(mine);
  }

  __device__ Summary sum_of_lanes(Summary mine) const {
    if (p_.args.apply_softmax) mine.total.reduce_lanes(kWarp);
    return {__reduce_add_sync(kAllLanes, mine.above), __reduce_add_sync(kAllLanes, mine.tied), mine.total};
  }

  // Adds the counts of the first `before` summaries to `start`, and returns the sum of all `count`.
  __device__ Summary include(const Summary* summaries, int count, int before, Summary& start) const {
    const Summary theirs = lane_id() < count ? summaries[lane_id()] : Summary{};
    start.above += __reduce_add_sync(kAllLanes, lane_id() < before ? theirs.above : 0);
    start.tied += __reduce_add_sync(kAllLanes, lane_id() < before ? theirs.tied : 0);
    return sum_of_lanes(theirs);
  }

  // The counts before this warp's stretch, with the softmax's state over the whole row.
  __device__ Summary place_of(Summary sum) const {
    Summary start;
    if (lane_id() == 0) tables().of_warps[warp_id()] = sum;
    __syncthreads();
    sum = include(tables().of_warps, threads() / kWarp, warp_id(), start);
    if (blocks() > 1) {
      if (thread() < blocks()) *cluster::in_block(tables().of_blocks + block(), thread()) = sum;
      cluster::sync();
      sum = include(tables().of_blocks, blocks(), block(), start);
    }
    start.total = sum.total;
    return start;
  }

  __device__ void write_selected(Threshold threshold, Summary before) const {
    const float scale = __frcp_rn(before.total.sum);
    const int last_word = (p_.args.cols - 1) / 32;
#pragma unroll 1
    for (int step = 0; step < steps(); ++step) {
      const Keys keys = has(step) ? Keys::of(load(step)) : Keys{};
      Marks marks = has(step) ? Marks::of(keys, threshold) : Marks{};
      if (before.tied >= threshold.ties) marks.tied = 0;
      if (__any_sync(kAllLanes, (marks.above | marks.tied) != 0)) {
        const int counts = __popc(marks.above) | __popc(marks.tied) << 16;
        const int through_mine = lanes_running_sum(counts);
        const int earlier_ties = min(threshold.ties, before.tied + ((through_mine - counts) >> 16));
        int place = before.above + ((through_mine - counts) & 0xffff) + earlier_ties;
        marks.tied = lowest_bits(marks.tied, threshold.ties - earlier_ties);
        for (unsigned left = marks.above | marks.tied; left != 0; left &= left - 1) {
          const float value = keys.value(__ffs(left) - 1);
          p_.write_slot<T>(row_, place++, group_at(step) * kGroup + __ffs(left) - 1,
                           p_.args.apply_softmax ? fast_exp(value - before.total.maximum) * scale : value);
        }
        const int all = __shfl_sync(kAllLanes, through_mine, kWarp - 1);
        before.above += all & 0xffff;
        before.tied += all >> 16;
      }
      if (!p_.has_bits()) continue;
      const uint32_t word = lanes_sum((marks.above | marks.tied) << lane_id() % 4 * kGroup, 4);
      if (lane_id() % 4 == 0 && group_at(step) / 4 <= last_word) p_.write_word(row_, group_at(step) / 4, word);
    }
  }

  __device__ static unsigned lowest_bits(unsigned bits, int count) {
    unsigned rest = count >= kGroup ? 0 : bits;
    for (; rest != 0 && count > 0; --count) rest &= rest - 1;
    return bits ^ rest;
  }

  const Selection& p_;
  const RadixPlan& plan_;
  const int64_t row_;
  const T* x_;
  int length_ = 0;
};

template <class T>
__global__ void __launch_bounds__(1024)
    radix_kernel(const __grid_constant__ Selection p, const __grid_constant__ RadixPlan plan) {
  static_assert(sizeof(typename RadixTeam<T>::Tables) <= kRadixTableBytes);
  RadixTeam<T>(p, plan, blockIdx.x / plan.blocks).run();
}

}  // namespace warpgauge::topk
