#include "cli/reports.h"

#include <algorithm>

#include "harness/base/console.h"
#include "harness/base/errors.h"
#include "harness/base/files.h"
#include "harness/base/text.h"
#include "harness/report/columns.h"
#include "harness/report/csv.h"
#include "harness/report/destinations.h"
#include "harness/report/json.h"
#include "harness/report/junit.h"
#include "harness/report/merge.h"

namespace warpgauge::cli {
namespace {

bool takes_times(const RunRequest& request) { return request.options.trial.timed && !request.options.trial.once; }

Results rows_at_stake(const RunRequest& request) {
  return request.merge || request.csv.empty() ? Results{} : report_to_merge_into(request.csv).results;
}

// What an earlier split gave this shard would now be counted twice.
bool outdates_its_shard(const RunRequest& request, const Run& run) {
  return request.shard && run.jobs.empty() && std::ranges::all_of(rows_at_stake(request), [&](const Result& row) {
           return row.shard && row.shard->index == request.shard->index;
         });
}

void require_no_gpu_rows_lost(const RunRequest& request, const Run& run) {
  std::set<std::pair<std::string, std::string>> stranded;
  for (const Finished& step : run.steps) {
    if (step.obstacle == Obstacle::no_gpu) stranded.emplace(step.result.op, step.result.impl);
  }
  const bool ran_on_cpu =
      std::ranges::none_of(run.steps, [](const Finished& step) { return step.on_gpu && step.result.ran(); });
  const bool fell_back = std::ranges::any_of(run.steps, &Finished::fell_back);
  if (!ran_on_cpu || (stranded.empty() && !fell_back)) return;
  for (const Result& row : rows_at_stake(request)) {
    if (row.ran() && (stranded.contains({row.op, row.impl}) || !(row.device.empty() || row.device.starts_with("CPU"))))
      refuse("{} was left alone: it has rows from a GPU, and this run had none. Name another file", request.csv);
  }
}

void merge_run(const RunRequest& request, const Run& run) {
  std::vector<Rerun> reruns;
  reruns.reserve(run.resumed.size() + run.steps.size());
  // Once the run is whole, these are no longer partial.
  for (const Result& row : run.interrupted ? Results{} : run.resumed)
    reruns.push_back({row, !request.selection.paths.empty()});
  for (const Finished& step : run.steps) {
    reruns.push_back({.result = step.result,
                      .from_file = !request.selection.paths.empty(),
                      .attempted = step.obstacle == Obstacle::none && !step.fell_back,
                      .timed = takes_times(request)});
  }
  merge_into_file(request.csv, column_names(request.options.trial.timed), reruns);
}

}  // namespace

void claim_reports(const RunRequest& request, const std::vector<Job>& jobs) {
  std::vector<std::string> inputs = request.sources.plugins;
  if (!request.selection.report.empty() && !request.merge) inputs.push_back(request.selection.report);
  for (const Job& job : jobs) inputs.push_back(job.title);
  claim_destinations({{"--csv", request.csv, Destination::Kind::report},
                      {"--json", request.json, Destination::Kind::rows_json},
                      {"--junit", request.junit, Destination::Kind::junit}},
                     inputs);
  if (request.merge) report_to_merge_into(request.csv);
  const Results earlier = rows_at_stake(request);
  if (!takes_times(request) && std::ranges::any_of(earlier, [](const Result& row) { return row.time_us.has_value(); }))
    refuse("cannot write {}: it has times, and this run takes none. Add --merge, or name another file", request.csv);
}

void save_progress(const RunRequest& request, const Run& run) {
  try {
    if (!is_stream(request.csv)) merge_run(request, run);
  } catch (const InputError& error) {
    warn("warning: {}\n", printable(error.what()));
  }
}

std::vector<std::string> write_reports(const RunRequest& request, const Run& run) {
  const Report report{column_names(request.options.trial.timed), run.results()};
  const Tally tally = tally_of(report.results);
  const bool ran = tally.passed + tally.failed > 0;
  std::vector<std::string> errors;
  const auto attempt = [&](const std::string& path, bool may_replace, const std::function<void()>& write) {
    if (path.empty()) return;
    try {
      if (may_replace || !holds_data(path))
        write();
      else
        warn("note: nothing ran, so {} was left alone\n", printable(path));
    } catch (const std::exception& error) {
      errors.emplace_back(error.what());
    }
  };
  if (run.interrupted && run.steps.empty()) return errors;
  const bool has_files = !request.selection.paths.empty() || !request.sources.problems.empty();
  if (request.merge && (ran || tally.skipped > 0 || request.shard || has_files)) {
    attempt(request.csv, true, [&] { merge_run(request, run); });
  } else if (ran || tally.skipped > 0 || request.shard) {
    attempt(request.csv, ran || outdates_its_shard(request, run), [&] {
      require_no_gpu_rows_lost(request, run);
      write_atomically(request.csv, format_csv(report));
    });
  }
  attempt(request.json, ran, [&] { write_atomically(request.json, format_json(report)); });
  // A test viewer must not go on showing the last run's passes when this one's input was bad.
  attempt(request.junit, ran || tally.refused > 0,
          [&] { write_atomically(request.junit, format_junit(report.results)); });
  return errors;
}

}  // namespace warpgauge::cli
