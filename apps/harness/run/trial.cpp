#include "harness/run/trial.h"

#include <fmt/ranges.h>

#include "harness/base/errors.h"
#include "harness/run/rates.h"
#include "harness/run/timed_calls.h"

namespace warpgauge::harness {
namespace {

constexpr int64_t kSampledParts = 4;

// The reference is what all else is checked against, so its own repetitions need no defence.
Timing time_reference(const Subject& subject, Examiner& examiner, double estimate,
                      const std::function<void()>& progress) {
  const Replay replay = subject.backend.record([&] { subject.runner.run(examiner.buffers().call()); }, false);
  const auto repetition = [&] {
    progress();
    return replay.seconds();
  };
  return measure(subject.backend, {replay.timer, repetition}, 1, repetitions_for(subject.backend, estimate));
}

// A tuner runs the kernel again and again, so what this call leaves in the buffers is not judged.
double first_call_seconds(const Subject& subject, BufferSet& buffers) {
  buffers.load_inputs(Draw::second, Poison::second);
  subject.backend.finish();
  const auto call = [&] {
    subject.stage(buffers);
    subject.runner.run(buffers.call());
    subject.collect(buffers);
    subject.backend.finish();
  };
  return host_backend().record(call, false).seconds();
}

void check_and_time(const Trial& trial, const Subject& subject, Examiner& examiner, Result& result) {
  const TrialOptions& options = trial.options;
  const Sampling sample{kSampledParts, trial.problem.seed};
  const Sampling thorough = options.sampled ? sample : Sampling{};
  // When a timed call is going to be judged whole, the first run only has to reject a wrong kernel early.
  const bool is_timed = options.timed && !options.once;
  if (subject.runner.compiles && !options.once) {
    result.first_call_s = first_call_seconds(subject, examiner.buffers());
    trial.progress();
  }
  result.kernel = examiner.check_answer(Draw::own, is_timed && !trial.problem.from_file ? sample : thorough);
  if (options.once) return;
  trial.progress();
  const double estimate = examiner.check_repeatable(thorough);
  trial.progress();
  if (!is_timed) {
    if (!subject.is_reference) examiner.check_answer(Draw::second, thorough);
  } else if (subject.is_reference) {
    record_rates(trial.backend, trial.problem, time_reference(subject, examiner, estimate, trial.progress), 1, result);
  } else {
    TimedCalls calls(subject, examiner, estimate, thorough, trial.progress);
    record_rates(trial.backend, trial.problem, calls.measure(), calls.calls(), result);
    if (subject.runner.capturable && result.timer == "events")
      result.add_detail("no CUDA graph can capture it, so it was timed by events, with its launch overhead");
  }
}

void record_accuracy(const Verdict& worst, Result& result) {
  result.error = worst.relative_error;
  result.tolerance_share = worst.tolerance_share;
  result.bias_pct = 100 * worst.bias;
  result.flags.set(Flag::biased, worst.biased);
}

void record_remarks(Oracle& oracle, Result& result) {
  const bool passed = result.outcome == Outcome::pass;
  const Oracle::Remarks remarks = oracle.remarks(passed);
  if (!result.checked.empty()) result.checked = remarks.checked;
  if (passed && !remarks.vacuity.empty()) {
    result.flags.set(Flag::vacuous);
    result.add_detail("the case is vacuous: " + remarks.vacuity);
  }
  if (remarks.problem_check) result.problem_check = *remarks.problem_check ? "pass" : "fail";
  result.flags.set(Flag::disputed, !remarks.dispute.empty());
  if (!remarks.dispute.empty()) result.add_detail(remarks.dispute);
}

}  // namespace

Aftermath Trial::run(Result& result) const {
  const std::string reason = implementation.declines(problem);
  if (!reason.empty()) throw Declined(reason);
  if (options.timed && !options.once && backend.stream() != nullptr) prepare_rates(*gpu().backend, problem);
  const Subject subject(backend, problem, implementation, variant, options.guarded);
  result.workspace_bytes = static_cast<double>(subject.workspace_bytes);
  Examiner examiner(subject, judge, !options.once);
  bool broke_a_guard = false;
  try {
    check_and_time(*this, subject, examiner, result);
    result.outcome = Outcome::pass;
    if (subject.is_reference && problem.stored.empty()) {
      result.detail = "no stored outputs, so only bounds and repeatability were checked";
    } else {
      result.flags.set(Flag::sampled, options.sampled && judge.would_sample(kSampledParts));
      result.checked = result.flags.has(Flag::sampled) ? "samples by the reference" : "all by the reference";
      if (!subject.omitted.empty())
        result.add_detail(fmt::format("it does not compute {}", fmt::join(subject.omitted, ", ")));
    }
  } catch (const WrongResult& wrong) {
    result.outcome = Outcome::fail;
    result.detail = wrong.what();
    broke_a_guard = dynamic_cast<const OutOfBounds*>(&wrong) != nullptr;
  }
  record_accuracy(examiner.worst(), result);
  if (problem.oracle) record_remarks(*problem.oracle, result);
  return {examiner.suspect(), broke_a_guard};
}

}  // namespace warpgauge::harness
