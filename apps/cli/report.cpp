#include <algorithm>

#include "cli/verbs.h"
#include "harness/base/console.h"
#include "harness/base/errors.h"
#include "harness/base/files.h"
#include "harness/base/text.h"
#include "harness/report/chart.h"
#include "harness/report/destinations.h"
#include "harness/report/page.h"
#include "harness/report/roofline_chart.h"

namespace warpgauge::cli {

int report(const ReportRequest& request) {
  std::vector<Recording> recordings = read_recordings(request.paths);
  const bool chart_only = extension_of(request.output) == ".svg";
  if (request.roofline && !chart_only) refuse("--roofline chooses the chart of an .svg file; a page has them all");
  claim_destinations({{"-o", request.output, chart_only ? Destination::Kind::chart : Destination::Kind::page}},
                     paths_of(recordings));
  keep_implementations(recordings, request.implementations);
  std::set<std::string> ops;
  for (Recording& recording : recordings) {
    for (Recording::File& file : recording.files) {
      std::erase_if(file.results, [&](const Result& result) { return !request.op.empty() && result.op != request.op; });
      for (const Result& result : file.results) ops.insert(result.op);
    }
  }
  if (ops.empty()) refuse("there are no rows{} to report", request.op.empty() ? "" : " of " + request.op);

  const auto chart = request.roofline ? roofline_chart : throughput_chart;
  std::string text =
      chart_only ? chart(*ops.begin(), entries_of(recordings)) : format_page(recordings, request.threshold_pct);
  if (text.empty() && !request.roofline) text = sweep_chart(*ops.begin(), entries_of(recordings));
  if (chart_only && (ops.size() != 1 || text.empty()))
    refuse("an SVG holds the chart of one operator with timed rows; name it with --op");
  write_atomically(request.output, text);
  warn("wrote {}\n", printable(request.output));
  return kFine;
}

}  // namespace warpgauge::cli
