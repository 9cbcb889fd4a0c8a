#include "cli/jobs.h"
#include "cli/run.h"
#include "harness/base/errors.h"
#include "harness/base/text.h"
#include "harness/report/table.h"

namespace warpgauge::cli {
namespace {

// One line per operator and implementation, as a sweep has too many cases to list.
Rows summarise(const Rows& rows) {
  struct Tally {
    int passed = 0;
    int failed = 0;
    double worst_share = 0;
  };
  std::map<std::pair<std::string, std::string>, Tally> tallies;
  for (const Row& row : rows) {
    Tally& tally = tallies[{row.get("op"), row.get("impl")}];
    ++(row.get("status") == kPass ? tally.passed : tally.failed);
    tally.worst_share = std::max(tally.worst_share, row.number("tolerance_share").value_or(0));
  }
  Rows summary;
  for (const auto& [key, tally] : tallies) {
    summary.push_back({{"op", key.first},
                       {"impl", key.second},
                       {"passed", std::to_string(tally.passed)},
                       {"failed", std::to_string(tally.failed)},
                       {"tolerance_share", fmt::format("{:.2f}", tally.worst_share)}});
  }
  return summary;
}

}  // namespace

int validate(const Operators& operators, const RunRequest& request) {
  const Selection& selection = request.selection;
  if (selection.paths.empty() && !selection.sweep && selection.ops.empty())
    refuse("nothing to validate: give files or folders, --sweep, or --op");
  const Rows rows = run(operators, request,
                        selection.paths.empty() ? generated_jobs(operators, request) : file_jobs(operators, selection));
  const Rows ran = rows_that_ran(rows);
  fmt::print("{}", selection.sweep
                       ? format_table({"op", "impl", "passed", "failed", "tolerance_share"}, summarise(ran))
                       : format_table({"case", "op", "dtype", "impl", "status", "error", "tolerance_share"}, ran));
  return conclude(request, rows,
                  {"op", "case", "dtype", "impl", "status", "error", "tolerance_share", "kernel", "device", "commit",
                   "source_hash", "detail"});
}

}  // namespace warpgauge::cli
