#include "harness/check/judge.h"

#include <cstring>
#include <numeric>
#include <set>

#include "harness/base/machine.h"

namespace warpgauge::harness {
namespace {

constexpr int64_t kLargestSmallCase = 1 << 21;
constexpr double kLeastWorkingBytes = 32e6;

bool same_bits(const Tensors& one, const Tensors& other) {
  return std::ranges::equal(one, other, [](const auto& left, const auto& right) {
    const std::vector<double>&these = left.second.values, &those = right.second.values;
    return left.first == right.first && these.size() == those.size() &&
           (these.empty() || std::memcmp(these.data(), those.data(), these.size() * sizeof(double)) == 0);
  });
}

}  // namespace

// All comparisons of one part.
class Judge::Hearing {
 public:
  Hearing(Judge& judge, const Evidence& evidence, int64_t index, const Ledger& earlier)
      : judge_(judge),
        evidence_(evidence),
        index_(index),
        earlier_(earlier),
        part_(std::make_shared<Part>(judge.partition_.at(index))) {
    part_->allow = evidence.allow;
  }

  Ledger run() {
    const std::shared_ptr<Solution> ours = solve(observe(Pairing::own));
    for (const TensorSpec& spec : part_->outputs) {
      if (evidence_.outputs.contains(spec.name)) enter(Pairing::own, spec, output(spec), ours->of(spec).want, *ours);
    }
    if (evidence_.draw == Draw::own && !part_->stored.empty()) {
      hear_stored(ours);
      hear_unrounded();
    }
    return std::move(ledger_);
  }

 private:
  Tensor output(const TensorSpec& spec) const {
    return evidence_.backend->read(part_->window_of(spec, evidence_.outputs.at(spec.name)));
  }
  Tensor stored(const TensorSpec& spec) const {
    return read_view(part_->window_of(spec, part_->stored.at(spec.name).view));
  }

  Tensors observe(Pairing whose) const {
    const std::vector<std::string> deciding = part_->op->deciding_outputs(*part_);
    Tensors observed;
    for (const TensorSpec& spec : part_->outputs) {
      if (std::ranges::count(deciding, spec.name) == 0) continue;
      if (whose == Pairing::own && evidence_.outputs.contains(spec.name)) observed[spec.name] = output(spec);
      if (whose != Pairing::own && part_->stored.contains(spec.name)) observed[spec.name] = stored(spec);
    }
    return observed;
  }

  void read_inputs() {
    if (part_->values.empty()) part_->read_inputs(*evidence_.backend, evidence_.inputs);
  }

  std::shared_ptr<Solution> solve(Tensors observed) {
    const auto key = std::tuple(evidence_.backend, evidence_.draw, index_, evidence_.allow.names());
    {
      const std::lock_guard lock(judge_.mutex_);
      for (auto [at, end] = judge_.solved_.equal_range(key); at != end; ++at) {
        if (same_bits(at->second->observed(), observed)) return at->second;
      }
    }
    read_inputs();
    auto solution = std::make_shared<Solution>(part_, std::move(observed), judge_.tolerance_);
    const std::lock_guard lock(judge_.mutex_);
    if (judge_.is_small() && evidence_.draw <= Draw::second) judge_.solved_.emplace(key, solution);
    return solution;
  }

  void hear_stored(const std::shared_ptr<Solution>& ours) {
    Tensors observed = observe(Pairing::stored);
    const std::shared_ptr<Solution> theirs = same_bits(observed, ours->observed()) ? ours : solve(std::move(observed));
    for (const TensorSpec& spec : part_->outputs) {
      if (!part_->stored.contains(spec.name)) continue;
      const Tensor saved = stored(spec);
      const Expectation& rule = theirs->of(spec);
      enter(Pairing::stored, spec, saved, rule.want, *theirs);
      // Two right choices or roundings can lead to different answers, which cannot be compared.
      const bool comparable = ours == theirs || compare_whole(spec, rounded_to(spec.type, ours->of(spec).want),
                                                              rule.want, rule, theirs->judging(spec, true))
                                                    .passes();
      if (comparable && evidence_.outputs.contains(spec.name))
        enter(Pairing::mutual, spec, output(spec), saved, *theirs);
    }
  }

