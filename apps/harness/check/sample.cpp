#include "harness/check/sample.h"

#include <algorithm>

#include "harness/base/machine.h"
#include "harness/model/operator.h"

namespace warpgauge::harness {
namespace {

constexpr int64_t kLargestWholeCase = 1 << 21;
constexpr int64_t kSampleElements = 1 << 17;
constexpr int kSamples = 4;

void resize(Case& part, const std::string& symbol, int64_t extent) {
  part.sizes[symbol] = extent;
  for (auto* specs : {&part.inputs, &part.outputs}) {
    for (TensorSpec& spec : *specs) {
      for (size_t axis = 0; axis < spec.axes.size(); ++axis) {
        if (spec.axes[axis] == symbol) spec.shape[axis] = extent;
      }
    }
  }
}

std::vector<Sample> plan_samples(const Case& problem) {
  if (problem.from_file || problem.op->independent.empty() || problem.element_count() <= kLargestWholeCase)
    return {{problem, {}}};
  Case part = problem;
  for (const std::string& symbol : problem.op->independent) {
    const int64_t pieces = part.element_count() / kSampleElements + 1;
    resize(part, symbol, (part.size(symbol) + pieces - 1) / pieces);
  }
  Random random(problem.seed);
  std::vector<Sample> samples;
  const int count = part.element_count() > kLargestWholeCase / 2 ? kSamples - 1 : kSamples;
  for (int index = 0; index < count; ++index) {
    Sample sample{part, {}};
    for (const std::string& symbol : problem.op->independent) {
      const int64_t last = problem.size(symbol) - part.size(symbol);
      sample.origin[symbol] = index < 2 ? index * last : random.between(0, last);
    }
    problem.op->narrow(sample.part, sample.origin);
    if (std::ranges::count(samples, sample.origin, &Sample::origin) == 0) samples.push_back(std::move(sample));
  }
  return samples;
}

}  // namespace

Shape Sample::origin_of(const TensorSpec& spec) const {
  Shape start;
  for (const std::string& symbol : spec.axes) start.push_back(origin.contains(symbol) ? origin.at(symbol) : 0);
  return start;
}

Tensor Sample::read(Backend& backend, const TensorSpec& spec, View whole) const {
  const Shape start = origin_of(spec);
  for (int axis = 0; axis < whole.rank; ++axis) {
    whole.data += start[axis] * whole.strides[axis] * size_of(whole.type);
    whole.dense = whole.dense && (axis == 0 || whole.shape[axis] == spec.shape[axis]);
    whole.shape[axis] = spec.shape[axis];
  }
  return backend.read(whole);
}

std::vector<Sample> take_samples(Backend& backend, const Call& call) {
  std::vector<Sample> samples = plan_samples(*call.problem);
  for (Sample& sample : samples) {
    require_checking_memory(sample.part.element_count(), "checking this case");
    for (const TensorSpec& spec : sample.part.inputs)
      sample.part.given[spec.name] = sample.read(backend, spec, call.inputs.at(spec.name));
  }
  return samples;
}

}  // namespace warpgauge::harness
