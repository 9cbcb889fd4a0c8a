#include "harness/check/examiner.h"

#include "harness/base/errors.h"
#include "harness/check/blame.h"

namespace warpgauge::harness {

Examiner::Examiner(const Subject& subject, Judge& judge, bool stall)
    : subject_(subject), judge_(judge), stall_(stall), buffers_(subject.make_buffers()) {}

std::vector<uint64_t> Examiner::execute(Draw draw, Poison poison, const std::function<void()>& launch) {
  suspect_ = draw;
  buffers_->load_inputs(draw, poison);
  const std::vector<uint64_t> inputs_before = buffers_->input_checksums();
  if (stall_) subject_.backend.stall();
  subject_.stage(*buffers_);
  launch();
  subject_.collect(*buffers_);
  subject_.backend.finish();
  buffers_->require_intact(inputs_before);
  return buffers_->output_checksums();
}

std::string Examiner::check_answer(Draw draw, Sampling sampling) {
  std::string kernel;
  checksums_ = execute(draw, Poison::first, [&] { kernel = subject_.runner.run(buffers_->call()); });
  if (!subject_.is_reference || !subject_.problem.stored.empty())
    judge(*buffers_, sampling, draw == Draw::own ? "" : "after its inputs changed, ");
  return kernel;
}

double Examiner::check_repeatable(Sampling sampling) {
  double seconds = 0;
  const std::vector<uint64_t> again = execute(Draw::own, Poison::second, [&] {
    seconds = subject_.backend.record([&] { subject_.runner.run(buffers_->call()); }, false).seconds();
  });
  const size_t differing = std::ranges::mismatch(again, checksums_).in1 - again.begin();
  if (differing < again.size()) {
    const std::string symptom = buffers_->output_at(differing) + " differs between two runs";
    judge_unrepeated(*buffers_, sampling,
                     symptom + ", as when part of it is unwritten or written on another stream. The second ", symptom);
  }
  return std::max(seconds - subject_.backend.record([] {}, false).seconds(), 1e-9);
}

Evidence Examiner::evidence_in(BufferSet& buffers) const {
  Views outputs = buffers.outputs();
  for (const std::string& name : subject_.omitted) outputs.erase(name);
  return {&subject_.backend, buffers.draw(), buffers.original_inputs(), outputs, subject_.allow};
}

Verdict Examiner::retry(Sampling sampling) {
  const Draw accused = suspect_;
  Verdict verdict;
  for (int left = kRetrialDraws - 1; left >= 0; --left) {
    const auto draw = static_cast<Draw>(static_cast<uint64_t>(Draw::second) + kRetrialDraws - left);
    execute(draw, Poison::first, [&] { subject_.runner.run(buffers_->call()); });
    Evidence evidence = evidence_in(*buffers_);
    evidence.retrials_left = left;
    verdict = judge_.hold(evidence, sampling).own;
  }
  suspect_ = accused;
  return verdict;
}

void Examiner::judge(BufferSet& buffers, Sampling sampling, const std::string& context) {
  const Case& problem = subject_.problem;
  suspect_ = buffers.draw();
  const Evidence evidence = evidence_in(buffers);
  Verdicts verdicts = judge_.hold(evidence, sampling);
  if (verdicts.own.may_be_chance) verdicts.own = retry(sampling);
  worst_.include(subject_.is_reference ? verdicts.stored : verdicts.own);
  const std::string failure = blame(verdicts, problem, suspect_, subject_.is_reference);
  if (failure.empty() && !verdicts.own.undecided.empty()) throw Declined(verdicts.own.undecided);
  if (failure.empty()) return;
  std::string advice = remedies(judge_, problem, evidence, verdicts, sampling);
  const auto is_varied = [](const auto& input) { return is_floating(input.second.view.type); };
  if (suspect_ != Draw::own && !problem.from_file && !problem.op->has_example &&
      std::ranges::none_of(problem.given, is_varied))
    advice += fmt::format("; these are the inputs of --seed {}", subject_.source.seed_of(suspect_));
  throw WrongResult(context + failure + advice);
}

void Examiner::judge_unrepeated(BufferSet& buffers, Sampling sampling, const std::string& context,
                                const std::string& symptom) {
  const bool allowed = subject_.allow.nondeterminism;
  judge(buffers, allowed ? sampling : Sampling{}, context);
  if (!allowed) throw WrongResult(symptom + ", though within the tolerance; --allow nondeterminism accepts that");
}

}  // namespace warpgauge::harness
