// One implementation on one case: the checks, and the timing if asked.
#pragma once

#include "harness/check/judge.h"
#include "harness/report/result.h"

namespace warpgauge::harness {

struct TrialOptions {
  bool timed = false;
  bool once = false;  // A single checked launch, for profilers and sanitizers.
  bool guarded = true;
  bool sampled = false;
};

struct Aftermath {
  Draw suspect = Draw::own;  // The inputs of a failure.
  bool broke_a_guard = false;
};

struct Trial {
  Backend& backend;
  const Case& problem;
  const Implementation& implementation;
  std::string variant;
  const TrialOptions& options;
  Judge& judge;
  std::function<void()> progress = [] {};  // Shows that the trial has not hung.

  // Fills in the result. Throws Declined, InputError, or any other exception for a fault.
  Aftermath run(Result& result) const;
};

}  // namespace warpgauge::harness
