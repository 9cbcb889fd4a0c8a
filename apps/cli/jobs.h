// Turns a selection into jobs.
#pragma once

#include "cli/verbs.h"

namespace warpgauge::cli {

// The operators that --problem has added.
std::vector<std::string> problem_names(const Operators& operators);

bool has_axes(const Selection& selection);
// Every combination of the axes and types that were given.
std::vector<Point> requested_points(const Operator& op, const Selection& selection);
// Refuses an axis that none of the operators has.
void require_known_axes(const std::vector<const Operator*>& ops, const Selection& selection);

std::vector<Job> file_jobs(const Operators& operators, const Selection& selection);
// The generated cases that a report names, once each.
std::vector<Job> reported_jobs(const Operators& operators, const RunRequest& request);
// The sweep, the given axes, or else the standard cases.
std::vector<Job> generated_jobs(const Operators& operators, const RunRequest& request);

}  // namespace warpgauge::cli
