#include "harness/check/solution.h"

namespace warpgauge::harness {
namespace {

constexpr int kPerturbedRuns = 4;
constexpr double kPerturbationShare = 1.0 / 16;

}  // namespace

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

Judging Solution::judging(const TensorSpec& spec, bool involves_fixture) {
  const double tolerance = tolerance_of(of(spec));
  return {.tolerance = tolerance,
          .involves_fixture = involves_fixture,
          .origin = part_->origin_of(spec),
          .leading = part_->leading,
          .sensitivity = [this, tolerance, name = spec.name] {
            if (sensitivity_.empty()) measure_sensitivity(tolerance);
            return sensitivity_.at(name);
          }};
}

void Solution::measure_sensitivity(double tolerance) {
  uint64_t counter = 0;
  for (int run = 0; run < kPerturbedRuns; ++run) {
    Part perturbed = *part_;
    for (const TensorSpec& spec : perturbed.inputs) {
      if (!is_floating(spec.type)) continue;
      for (double& value : perturbed.values.at(spec.name).values)
        value *= 1 + (scramble(++counter) % 2 == 0 ? tolerance : -tolerance) * kPerturbationShare;
    }
    for (const auto& [name, moved] : perturbed.op->reference(perturbed, observed_)) {
      const std::vector<double> change = rms_change(expected_.at(name).want, moved.want);
      std::vector<double>& largest = sensitivity_[name];
      largest.resize(change.size());
      for (size_t line = 0; line < change.size(); ++line) largest[line] = std::max(largest[line], change[line]);
    }
  }
}

}  // namespace warpgauge::harness
