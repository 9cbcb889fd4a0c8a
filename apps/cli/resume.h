// Continues a run from its report.
#pragma once

#include "cli/run.h"

namespace warpgauge::cli {

// Takes the jobs that the report has finished out of `jobs`, and returns their rows.
Results leave_out_finished(const RunRequest& request, std::vector<Job>& jobs);

}  // namespace warpgauge::cli
