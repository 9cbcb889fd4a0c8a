// Times calls so that none can profit from another, and checks what they wrote.
//
// Each timed call has buffers of its own, with poisoned outputs and inputs that no call has seen. Afterwards it is run
// again outside the timing and must give the same bits. One of them, chosen at random, is held against the reference.
#pragma once

#include "harness/check/examiner.h"
#include "harness/run/timing.h"

namespace warpgauge::harness {

class TimedCalls {
 public:
  // `estimate` is roughly the seconds of one call, and `sampling` is for the call that meets the reference.
  TimedCalls(const Subject& subject, Examiner& examiner, double estimate, Sampling sampling,
             std::function<void()> progress);

  // Throws WrongResult.
  Timing measure();
  int calls() const { return static_cast<int>(sets_.size()); }

 private:
  Draw fresh_draw() { return static_cast<Draw>(++last_draw_); }
  void run_untimed(Draw draw);
  void refresh();
  Replay record();
  void compare_with_reruns();
  void audit();

  const Subject& subject_;
  Examiner& examiner_;
  double estimate_;
  Sampling sampling_;
  std::function<void()> progress_;
  std::vector<std::unique_ptr<BufferSet>> sets_;
  uint64_t last_draw_;
  std::mt19937_64 chance_{std::random_device()()};
};

}  // namespace warpgauge::harness
