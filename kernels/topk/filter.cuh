// Selects from a wide row in one pass, among the candidates that lie above a threshold that a sample suggests.
// The sample decides only whether this succeeds, and never what is selected.
#pragma once

#include "select/binned_search.cuh"
#include "topk/candidates.cuh"

namespace warpgauge::topk {

template <class T>
class Filter {
 public:
  // `vectors` is the size of the team's first part. `offsets` is for the candidates.
  __device__ Filter(const RowPart<T>& part, int vectors, Team<true>& team, uint16_t* offsets)
      : part_(part), team_(team), steps_(filter_steps(max(vectors, 1), blockDim.x)), candidates_(part, offsets) {}

  // Fails if the candidates are too few, or too many for some warp.
  __device__ bool find(int wanted, int fetched_ahead) {
    const Cut cut = uniform(sample(wanted, fetched_ahead));
    if (std::isnan(just_below(cut.least))) return false;
    const int steps = candidates_.steps();
#pragma unroll 1
    for (int step = 0, end = 0; step < steps; step = end) {
      const bool takes_ties = step < cut.tying_steps;
      end = takes_ties ? min(cut.tying_steps, steps) : steps;
      candidates_.gather(step, end, just_below(takes_ties ? cut.least - 1 : cut.least));
    }

    found_ = {.low = cut.least - 1,
              .high = team_.largest(candidates_.overflow() ? kSpoilt : level_of(candidates_.top()))};
    if (found_.high == kSpoilt || found_.high < found_.low) return false;
    maximum_ = value_of(found_.high);
    // The second pass counts the lowest candidates, which may be ties that lie far below all others.
#pragma unroll 1
    for (int pass = 0; pass < 2; ++pass, found_.low -= 2) {
      const int covering_shift = max(32 - __clz(max(found_.gap(), 1U) - 1) - kBinBits, 0);
      found_ = narrow_by_bins(team_, found_, covering_shift, wanted, 0, [&](const Binning& bins) {
#pragma unroll 2
        for (int at = lane_id(); at < candidates_.count(); at += kWarp) bins.add(level_of(candidates_.value(at)));
      });
      if (found_.above == wanted || found_.above_low != INT32_MAX) return true;
    }
    return false;
  }

  // Lists the positions of the block's winners, in the order of their columns.
  __device__ Prefix list(int wanted, uint16_t* winners) {
    const Share share = tally_share();
    const int own = __popc(share.above) + kTie * __popc(share.tied), through = lanes_running_sum(own);
    __syncthreads();
    const int in_block = tally_other_warps() + __shfl_sync(kAllLanes, through, kWarp - 1);
    const Prefix tallies = team_.blocks() > 1 ? team_.prefix(own) : Prefix{.block_end = in_block};

    const unsigned ties = wanted - found_.above;
    const auto winners_in = [&](unsigned tally) -> int { return tally % kTie + min(tally / kTie, ties); };
    const Prefix places{.block_start = winners_in(tallies.block_start), .block_end = winners_in(tallies.block_end)};
    unsigned running = tallies.block_start + through - own;
#pragma unroll 1
    for (unsigned left = share.above | share.tied; left != 0; left &= left - 1) {
      const int at = share.first + __ffs(left) - 1;
      const bool is_tie = (share.tied & left & -left) != 0;
      const unsigned before = running + table(kOthersBefore)[candidates_.step_of(at)];
      if (!is_tie || before / kTie < ties)
        winners[winners_in(before) - places.block_start] = candidates_.position_of(at);
      running += is_tie ? kTie : 1;
    }
    __syncthreads();
    return places;
  }

  __device__ float maximum() const { return maximum_; }
  __device__ float value_at(unsigned position) const { return candidates_.value_at(position); }
  __device__ int element_at(unsigned position) const { return candidates_.element_at(position); }

 private:
  using Rank = Ranking<T>;
  static constexpr int kSize = RowPart<T>::kSize;
  static constexpr int kSpoilt = INT32_MAX;
  // A tally counts the candidates above the k-th largest, plus this for each that ties with it.
  static constexpr int kTie = kMostFilteredK + 1;
  static_assert(int64_t{kTie} * kMostFilterCandidates < INT32_MAX);
  enum StepTable { kOwnTallies, kOthersBefore };

  // Levels from `least` on are candidates. In the first steps, so is the level below.
  struct Cut {
    int least;
    int tying_steps = 0;
  };

  // A lane's neighbouring candidates, with a bit for each that is above the k-th largest or ties with it.
  struct Share {
    int first;
    unsigned above = 0, tied = 0;
  };

