// What validate and bench share: running jobs with progress, and concluding with reports and an exit status.
#pragma once

#include "cli/verbs.h"

namespace warpgauge::cli {

// No usable GPU, and --require-gpu was given.
struct GpuRequired : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Run : RunLog {
  std::vector<Job> jobs;
  Results resumed;                 // The rows of the cases that --resume left out.
  std::set<std::string> problems;  // Its operators that come from problem files.

  Results results() const;
  // Without those that the conclusion only counts.
  Results results_that_ran() const;
  // The command that repeats a step, or nothing for a file.
  std::string replay(const Finished& step) const;
};

Run run(const Operators& operators, const RunRequest& request);
// Writes the reports, and then prints `overview` and the findings.
int conclude(const RunRequest& request, const Run& run, const std::string& overview);

}  // namespace warpgauge::cli
