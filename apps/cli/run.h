// What validate and bench share: running jobs with progress, and concluding with a report and an exit status.
#pragma once

#include "cli/verbs.h"

namespace warpgauge::cli {

// No usable GPU, and --require-gpu was given.
struct GpuRequired : std::runtime_error {
  using std::runtime_error::runtime_error;
};

Rows run(const Operators& operators, const RunRequest& request, const std::vector<Job>& jobs);
// The rows that ran, without those that the conclusion only counts.
Rows rows_that_ran(const Rows& rows);
int conclude(const RunRequest& request, const Rows& rows, const std::vector<std::string>& csv_columns);

}  // namespace warpgauge::cli
