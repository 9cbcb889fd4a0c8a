// Finds the level of a row's k-th largest value, from counts of what lies above a few others.
#pragma once

#include "select/run.cuh"

namespace warpgauge::select {

// More than the wanted number of values lie above `low`, and no more than that above `high`.
struct Bracket {
  int low, high;
  int above = 0, above_low = INT32_MAX;

  __device__ unsigned gap() const { return static_cast<unsigned>(high) - low; }
  // It is tight `enough` once no more than that lie above `low`.
  __device__ bool is_open(int wanted, int enough) const { return gap() > 1 && above < wanted && above_low > enough; }
};

// The threshold is seldom far below the top, so a lower bound is sought near it first. Between two bounds the count's
// logarithm is nearly linear in the level, so the next try interpolates. Each must still leave a gap within `reach_`,
// which halves, so that no row takes more than three rounds beyond plain bisection.
template <class T>
class Search : public Bracket {
 public:
  using Level = Levels<T>;

  __device__ Search(int top, int wanted)
      : Bracket{Level::kBottom, top}, wanted_(wanted), inverse_(fast_reciprocal(wanted + 0.5F)), high_miss_(miss(0)) {}

  __device__ int next_try() const {
    const unsigned most = min(reach_, gap() - 1);
    if (low == Level::kBottom) return high - most;
    if (gap() > 8U * Level::kBinade) return high - gap() / 2;  // Such levels are far from linear in the value.
    const float step = gap() * high_miss_ * fast_reciprocal(high_miss_ + low_miss_) + 0.5F;
    return high - min(max(__float2uint_rz(step), gap() - most), most);
  }

  __device__ void narrow(int level, int count) {
    reach_ = low == Level::kBottom ? 4 * min(reach_, 1U << 29) : reach_ / 2;
    const bool is_low = count > wanted_;
    const float missed = miss(count);
    // A bound that stays twice running counts for less, or the tries would creep (Anderson and Björck's rule).
    const float weight =
        is_low == was_low_ ? fmaxf(1 - missed * fast_reciprocal(is_low ? low_miss_ : high_miss_), 0.25F) : 1;
    was_low_ = is_low;
    if (is_low)
      low = level, above_low = count, low_miss_ = missed, high_miss_ *= weight;
    else
      high = level, above = count, high_miss_ = missed, low_miss_ *= weight;
  }

 private:
  __device__ float miss(int count) const { return fabsf(__log2f(fmaxf(count, 0.5F) * inverse_)); }

  const int wanted_;
  const float inverse_;
  float high_miss_, low_miss_ = 0;
  unsigned reach_ = 2 * Level::kBinade;
  bool was_low_ = false;
};

}  // namespace warpgauge::select
