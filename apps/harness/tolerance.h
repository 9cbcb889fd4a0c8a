// The tolerance rule of docs/checking.md.
#pragma once

#include <limits>

#include "harness/case.h"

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

struct Verdict {
  double relative_error = 0;
  double tolerance_share = 0;  // Above 1 fails.
  std::string mismatch;        // Empty if the output passes.

  void include(const Verdict& other);
};

struct Judging {
  double tolerance = 0;
  bool involves_fixture = false;
  Shape origin;   // Where a sample starts in the whole tensor.
  Shape leading;  // See Case::leading.
};

double default_tolerance(Element type);

Verdict compare(const TensorSpec& spec, const Tensor& got, const Tensor& want, const Expectation& rule,
                const Judging& judging);

}  // namespace warpgauge::harness
