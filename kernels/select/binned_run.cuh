// A thread's run of fp32 values, whose threshold a wide team finds in about three histograms. Counting would take up to
// twenty rounds for the slowest row of a batch.
#pragma once

#include "select/ptx.cuh"
#include "select/search.cuh"
#include "select/team.cuh"

namespace warpgauge::select {

class BinnedRun {
 public:
  // Levels are the values' order as signed integers, and none is the least.
  __device__ explicit BinnedRun(const Run<float>& run) {
#pragma unroll
    for (int at = 0; at < kCols; ++at) levels_[at] = Ranking<float>::ordered(run.parts[at / 4].words[at % 4]);
  }

  __device__ static float value(int level) { return Ranking<float>::value(Ranking<float>::key(level, 0, 0)); }

  __device__ int top_level() const {
    int tops[2] = {levels_[0], levels_[1]};
#pragma unroll
    for (int at = 2; at < kCols; ++at) tops[at % 2] = max(tops[at % 2], levels_[at]);
    return max(tops[0], tops[1]);
  }

  __device__ uint32_t marks_above(int level) const {
    uint32_t marks = 0;
#pragma unroll
    for (int at = 0; at < kCols; ++at) add_if_below(marks, 1U << at, level, levels_[at]);
    return marks;
  }

  // The bins cover the levels just below the bracket's top. They widen until they reach the threshold, and then narrow.
  __device__ Bracket search(Team<true>& team, int top, int wanted, int enough) const {
    constexpr int kBinBits = 8, kWidestShift = 32 - kBinBits, kWideningBits = 3;
    constexpr int kFirstShift = 17;  // Four binades.
    Bracket found{.low = INT32_MIN, .high = top};
    for (int shift = kFirstShift; found.is_open(wanted, enough);) {
      const unsigned span = shift == kWidestShift ? found.gap() : min(found.gap(), unsigned{kBins} << shift);
      const Bins bins = team.histogram([&](int* sizes) { count(sizes, found.high, span, shift); });
      const Bin bin = bins.first_beyond(wanted - found.above);
      found.above += bin.before;
      found.high -= bin.number == kBins ? span : static_cast<unsigned>(bin.number) << shift;
      if (bin.number < kBins)
        found.low = found.high - min(found.gap(), 1U << shift), found.above_low = found.above + bin.size;
      shift = bin.number == kBins ? min(shift + kWideningBits, kWidestShift) : max(shift - kBinBits, 0);
    }
    return found;
  }

 private:
  static constexpr int kCols = Run<float>::kCols;

  __device__ void count(int* sizes, int high, unsigned span, int shift) const {
#pragma unroll
    for (int first = 0; first < kCols; first += kGroup) {
      const auto depth = [&](int at) { return static_cast<unsigned>(high) - levels_[first + at]; };
      unsigned least = depth(0);
#pragma unroll
      for (int at = 1; at < kGroup; ++at) least = min(least, depth(at));
      if (least >= span) continue;
#pragma unroll
      for (int at = 0; at < kGroup; ++at) {
        if (depth(at) < span) atomicAdd(&sizes[depth(at) >> shift], 1);
      }
    }
  }

  int levels_[kCols];
};

}  // namespace warpgauge::select
