#include <algorithm>

#include "cli/reports.h"
#include "cli/run.h"
#include "cli/score.h"
#include "harness/base/console.h"
#include "harness/base/errors.h"
#include "harness/base/text.h"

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
    if (result.outcome == Outcome::skipped) ++skips[result.detail][result.impl.empty() ? result.op : result.impl];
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

}  // namespace

int conclude(const RunRequest& request, const Run& run, const std::string& overview) {
  const std::vector<std::string> errors = write_reports(request, run);
  const Tally tally = tally_of(run.results());
  say("{}", overview);
  print_findings(run);
  if (!tally.flagged.empty()) say("flagged: {}\n", printable(tally.flag_counts()));
  say("{}", score_of_solutions(run));
  say("{} passed, {} failed, {} skipped{}\n", tally.passed, tally.failed, tally.skipped,
      tally.refused > 0 ? fmt::format(", {} refused", tally.refused) : "");
  for (const std::string& error : errors) warn("error: {}\n", printable(error));
  if (run.interrupted)
    warn("error: interrupted, so the results are partial: {} rows were finished\n", run.steps.size());

  const bool named_gpu_work = !request.options.implementations.empty() || !request.options.variants.empty();
  if (named_gpu_work && std::ranges::count(run.steps, Obstacle::no_gpu, &Finished::obstacle) > 0) return kNoGpu;
  if (run.interrupted || !errors.empty() || tally.refused > 0) return kBadUsage;
  if (!tally.checked_something() && !(request.shard && run.jobs.empty() && run.resumed.empty()))
    refuse("nothing was checked{}", tally.vacuous > 0 ? ": every case that ran is vacuous" : "");
  return tally.failed > 0 ? kWrong : kFine;
}

}  // namespace warpgauge::cli
