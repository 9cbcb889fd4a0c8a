#include "harness/run/timed_calls.h"

#include <numeric>

#include "harness/base/errors.h"

namespace warpgauge::harness {
namespace {

constexpr double kReplaySeconds = 1.5e-3;
constexpr double kMostCalls = 256;
constexpr double kCachedShare = 0.5;
constexpr double kRefreshedShare = 0.22;
constexpr double kFewestCachedCalls = 16;
constexpr double kMostBytes = 8e9;
// What a repetition of a nondeterministic kernel shows the reference, over all of its calls.
constexpr int64_t kPartsOfUnrepeatedCalls = 16;
constexpr int kUnrepeatedCallsForAnOracle = 2;  // It judges whole calls only.
constexpr double kDrawingSeconds = 0.15;        // For the inputs of one repetition.
constexpr double kFewestDrawnCalls = 4;
constexpr double kLeadOverEstimate = 2;

// Enough calls to hide the cost of launching them, and to keep each one's data out of the cache if rotating sets would.
int calls_for(const Subject& subject, BufferSet& spare, double estimate) {
  Backend& backend = subject.backend;
  if (backend.stream() == nullptr || estimate >= kReplaySeconds) return 1;
  const double footprint = subject.problem.footprint_bytes();
  const double sets = rotating_sets(footprint);
  double calls = sets * std::ceil(std::min(kReplaySeconds / std::max(estimate, 1e-9), kMostCalls) / sets);
  // New inputs take more of the cache than old ones that are read again, so a case that belongs there gets fewer calls.
  if (sets * subject.problem.op->bytes(subject.problem) < kCachedShare * backend.cache_bytes())
    calls =
        std::min(calls, std::max(kFewestCachedCalls, std::floor(kRefreshedShare * backend.cache_bytes() / footprint)));
  if (subject.problem.op->has_example) {
    const auto draw = [&] {
      spare.load_inputs(Draw::second, Poison::second);
      backend.finish();
    };
    calls =
        std::min(calls, std::max(kFewestDrawnCalls, kDrawingSeconds / host_backend().record(draw, false).seconds()));
  }
  const double room =
      std::min(kMostBytes, backend.free_bytes() / 2) / (footprint + static_cast<double>(subject.workspace_bytes));
  return static_cast<int>(std::max(1.0, std::min(calls, room)));
}

}  // namespace

TimedCalls::TimedCalls(const Subject& subject, Examiner& examiner, double estimate, Sampling sampling,
                       std::function<void()> progress)
    : subject_(subject),
      examiner_(examiner),
      estimate_(estimate),
      sampling_(sampling),
      progress_(std::move(progress)),
      last_draw_(std::hash<std::string>()(subject.name) << 20 | 2) {
  for (int count = calls_for(subject, examiner.buffers(), estimate); count > 0; --count)
    sets_.push_back(subject.make_buffers());
}

void TimedCalls::run_untimed(Draw draw) {
  BufferSet& spare = examiner_.buffers();
  spare.load_inputs(draw, Poison::second);
  subject_.stage(spare);
  subject_.runner.run(spare.call());
  subject_.collect(spare);
}

// Ends with a call, so that the first timed one finds the caches as the others do.
void TimedCalls::refresh() {
  for (const auto& set : sets_) {
    set->load_inputs(fresh_draw(), Poison::first);
    subject_.stage(*set);
  }
  Backend& backend = subject_.backend;
  if (calls() * subject_.problem.footprint_bytes() < backend.cache_bytes()) {
    for (const auto& set : sets_) {
      for (const auto& [name, view] : set->call().inputs) backend.warm(view);
    }
  }
  if (backend.stream() != nullptr && estimate_ < kMeasuringSeconds) run_untimed(fresh_draw());
  backend.finish();
}

void TimedCalls::compare_with_reruns() {
  for (const auto& set : sets_) {
    subject_.collect(*set);
    set->enqueue_output_checksums();
  }
  const std::vector<uint64_t> timed = subject_.backend.take_checksums();
  // In another order, so that a kernel which skips every nth call does not skip the same ones.
  std::vector<size_t> order(sets_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, chance_);
  for (const size_t call : order) {
    run_untimed(sets_[call]->draw());
    examiner_.buffers().enqueue_output_checksums();
  }
  const std::vector<uint64_t> rerun = subject_.backend.take_checksums();
  const size_t each = timed.size() / sets_.size();
  int judgements_left = subject_.problem.oracle ? kUnrepeatedCallsForAnOracle : calls();
  for (size_t turn = 0; turn < order.size() && judgements_left > 0; ++turn) {
    const size_t call = order[turn];
    size_t output = 0;
    while (output < each && timed[call * each + output] == rerun[turn * each + output]) ++output;
    if (output == each) continue;
    --judgements_left;
    const std::string context = fmt::format("timed on new inputs, call {} of {} ", call + 1, calls());
    examiner_.judge_unrepeated(*sets_[call], {kPartsOfUnrepeatedCalls / calls() + 1, chance_()}, context,
                               context + "wrote another " + sets_[call]->output_at(output) + " than its rerun");
    progress_();
  }
}

void TimedCalls::audit() {
  BufferSet& chosen = *sets_[chance_() % sets_.size()];
  examiner_.buffers().load_inputs(chosen.draw(), Poison::second);
  chosen.require_intact(examiner_.buffers().input_checksums());
  chosen.output_checksums();
  examiner_.judge(chosen, sampling_, "timed on new inputs, it ");
}

Replay TimedCalls::record() {
  const Runner& runner = subject_.runner;
  const auto work = [this] {
    for (const auto& set : sets_) subject_.runner.run(set->call());
  };
  if (runner.is_queued)
    return subject_.backend.record_queued(work, kLeadOverEstimate * std::min(estimate_, kMeasuringSeconds) * calls());
  runner.around_capture(true);
  Replay replay = subject_.backend.record(work, runner.capturable);
  runner.around_capture(false);
  return replay;
}

Timing TimedCalls::measure() {
  if (subject_.runner.compiles) refresh();  // It gets to know each set of buffers when they are staged.
  const Replay replay = record();
  const int repetitions = repetitions_for(subject_.backend, estimate_);
  if (estimate_ < kMeasuringSeconds) {
    refresh();
    replay.seconds();
  }
  int until_audit = static_cast<int>(chance_() % repetitions);
  const auto repetition = [&] {
    refresh();
    const double seconds = replay.seconds();
    compare_with_reruns();
    if (until_audit-- == 0) audit();
    progress_();
    return seconds;
  };
  return harness::measure(subject_.backend, {replay.timer, repetition}, calls(), repetitions);
}

}  // namespace warpgauge::harness
