// Writes a run's reports, and never at the cost of a better one.
#pragma once

#include "cli/run.h"

namespace warpgauge::cli {

// Refuses, before any work, a destination that the run must not replace.
void claim_reports(const RunRequest& request, const std::vector<Job>& jobs);
// Merges the rows so far into the CSV file, in case the run is killed.
void save_progress(const RunRequest& request, const Run& run);
// Tries every destination, and returns what went wrong.
std::vector<std::string> write_reports(const RunRequest& request, const Run& run);

}  // namespace warpgauge::cli
