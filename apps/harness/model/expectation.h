// What an operator's reference says about one output.
#pragma once

#include <functional>
#include <limits>

#include "harness/tensor/tensor.h"

namespace warpgauge::harness {

// What one output should be, and how to judge it.
struct Expectation {
  Tensor want;
  std::vector<int> slice_axes;       // Each combination of these axes, never the last, is judged by itself.
  bool splits_by_loudness = false;   // Lines far louder than the rest of their slice are judged apart from it.
  bool scale_is_rms = false;         // The cancellation allowance is the RMS of `want` over the slice or tensor...
  std::vector<double> scale;         // ...or is given per element.
  std::vector<double> slack;         // Taken off each difference first.
  std::optional<Element> precision;  // The type that sets the tolerance, if not the case's.
  double least_tolerance = 0;
  int64_t stored_rows = std::numeric_limits<int64_t>::max();  // A fixture may hold junk from this row on.
  std::function<std::string(int64_t position)> explain;       // Why an element is wrong, if its value does not show it.
};

using Expectations = std::map<std::string, Expectation>;

}  // namespace warpgauge::harness
