// The tolerance rule of docs/checking.md.
#pragma once

#include "harness/check/findings.h"
#include "harness/model/expectation.h"

namespace warpgauge::harness {

struct Judging {
  double tolerance = 0;
  bool involves_fixture = false;
  Shape origin;   // Where the part starts in the whole tensor.
  Shape leading;  // See Case::leading.
  // The whole tensor's, once known. Until then, failures that depend on them have no positions.
  std::optional<Sums> whole;
};

Findings compare(const TensorSpec& spec, const Tensor& got, const Tensor& want, const Expectation& rule,
                 const Judging& judging);
// Applies the rules that need the whole tensor's sums. Returns whether they hold.
bool settle(Findings& findings);
Verdict verdict_of(const Findings& settled, const TensorSpec& spec, const Shape& leading);
// All of the above for a tensor in one piece.
Verdict compare_whole(const TensorSpec& spec, const Tensor& got, const Tensor& want, const Expectation& rule,
                      Judging judging);

}  // namespace warpgauge::harness
