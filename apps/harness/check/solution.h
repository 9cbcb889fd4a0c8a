// The reference's answer to one part.
#pragma once

#include "harness/check/tolerance.h"
#include "harness/model/operator.h"

namespace warpgauge::harness {

class Solution {
 public:
  // `part` has its values. `tolerance` replaces the types' own.
  Solution(std::shared_ptr<const Part> part, Tensors observed, std::optional<double> tolerance);

  const Tensors& observed() const { return observed_; }
  const Expectation& of(const TensorSpec& spec) const { return expected_.at(spec.name); }
  Judging judging(const TensorSpec& spec, bool involves_fixture) const;

 private:
  double tolerance_of(const Expectation& rule) const;

  std::shared_ptr<const Part> part_;
  Tensors observed_;
  std::optional<double> tolerance_;
  Expectations expected_;
};

}  // namespace warpgauge::harness
