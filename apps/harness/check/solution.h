// The reference's answer to one part, and how far that answer moves when the inputs move a little.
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
  // Valid while this solution is.
  Judging judging(const TensorSpec& spec, bool involves_fixture);

 private:
  double tolerance_of(const Expectation& rule) const;
  void measure_sensitivity(double tolerance);

  std::shared_ptr<const Part> part_;
  Tensors observed_;
  std::optional<double> tolerance_;
  Expectations expected_;
  std::map<std::string, std::vector<double>> sensitivity_;
};

}  // namespace warpgauge::harness
