#include "cli/run.h"
#include "harness/base/errors.h"
#include "harness/report/table.h"

namespace warpgauge::cli {
namespace {

// One line per operator and implementation, as a sweep has too many cases to list.
Table summarise(const Results& results) {
  std::map<std::pair<std::string, std::string>, Tally> tallies;
  for (const Result& result : results) tallies[{result.op, result.impl}].add(result);
  Table table{{"op", "impl", "passed", "failed", "tolerance_share", "flags"}, {}};
  for (const auto& [key, tally] : tallies) {
    table.rows.push_back({key.first, key.second, std::to_string(tally.passed), std::to_string(tally.failed),
                          fmt::format("{:.2f}", tally.worst_share.value_or(0)), tally.flag_counts()});
  }
  return table;
}

}  // namespace

int validate(const Operators& operators, const RunRequest& request) {
  const Selection& selection = request.selection;
  const Run finished = run(operators, request);
  const Results ran = finished.results_that_ran();
  return conclude(request, finished,
                  format_text(selection.sweep ? summarise(ran)
                                              : table_of({"case", "op", "dtype", "impl", "status", "problem_check",
                                                          "error", "tolerance_share", "flags"},
                                                         ran)));
}

}  // namespace warpgauge::cli
