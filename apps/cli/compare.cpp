#include <algorithm>

#include "cli/verbs.h"
#include "harness/base/console.h"
#include "harness/base/errors.h"
#include "harness/base/files.h"
#include "harness/base/text.h"
#include "harness/report/destinations.h"
#include "harness/report/json.h"

namespace warpgauge::cli {
namespace {

std::string markdown(const Comparison& comparison, const Table& listed) {
  std::string text = "### warpgauge: " + comparison.summary() + "\n";
  for (const std::string& warning : comparison.warnings) text += "\n> Warning: " + markdown_escaped(warning) + "\n";
  return listed.rows.empty() ? text : text + "\n" + format_markdown(listed);
}

}  // namespace

int compare(const CompareRequest& request) {
  std::vector<Recording> recordings = read_recordings(request.paths);
  claim_destinations({{"--markdown", request.markdown, Destination::Kind::markdown},
                      {"--json", request.json, Destination::Kind::verdicts_json}},
                     paths_of(recordings));
  keep_implementations(recordings, request.implementations);
  const Comparison comparison = compare_runs(recordings, request.threshold_pct);

  std::vector<Change> listed = comparison.changes;
  std::erase_if(listed, [&](const Change& change) { return !request.all_rows && !change.is_notable(); });
  if (!request.markdown.empty()) write_atomically(request.markdown, markdown(comparison, table_of(listed)));
  if (!request.json.empty()) write_atomically(request.json, format_json(comparison));
  for (const std::string& warning : comparison.warnings) warn("warning: {}\n", printable(warning));
  say("{}{}\n", format_text(table_of(listed)), comparison.summary());
  return comparison.failed() ? kWrong : kFine;
}

}  // namespace warpgauge::cli
