#include <algorithm>

#include "cli/run.h"
#include "harness/base/console.h"
#include "harness/base/errors.h"
#include "harness/base/files.h"
#include "harness/base/text.h"
#include "harness/report/columns.h"
#include "harness/report/csv.h"
#include "harness/report/json.h"
#include "harness/report/junit.h"
#include "harness/report/merge.h"

namespace warpgauge::cli {
namespace {

void print_failure(const Result& result, const std::string& replay) {
  say("FAIL {}\n  {}\n", printable(result.title()), printable_lines(result.detail));
  if (!replay.empty()) say("  replay: {}\n", replay);
}

void print_findings(const Run& run) {
  std::map<std::string, std::map<std::string, int>> skips;
  std::set<std::string> remarks = run.notes;
  for (const Finished& step : run.steps) {
    const Result& result = step.result;
    if (result.outcome == Outcome::skipped) ++skips[result.detail][result.impl];
    if (result.outcome == Outcome::refused)
      warn("error: {}: {}\n", printable(result.label), printable_lines(result.detail));
    if (result.outcome == Outcome::pass && result.impl != kReference && !result.detail.empty())
      remarks.insert(fmt::format("{} {}: {}", result.op, result.impl, result.detail));
    if (result.outcome == Outcome::fail) print_failure(result, run.replay(step));
  }
  for (const std::string& note : remarks) say("note: {}\n", printable(note));
  for (const auto& [reason, counts] : skips) {
    std::string names;
    for (const auto& [name, count] : counts) names += fmt::format("{}{} ({})", names.empty() ? "" : ", ", name, count);
    say("skipped {}: {}\n", printable(names), printable(reason));
  }
}

// Tries every destination, and returns what went wrong.
std::vector<std::string> write_reports(const RunRequest& request, const Run& run) {
  const Report report{column_names(request.options.trial.timed), run.results()};
  const Tally tally = tally_of(report.results);
  std::vector<std::string> errors;
  const auto attempt = [&](const std::string& path, const std::function<void()>& write) {
    try {
      if (!path.empty()) write();
    } catch (const std::exception& error) {
      errors.emplace_back(error.what());
    }
  };
  const auto write_csv = [&] {
    if (!request.merge) return write_atomically(request.csv, format_csv(report));
    std::vector<Rerun> reruns;
    reruns.reserve(run.steps.size());
    for (const Finished& step : run.steps)
      reruns.push_back({step.result, !request.selection.paths.empty(), step.obstacle == Obstacle::none});
    merge_into_file(request.csv, report.columns, reruns);
  };
  // A mistyped command must not replace a good report with an empty one. A shard may well have no case.
  if (tally.passed + tally.failed + tally.skipped > 0 || (request.shard && !run.interrupted) ||
      (request.merge && !request.selection.paths.empty() && tally.refused > 0)) {
    attempt(request.csv, write_csv);
  }
  if (run.interrupted && run.steps.empty()) return errors;
  attempt(request.json, [&] { write_atomically(request.json, format_json(report)); });
  attempt(request.junit, [&] { write_atomically(request.junit, format_junit(report.results)); });
  return errors;
}

}  // namespace

int conclude(const RunRequest& request, const Run& run, const std::string& overview) {
  const std::vector<std::string> errors = write_reports(request, run);
  const Tally tally = tally_of(run.results());
  say("{}", overview);
  print_findings(run);
  say("{} passed, {} failed, {} skipped{}\n", tally.passed, tally.failed, tally.skipped,
      tally.refused > 0 ? fmt::format(", {} refused", tally.refused) : "");
  for (const std::string& error : errors) warn("error: {}\n", printable(error));
  if (run.interrupted)
    warn("error: interrupted, so the results are partial: {} rows were finished\n", run.steps.size());

  const bool named_gpu_work = !request.options.implementations.empty() || !request.options.variants.empty();
  if (named_gpu_work && std::ranges::count(run.steps, Obstacle::no_gpu, &Finished::obstacle) > 0) return kNoGpu;
  if (run.interrupted || !errors.empty() || tally.refused > 0) return kBadUsage;
  if (tally.passed + tally.failed == 0 && !request.shard) refuse("nothing was checked");
  return tally.failed > 0 ? kWrong : kFine;
}

}  // namespace warpgauge::cli
