// Selects from a wide row in one pass, among the candidates that lie above a threshold that a sample suggests.
//
// Each warp streams a range of the row into a list of its own, so the candidates stay in the order of their columns.
// The sample decides only whether this succeeds, and never what is selected.
#pragma once

#include "select/binned_search.cuh"
#include "topk/row_part.cuh"

namespace warpgauge::topk {

template <class T>
class Filter {
 public:
  // `vectors` is the size of the team's first part. `offsets` has kFilterRoom entries for each warp. The rest of its
  // shared memory is that of a HeldRow's runs.
  __device__ Filter(const RowPart<T>& part, int vectors, Team<true>& team, uint16_t* offsets)
      : part_(part), team_(team), range_(filter_range(vectors, blockDim.x)), offsets_(offsets) {}

  // Fails if the candidates are too few, or too many for some warp.
  __device__ bool find(int wanted, int fetched_ahead) {
    const float threshold = sample(wanted, fetched_ahead);
    if (std::isnan(threshold)) return false;
    stream(threshold);

    const int own_top = level_of(Vector<T>{{RowPart<T>::top_of(tops_)}}.element(0));
    const int top = team_.largest(count_ > kFilterRoom ? kSpoilt : own_top);
    found_ = {.low = level_of(T(threshold)) - 1, .high = top};
    if (top == kSpoilt || top <= found_.low + 1) return false;
    maximum_ = value_of(top);
    const int covering_shift = max(32 - __clz(found_.gap() - 1) - kBinBits, 0);
    found_ = narrow_by_bins(team_, found_, covering_shift, wanted, 0,
                            [&](const Binning& bins) { for_each_level([&](int level) { bins.add(level); }); });
    return found_.above == wanted || found_.above_low != INT32_MAX;
  }

  // Lists the positions of the block's winners.
  __device__ Prefix list(int wanted, uint16_t* winners) {
    int above = 0, tied = 0;
    for_each_level([&](int level) { above += level > found_.high, tied += level == found_.high; });
    int ties = 0;  // That this warp may take.
    if (found_.above < wanted) {
      const int before = __shfl_sync(kAllLanes, team_.prefix(tied).mine, 0);
      ties = max(min(wanted - found_.above - before, __reduce_add_sync(kAllLanes, tied)), 0);
    }
    const Prefix places = team_.prefix(above + (lane_id() == 0 ? ties : 0));
    winners += __shfl_sync(kAllLanes, places.mine, 0) - places.block_start;
#pragma unroll 1
    for (int first = 0; first < count_; first += kWarp) {
      const int own = first + lane_id(), level = own < count_ ? level_of(lists().values[own]) : INT32_MIN;
      const unsigned tying = __ballot_sync(kAllLanes, level == found_.high);
      const bool wins = level > found_.high || (level == found_.high && __popc(tying & lanes_below()) < ties);
      const unsigned winning = __ballot_sync(kAllLanes, wins);
      if (wins) winners[__popc(winning & lanes_below())] = warp_id() * kSpacing + own;
      winners += __popc(winning), ties -= __popc(tying);
    }
    __syncthreads();
    return places;
  }

  __device__ float maximum() const { return maximum_; }
  __device__ float value_at(unsigned position) const { return lists(position / kSpacing).values[position % kSpacing]; }
  // Counted from the start of the part's first vector.
  __device__ int element_at(unsigned position) const {
    const int warp = position / kSpacing;
    return warp * range_ * kSize + offsets_[warp * kFilterRoom + position % kSpacing];
  }

 private:
  using Rank = Ranking<T>;
  static constexpr int kParts = RowPart<T>::kParts, kSize = RowPart<T>::kSize;
  static constexpr int kSpoilt = INT32_MAX;
  static constexpr unsigned kSpacing = std::bit_ceil(unsigned{kFilterRoom});  // Of the warps' positions.
  static constexpr int kBatch = kParts * kWarp;                               // Vectors.

  static constexpr int kQueued = 2 * kWarp;

  struct alignas(16) Lists {
    // The vectors that hold some candidate, and their numbers.
    Vector<T> queue[kQueued];
    uint16_t numbers[kQueued];
    T values[kFilterRoom];
  };
  static_assert(sizeof(Lists) <= kWarp * kRunBytes);

  // In fp32, NaN is just below kSpoilt.
  __device__ static int level_of(T value) {
    return min(static_cast<int>(Rank::key(value, 0) >> Rank::kHalf), kSpoilt - 1);
  }
  __device__ static float value_of(int level) {
    return Rank::value(static_cast<typename Rank::Bits>(level) << Rank::kHalf);
  }
  // NaN is above all.
  __device__ static bool passes(float value, float threshold) { return !(value <= threshold); }
  __device__ static int passing(const Vector<T>& vector, float threshold) {
    int count = 0;
#pragma unroll
    for (int at = 0; at < kSize; ++at) count += passes(vector[at], threshold) ? 1 : 0;
    return count;
  }

  __device__ int first_vector() const { return warp_id() * range_; }
  __device__ static Lists& lists(int warp = warp_id()) { return dynamic_shared<Lists>()[warp]; }

