// The checked runs of one implementation on one case. Each method throws WrongResult for a failure, and
// Declined if the case can decide nothing.
#pragma once

#include "harness/check/judge.h"
#include "harness/check/subject.h"

namespace warpgauge::harness {

class Examiner {
 public:
  // With `stall`, work that is sent to another stream runs too early and is found out.
  Examiner(const Subject& subject, Judge& judge, bool stall);

  // Returns the name of the kernel that ran.
  std::string check_answer(Draw draw, Sampling sampling);
  // Repeats the case's own inputs over another pattern. Returns roughly how long the call took.
  double check_repeatable(Sampling sampling);
  // Holds what a call has left in `buffers` against the reference.
  void judge(BufferSet& buffers, Sampling sampling, const std::string& context);
  // For outputs that differ from those of another run on the same inputs.
  void judge_unrepeated(BufferSet& buffers, Sampling sampling, const std::string& context, const std::string& symptom);

  BufferSet& buffers() { return *buffers_; }
  const Verdict& worst() const { return worst_; }
  // The inputs that were last run or judged.
  Draw suspect() const { return suspect_; }

 private:
  std::vector<uint64_t> execute(Draw draw, Poison poison, const std::function<void()>& launch);
  Evidence evidence_in(BufferSet& buffers) const;
  Verdict retry(Sampling sampling);

  const Subject& subject_;
  Judge& judge_;
  bool stall_;
  std::unique_ptr<BufferSet> buffers_;
  std::vector<uint64_t> checksums_;
  Verdict worst_;
  Draw suspect_ = Draw::own;
};

}  // namespace warpgauge::harness
