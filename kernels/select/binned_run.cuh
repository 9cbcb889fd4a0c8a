// A thread's run of fp32 values, whose threshold a wide team finds in about three histograms. Counting would take up to
// twenty rounds for the slowest row of a batch.
#pragma once

#include "select/binned_search.cuh"
#include "select/ptx.cuh"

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

  __device__ Bracket search(Team<true>& team, int top, int wanted, int enough) const {
    return narrow_by_bins(team, {.low = INT32_MIN, .high = top}, kFourBinades<float>, wanted, enough,
                          [&](const Binning& binning) { count(binning); });
  }

 private:
  static constexpr int kCols = Run<float>::kCols;

  __device__ void count(const Binning& binning) const {
#pragma unroll
    for (int first = 0; first < kCols; first += kGroup) {
      unsigned least = binning.depth(levels_[first]);
#pragma unroll
      for (int at = 1; at < kGroup; ++at) least = min(least, binning.depth(levels_[first + at]));
      if (least >= binning.span) continue;
#pragma unroll
      for (int at = 0; at < kGroup; ++at) binning.add(levels_[first + at]);
    }
  }

  int levels_[kCols];
};

}  // namespace warpgauge::select
