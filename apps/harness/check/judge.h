// Holds outputs against the reference and against a fixture's stored outputs.
#pragma once

#include <mutex>

#include "harness/check/sample.h"
#include "harness/check/tolerance.h"
#include "harness/model/operator.h"

namespace warpgauge::harness {

// One judge serves all implementations of a case, so the reference runs once per set of inputs.
class Judge {
 public:
  explicit Judge(std::optional<double> tolerance) : tolerance_(tolerance) {}

  // Computes the samples' references side by side, where they do not depend on an output.
  void anticipate(const std::vector<Sample>& samples);
  Verdict against_reference(const Sample& sample, const Tensors& outputs);
  Verdict stored_against_reference(const Sample& sample);
  Verdict against_stored(const Sample& sample, const Tensors& outputs);

 private:
  const Expectations& expect(const Case& part, const Tensors& observed);
  Judging judging(const Sample& sample, const TensorSpec& spec, const Expectation& rule, bool involves_fixture) const;
  Verdict compare_all(const Sample& sample, const Tensors& outputs, bool involves_fixture);

  std::optional<double> tolerance_;
  std::mutex cache_mutex_;
  std::map<uint64_t, Expectations> cache_;
};

}  // namespace warpgauge::harness
