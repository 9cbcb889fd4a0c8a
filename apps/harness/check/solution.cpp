#include "harness/check/solution.h"

namespace warpgauge::harness {

Solution::Solution(std::shared_ptr<const Part> part, Tensors observed, std::optional<double> tolerance)
    : part_(std::move(part)),
      observed_(std::move(observed)),
      tolerance_(tolerance),
      expected_(part_->op->reference(*part_, observed_)) {}

double Solution::tolerance_of(const Expectation& rule) const {
  const Element type = rule.precision.value_or(part_->dtype);
  const double usual = type == Element::fp32 && part_->allow.tf32 ? kTf32Tolerance : info_of(type).tolerance;
  return tolerance_.value_or(std::max(usual, rule.least_tolerance));
}

Judging Solution::judging(const TensorSpec& spec, bool involves_fixture) const {
  return {.tolerance = tolerance_of(of(spec)),
          .involves_fixture = involves_fixture,
          .origin = part_->origin_of(spec),
          .leading = part_->leading};
}

}  // namespace warpgauge::harness