  template <class Visit>
  __device__ void for_each_level(Visit visit) const {
#pragma unroll 2
    for (int at = lane_id(); at < min(count_, kFilterRoom); at += kWarp) visit(level_of(lists().values[at]));
  }

  // Each thread reads one vector. Returns NaN if some warp's candidates would far outgrow its room.
  __device__ float sample(int wanted, int fetched_ahead) {
    constexpr int kTogether = 4;  // Lanes, for a whole burst of memory.
    Vector<T> own[1];
    part_.load(own, [&](int) {
      const int step = range_ / (kWarp / kTogether);
      return first_vector() + lane_id() / kTogether * step + (step - kTogether) / 2 + lane_id() % kTogether;
    });
    int levels[kSize], top = INT32_MIN;
#pragma unroll
    for (int at = 0; at < kSize; ++at) top = max(top, levels[at] = level_of(own[0].element(at)));
    // L2 fills while the threshold is sought. The vote holds that back until the sample has come.
    const int ahead = min(min(range_, fetched_ahead), part_.vectors() - 2 - first_vector());
    if (__any_sync(kAllLanes, top > INT32_MIN) && lane_id() == 0 && ahead > 0)
      prefetch_bulk(part_.address(first_vector() + 1), 16 * ahead);
    team_.await_members();
    const int rank = sample_rank(wanted, range_);
    const Bracket found = narrow_by_bins(team_, {.low = level_of(T(-INFINITY)), .high = team_.largest(top)},
                                         kFourBinades<T>, rank, rank + rank / 4, [&](const Binning& bins) {
#pragma unroll
                                           for (const int level : levels) bins.add(level);
                                         });
    const float threshold = value_of(found.above < rank ? found.low : found.high);
    const int sampled = found.above < rank ? found.above_low : found.above;
    if (int64_t{sampled} * (range_ / kWarp) <= 2 * kFilterRoom) return threshold;
    const int expected = __reduce_add_sync(kAllLanes, passing(own[0], threshold)) * (range_ / kWarp);
    return team_.sum(expected > 2 * kFilterRoom ? 1 : 0) == 0 ? threshold : NAN;
  }

  // Few vectors hold a candidate, so they are only queued at first.
  __device__ void stream(float threshold) {
    const int end = min(first_vector() + range_, part_.vectors());
    int queued = 0;
#pragma unroll 1
    for (int first = first_vector(); first < end && count_ <= kFilterRoom;) {
      const auto own = [&](int i) { return first + i * kWarp + lane_id(); };
      Vector<T> loaded[kParts];
      if (part_.holds(first, min(first + kBatch, end) - 1)) {
#pragma unroll
        for (int i = 0; i < kParts; ++i) {
          loaded[i] = RowPart<T>::lowest();
          if (own(i) < end) loaded[i] = Vector<T>::load_once(part_.address(own(0)) + i * kWarp * kSize);
        }
      } else {
        part_.load(loaded, [&](int i) { return own(i) < end ? own(i) : part_.vectors(); });
      }
      // What the queue has no room for is read again. A branch would make each ballot wait for the one before.
      const int first_number = own(0) - first_vector();
      int wanted = queued;
#pragma unroll
      for (int i = 0; i < kParts; ++i) {
        const bool holds_one = passes(Vector<T>{{RowPart<T>::top_of(RowPart<T>::tops_of(loaded[i]))}}[0], threshold);
        const unsigned holders = __ballot_sync(kAllLanes, holds_one);
        const int place = wanted + __popc(holders & lanes_below());
        wanted += __popc(holders);
        if (holds_one && wanted <= kQueued)
          loaded[i].store(&lists().queue[place]), lists().numbers[place] = first_number + i * kWarp;
        if (wanted <= kQueued) queued = wanted, first += kWarp;
      }
      if (queued > kQueued / 4 || first >= end) drain(queued, threshold), queued = 0;
    }
  }

  // Each lane takes one vector at a time.
  __device__ void drain(int queued, float threshold) {
    __syncwarp();
#pragma unroll 1
    for (int first = 0; first < queued; first += kWarp) {
      const int own = first + lane_id();
      const Vector<T> vector = own < queued ? Vector<T>::load(&lists().queue[own]) : RowPart<T>::lowest();
      tops_ = RowPart<T>::larger(tops_, RowPart<T>::tops_of(vector));
      const int count = passing(vector, threshold), through = lanes_running_sum(count);
      int place = count_ + through - count;
      count_ += __shfl_sync(kAllLanes, through, kWarp - 1);
      if (count_ > kFilterRoom) break;
#pragma unroll
      for (int at = 0; at < kSize; ++at) {
        if (!passes(vector[at], threshold)) continue;
        lists().values[place] = vector.element(at);
        offsets_[warp_id() * kFilterRoom + place++] = lists().numbers[own] * kSize + at;
      }
    }
    __syncwarp();
  }

  const RowPart<T>& part_;
  Team<true>& team_;
  const int range_;  // Vectors of each warp.
  uint16_t* const offsets_;
  int count_ = 0;                                  // Of this warp's candidates.
  uint32_t tops_ = RowPart<T>::lowest().words[0];  // Of this lane's.
  Bracket found_{};
  float maximum_ = 0;
};

}  // namespace warpgauge::topk
