#include "harness/check/judge.h"

#include <future>

namespace warpgauge::harness {
namespace {

uint64_t fingerprint(uint64_t state, const Tensor& tensor) {
  for (const double value : tensor.values) state = scramble(state ^ same_bits<uint64_t>(value));
  return state;
}

}  // namespace

const Expectations& Judge::expect(const Case& part, const Tensors& observed) {
  const auto found = observed.find(part.op->decisive_output);
  const Tensor* decisive = found == observed.end() ? nullptr : &found->second;
  uint64_t key = decisive == nullptr ? 0 : fingerprint(1, *decisive);
  for (const auto& [name, tensor] : part.given) key = fingerprint(key, tensor);
  for (const auto& [name, value] : part.parameters) key = scramble(key ^ same_bits<uint64_t>(value));
  if (const std::lock_guard lock(cache_mutex_); cache_.contains(key)) return cache_[key];
  Expectations expected = part.op->reference(part, decisive);
  const std::lock_guard lock(cache_mutex_);
  return cache_.emplace(key, std::move(expected)).first->second;
}

void Judge::anticipate(const std::vector<Sample>& samples) {
  if (samples.size() < 2 || !samples.front().part.op->decisive_output.empty()) return;
  std::vector<std::future<void>> running;
  running.reserve(samples.size());
  for (const Sample& sample : samples)
    running.push_back(std::async(std::launch::async, [&] { expect(sample.part, {}); }));
  for (std::future<void>& reference : running) reference.get();
}

Judging Judge::judging(const Sample& sample, const TensorSpec& spec, const Expectation& rule,
                       bool involves_fixture) const {
  const double standard = std::max(default_tolerance(rule.precision.value_or(sample.part.dtype)), rule.least_tolerance);
  return {tolerance_.value_or(standard), involves_fixture, sample.origin_of(spec), sample.part.leading};
}

Verdict Judge::compare_all(const Sample& sample, const Tensors& outputs, bool involves_fixture) {
  const Expectations& expected = expect(sample.part, outputs);
  Verdict verdict;
  for (const TensorSpec& spec : sample.part.outputs) {
    if (!outputs.contains(spec.name)) continue;
    const Expectation& rule = expected.at(spec.name);
    verdict.include(
        compare(spec, outputs.at(spec.name), rule.want, rule, judging(sample, spec, rule, involves_fixture)));
  }
  return verdict;
}

Verdict Judge::against_reference(const Sample& sample, const Tensors& outputs) {
  return compare_all(sample, outputs, false);
}

Verdict Judge::stored_against_reference(const Sample& sample) { return compare_all(sample, sample.part.stored, true); }

Verdict Judge::against_stored(const Sample& sample, const Tensors& outputs) {
  const Tensors& stored = sample.part.stored;
  const Expectations& ours = expect(sample.part, outputs);
  const Expectations& theirs = expect(sample.part, stored);
  Verdict verdict;
  for (const TensorSpec& spec : sample.part.outputs) {
    if (!stored.contains(spec.name)) continue;
    const Expectation& rule = theirs.at(spec.name);
    const Judging how = judging(sample, spec, rule, true);
    // Two right roundings of the decisive output can lead to different answers, which cannot be compared.
    if (&ours != &theirs &&
        !compare(spec, rounded_to(spec.type, ours.at(spec.name).want), rule.want, rule, how).mismatch.empty())
      continue;
    verdict.include(compare(spec, outputs.at(spec.name), stored.at(spec.name), rule, how));
  }
  return verdict;
}

}  // namespace warpgauge::harness
