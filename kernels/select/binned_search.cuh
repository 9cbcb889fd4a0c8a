// Narrows a bracket by a wide team's histograms.
#pragma once

#include <bit>

#include "select/search.cuh"
#include "select/team.cuh"

namespace warpgauge::select {

inline constexpr int kBinBits = 8;
static_assert(1 << kBinBits == kBins);

// The shift with which the bins cover so much.
template <class T>
inline constexpr int kFourBinades = std::countr_zero(4U * Levels<T>::kBinade) - kBinBits;

// Bins of 2^shift levels each, for the `span` levels from `high` down.
struct Binning {
  int* sizes;
  int high;
  unsigned span;
  int shift;

  __device__ unsigned depth(int level) const { return static_cast<unsigned>(high) - level; }
  __device__ void add(int level) const {
    if (depth(level) < span) atomicAdd(&sizes[depth(level) >> shift], 1);
  }
};

// The bins cover the levels just below the bracket's top. They widen until they reach the threshold, and then narrow.
// If no more than `wanted` lie in the bracket, its top may come down to its bottom.
template <class Count>
__device__ Bracket narrow_by_bins(Team<true>& team, Bracket found, int shift, int wanted, int enough, Count count) {
  constexpr int kWidestShift = 32 - kBinBits, kWideningBits = 3;
  while (found.is_open(wanted, enough)) {
    const unsigned span = shift == kWidestShift ? found.gap() : min(found.gap(), unsigned{kBins} << shift);
    const Bins bins = team.histogram([&](int* sizes) { count(Binning{sizes, found.high, span, shift}); });
    const Bin bin = bins.first_beyond(wanted - found.above);
    found.above += bin.before;
    found.high -= bin.number == kBins ? span : static_cast<unsigned>(bin.number) << shift;
    if (bin.number < kBins)
      found.low = found.high - min(found.gap(), 1U << shift), found.above_low = found.above + bin.size;
    shift = bin.number == kBins ? min(shift + kWideningBits, kWidestShift) : max(shift - kBinBits, 0);
  }
  return found;
}

}  // namespace warpgauge::select
