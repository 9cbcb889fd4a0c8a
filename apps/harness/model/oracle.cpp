#include "harness/model/oracle.h"

#include <algorithm>

namespace warpgauge::harness {

void Verdict::include(const Verdict& other) {
  relative_error = std::max(relative_error, other.relative_error);
  tolerance_share = std::max(tolerance_share, other.tolerance_share);
  if (std::pair(other.biased, std::abs(other.bias)) > std::pair(biased, std::abs(bias))) bias = other.bias;
  biased = biased || other.biased;
  if (other.passes()) return;
  mismatch += (passes() ? "" : " | ") + other.mismatch;
}

}  // namespace warpgauge::harness
