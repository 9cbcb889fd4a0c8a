// One implementation on one case: the checks, and the timing if asked.
#pragma once

#include "harness/check/judge.h"
#include "harness/report/result.h"

namespace warpgauge::harness {

struct TrialOptions {
  bool timed = false;
  bool once = false;  // A single checked launch, for profilers and sanitizers.
  bool guarded = true;
  std::string dump_folder;
};

// Fills in the result. Throws Declined, InputError, or any other exception for a fault.
void run_trial(Backend& backend, const Case& problem, const Implementation& implementation, const std::string& variant,
               const TrialOptions& options, Judge& judge, Result& result);

}  // namespace warpgauge::harness