  void hear_unrounded() {
    const auto is_float64 = [](const auto& input) { return input.second.view.type == Element::fp64; };
    if (std::ranges::none_of(part_->given, is_float64)) return;
    read_inputs();
    const auto unrounded = std::make_shared<Part>(*part_);
    for (const TensorSpec& spec : part_->inputs) {
      const View& given = part_->given.at(spec.name).view;
      if (given.type == Element::fp64) unrounded->values[spec.name] = read_view(part_->window_of(spec, given));
    }
    const Solution solution(unrounded, observe(Pairing::stored), judge_.tolerance_);
    for (const TensorSpec& spec : part_->outputs) {
      if (part_->stored.contains(spec.name))
        enter(Pairing::unrounded, spec, stored(spec), solution.of(spec).want, solution);
    }
  }

  void enter(Pairing pairing, const TensorSpec& spec, const Tensor& got, const Tensor& want, const Solution& solution) {
    const std::pair key(pairing, spec.name);
    Judging judging = solution.judging(spec, pairing != Pairing::own);
    if (earlier_.contains(key)) judging.whole = earlier_.at(key).whole;
    ledger_[key] = compare(spec, got, want, solution.of(spec), judging);
  }

  Judge& judge_;
  const Evidence& evidence_;
  int64_t index_;
  const Ledger& earlier_;
  std::shared_ptr<Part> part_;
  Ledger ledger_;
};

Judge::Judge(const Case& problem, std::optional<double> tolerance, std::function<void()> progress)
    : problem_(problem), partition_(problem), tolerance_(tolerance), progress_(std::move(progress)) {}

bool Judge::is_small() const { return problem_.element_count() <= kLargestSmallCase; }

// Faults crowd at the ends, so a sample of more than two parts has both.
std::vector<int64_t> Judge::choose_parts(Sampling sampling) const {
  if (!would_sample(sampling.parts)) {
    std::vector<int64_t> all(partition_.count());
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  std::set<int64_t> chosen;
  if (sampling.parts > 2) chosen = {0, partition_.count() - 1};
  for (Random random(sampling.seed); std::ssize(chosen) < sampling.parts;)
    chosen.insert(random.between(0, partition_.count() - 1));
  return {chosen.begin(), chosen.end()};
}

Judge::Ledger Judge::hold_parts(const Evidence& evidence, const std::vector<int64_t>& parts, const Ledger& earlier) {
  // A file's check stays within a small multiple of its size.
  const double budget =
      problem_.from_file ? std::max(problem_.footprint_bytes(), kLeastWorkingBytes) : usable_memory() / 4;
  const double fitting = budget / std::max(partition_.at(0).working_bytes(), 1.0);
  Ledger total;
  parallel_for(std::ssize(parts), static_cast<int>(std::min<double>(fitting, usable_cores())), [&](int64_t at) {
    const Ledger ledger = Hearing(*this, evidence, parts[at], earlier).run();
    const std::lock_guard lock(mutex_);
    for (const auto& [key, findings] : ledger) total[key].include(findings);
    progress_();
  });
  return total;
}

Verdicts Judge::hold(const Evidence& evidence, Sampling sampling) {
  if (problem_.oracle) {
    Evidence with_stored = evidence;
    with_stored.stored = &problem_.stored;
    return problem_.oracle->hold(with_stored, tolerance_, progress_);
  }
  const std::vector<int64_t> parts = choose_parts(sampling);
  const auto settle_all = [](Ledger& ledger) {
    bool holds = true;
    for (auto& [key, findings] : ledger) holds = settle(findings) && holds;
    return holds;
  };
  Ledger ledger = hold_parts(evidence, parts, {});
  if (!settle_all(ledger)) {
    ledger = hold_parts(evidence, parts, ledger);  // Now that the sums are known, this finds the positions.
    settle_all(ledger);
  }
  std::map<Pairing, Verdict> verdicts;
  for (const TensorSpec& spec : problem_.outputs) {
    for (const auto& [key, findings] : ledger) {
      if (key.second == spec.name) verdicts[key.first].include(verdict_of(findings, spec, problem_.leading));
    }
  }
  // Outputs saved beside float64 inputs may come from those inputs, or from a kernel that was given them rounded.
  if (verdicts.contains(Pairing::unrounded) && !verdicts[Pairing::stored].passes())
    return {verdicts[Pairing::own], verdicts[Pairing::unrounded], {}};
  return {verdicts[Pairing::own], verdicts[Pairing::stored], verdicts[Pairing::mutual]};
}

}  // namespace warpgauge::harness
