// The tolerance rule of docs/checking.md.
#pragma once

#include "harness/model/case.h"
#include "harness/model/expectation.h"

namespace warpgauge::harness {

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
