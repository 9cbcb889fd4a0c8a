#include <algorithm>

#include "cli/verbs.h"
#include "harness/base/console.h"
#include "harness/base/errors.h"
#include "harness/base/files.h"
#include "harness/base/text.h"
#include "harness/report/chart.h"
#include "harness/report/destinations.h"
#include "harness/report/page.h"

namespace warpgauge::cli {

int report(const ReportRequest& request) {
  std::vector<Recording> recordings = read_recordings(request.paths);
  claim_destinations({{"-o", request.output}}, paths_of(recordings));
  keep_implementations(recordings, request.implementations);
  std::set<std::string> ops;
  for (Recording& recording : recordings) {
    for (Recording::File& file : recording.files) {
      std::erase_if(file.results, [&](const Result& result) { return !request.op.empty() && result.op != request.op; });
      for (const Result& result : file.results) ops.insert(result.op);
    }
  }
  if (ops.empty()) refuse("there are no rows{} to report", request.op.empty() ? "" : " of " + request.op);

  const bool chart_only = extension_of(request.output) == ".svg";
  std::string text = chart_only ? throughput_chart(*ops.begin(), entries_of(recordings))
                                : format_page(recordings, request.threshold_pct);
  if (text.empty()) text = sweep_chart(*ops.begin(), entries_of(recordings));
  if (chart_only && (ops.size() != 1 || text.empty()))
    refuse("an SVG holds the chart of one operator with timed rows; name it with --op");
  write_atomically(request.output, text);
  warn("wrote {}\n", printable(request.output));
  return kFine;
}

}  // namespace warpgauge::cli
