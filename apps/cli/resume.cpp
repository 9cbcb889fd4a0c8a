#include "cli/resume.h"

#include <algorithm>

#include "harness/report/merge.h"

namespace warpgauge::cli {
namespace {

// Files and cases that could not be loaded go by their titles, and some cases show their type only when they run.
std::vector<std::string> names_of_case(const Result& row) {
  return {row.label, Result{row.op, row.label, row.dtype}.key(), Result{row.op, row.label}.key()};
}

}  // namespace

Results leave_out_finished(const RunRequest& request, std::vector<Job>& jobs) {
  const Results rows = report_to_merge_into(request.csv).results;
  std::map<std::string, Results> by_case;
  for (const Result& row : rows) {
    const bool lacks_time = request.options.trial.timed && row.outcome == Outcome::pass && !row.time_us;
    if (lacks_time) continue;
    for (const std::string& name : names_of_case(row)) by_case[name].push_back(row);
  }
  const auto rows_of = [&](const Job& job) -> const Results& {
    const Results& own = by_case[job.identity.key()];
    return own.empty() ? by_case[job.title] : own;
  };
  // The run may have stopped between two implementations of the last case that it reached.
  const auto last = std::find_if(jobs.rbegin(), jobs.rend(), [&](const Job& job) { return !rows_of(job).empty(); });
  const Job* unfinished = last != jobs.rend() && rows_of(*last).back().flags.has(Flag::partial) ? &*last : nullptr;
  Results finished;
  std::vector<Job> left;
  for (const Job& job : jobs) {
    if (rows_of(job).empty() || &job == unfinished) {
      left.push_back(job);
      continue;
    }
    for (Result row : rows_of(job)) {
      row.flags.known.erase(Flag::partial);
      finished.push_back(std::move(row));
    }
  }
  jobs = std::move(left);
  return finished;
}

}  // namespace warpgauge::cli
