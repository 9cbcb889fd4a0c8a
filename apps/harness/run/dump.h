// Saves cases as fixtures.
#pragma once

#include <filesystem>

#include "harness/run/schedule.h"

namespace warpgauge::harness {

// Writes one draw of the inputs, as that backend makes it, with the reference's outputs.
void save_case(const std::filesystem::path& path, Backend& backend, const Case& problem, Draw draw,
               const std::string& source, bool records_axes);

// Saves the inputs of each failure, and says in its row where, or why not. Fresh workers do it, as after a crash too.
void dump_failures(const std::string& folder, const std::vector<Job>& jobs, const RunOptions& options, RunLog& log);

}  // namespace warpgauge::harness