  // In fp32, NaN is just below kSpoilt.
  __device__ static int level_of(T value) {
    return min(static_cast<int>(Rank::key(value, 0) >> Rank::kHalf), kSpoilt - 1);
  }
  __device__ static float value_of(int level) {
    return Rank::value(static_cast<typename Rank::Bits>(level) << Rank::kHalf);
  }
  // Level -1 would be -0, which is not below 0. Below -inf is NaN.
  __device__ static float just_below(int level) { return value_of(level - (level == 0 ? 2 : 1)); }
  __device__ int* table(StepTable which) const { return Candidates<T>::step_tables(candidates_.warp())[which]; }

  // Each thread reads one vector, so the sample is as large as a step.
  __device__ Cut sample(int wanted, int fetched_ahead) {
    // Lanes that share a sector. More would misjudge rows whose neighbouring values are alike.
    constexpr unsigned kTogether = 2;
    constexpr unsigned kGoldenShare = 0x9e3779b9;  // Of 2^32. Its multiples keep out of step with any period.
    Vector<T> own[1];
    part_.load(own, [&](int) -> int {
      const unsigned sector = threadIdx.x / kTogether;
      return (sector * steps_ + __umulhi((sector + 1) * kGoldenShare, steps_)) * kTogether + threadIdx.x % kTogether;
    });
    int levels[kSize], top = INT32_MIN;
#pragma unroll
    for (int at = 0; at < kSize; ++at) top = max(top, levels[at] = level_of(own[0].element(at)));
    // L2 fills while the threshold is sought. The vote holds that back until the sample has come.
    const int each = min(kWarp * steps_, fetched_ahead), ahead = min(each, part_.vectors() - 2 - warp_id() * each);
    if (__any_sync(kAllLanes, top > INT32_MIN) && lane_id() == 0 && ahead > 0)
      prefetch_bulk(part_.address(warp_id() * each + 1), 16 * ahead);
    team_.await_members();
    const int rank = sample_rank(wanted, steps_), enough = rank + rank / 4;
    const Bracket found = narrow_by_bins(team_, {.low = level_of(T(-INFINITY)), .high = team_.largest(top)},
                                         kFourBinades<T>, rank, enough, [&](const Binning& bins) {
#pragma unroll
                                           for (const int level : levels) bins.add(level);
                                         });
    if (found.above == rank) return {found.high + 1};
    const int threads = team_.blocks() * blockDim.x;
    if (found.above_low <= max(enough, threads / kWarp * kFilterRoom / kFilterHeadroom / steps_))
      return {found.low + 1};
    // There is no room for so many ties, as of a mask. But only the row's first can win.
    const int ties_a_step = max((min(found.above_low, threads * kSize) - found.above) / team_.blocks(), 1);
    return {found.high + 1, team_.block() == 0 ? (3 * wanted / 2 + kWarp) / ties_a_step + 1 : 0};
  }

  // Also fills this warp's table of the tallies in each step.
  __device__ Share tally_share() const {
#pragma unroll 1
    for (int first = 0; first < steps_; first += kWarp) table(kOwnTallies)[first + lane_id()] = 0;
    __syncwarp();
    const int each = (candidates_.count() / kWarp + 1) | 1;  // Odd, so that the lanes read different banks.
    static_assert(kFilterRoom / kWarp + 2 <= 32);
    Share share{.first = lane_id() * each};
    const int end = min(share.first + each, candidates_.count());
#pragma unroll 2
    for (int at = share.first, bit = 1; at < end; ++at, bit *= 2) {
      const int level = level_of(candidates_.value(at)), step = candidates_.step_of(at);
      share.above |= level > found_.high ? bit : 0, share.tied |= level == found_.high ? bit : 0;
      if (level >= found_.high) atomicAdd(&table(kOwnTallies)[step], level > found_.high ? 1 : kTie);
    }
    return share;
  }

  // For each step, notes the tally of the block's other warps up to this one's columns. Returns their whole tally.
  __device__ int tally_other_warps() const {
    int earlier_steps = 0;
#pragma unroll 1
    for (int first = 0; first < steps_; first += kWarp) {
      const int step = first + lane_id();
      int all = -table(kOwnTallies)[step], earlier_warps = 0;
#pragma unroll 8
      for (int warp = 0; warp < blockDim.x / kWarp; ++warp) {
        const int tally = Candidates<T>::step_tables(warp)[kOwnTallies][step];
        all += tally, earlier_warps += warp < candidates_.warp() ? tally : 0;
      }
      const int through = lanes_running_sum(all);
      table(kOthersBefore)[step] = earlier_steps + through - all + earlier_warps;
      earlier_steps += __shfl_sync(kAllLanes, through, kWarp - 1);
    }
    __syncwarp();
    return earlier_steps;
  }

  const RowPart<T>& part_;
  Team<true>& team_;
  const int steps_;  // Of the team's first block.
  Candidates<T> candidates_;
  Bracket found_{};
  float maximum_ = 0;
};

}  // namespace warpgauge::topk
