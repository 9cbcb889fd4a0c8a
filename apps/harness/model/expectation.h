// What an operator's reference says about one output.
#pragma once

#include <limits>

#include "harness/tensor/tensor.h"

namespace warpgauge::harness {

// What one output should be, and how to judge it.
struct Expectation {
  Tensor want;
  bool norm_per_row = false;
  bool scale_is_rms = false;         // The cancellation allowance is the RMS of `want`...
  std::vector<double> scale;         // ...or is given per element.
  std::vector<double> slack;         // Taken off each difference first.
  std::optional<Element> precision;  // The type that sets the tolerance, if not the case's.
  double least_tolerance = 0;
  int64_t stored_rows = std::numeric_limits<int64_t>::max();  // A fixture may hold junk from this row on.
};

using Expectations = std::map<std::string, Expectation>;

}  // namespace warpgauge::harness
