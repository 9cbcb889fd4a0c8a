#include <set>

#include "cli/jobs.h"
#include "cli/run.h"
#include "harness/base/errors.h"
#include "harness/base/text.h"
#include "harness/report/table.h"

namespace warpgauge::cli {
namespace {

void add_speedups(Rows& rows, const std::string& baseline) {
  std::map<std::string, double> baseline_times;
  for (const Row& row : rows) {
    if (row.get("impl") == baseline && row.contains("time_us"))
      baseline_times[row.get("job")] = row.number("time_us").value_or(0);
  }
  for (Row& row : rows) {
    const double time = row.number("time_us").value_or(0);
    if (time > 0 && baseline_times.contains(row.get("job")))
      row["vs_" + baseline] = fmt::format("{:.3g}", baseline_times[row.get("job")] / time);
  }
}

}  // namespace

int bench(const Operators& operators, RunRequest request) {
  request.options.trial.timed = true;
  const Selection& selection = request.selection;
  Rows rows = run(operators, request,
                  selection.paths.empty() ? generated_jobs(operators, request) : file_jobs(operators, selection));
  add_speedups(rows, "naive");
  add_speedups(rows, "cublas");
  const Rows ran = rows_that_ran(rows);
  fmt::print("{}", format_table({"op", "case", "dtype", "impl", "status", "time_us", "noise_pct", "gb_per_s",
                                 "pct_of_ceiling", "vs_naive", "vs_cublas", "kernel", "flags"},
                                ran));
  std::set<std::string> devices;
  for (const Row& row : ran) {
    if (row.contains("time_us"))
      devices.insert(row.get("device") +
                     (row.contains("ceiling_gb_per_s") ? ", ceiling " + row.get("ceiling_gb_per_s") + " GB/s" : ""));
  }
  for (const std::string& device : devices) fmt::print("timed on {}\n", device);
  return conclude(request, rows, {"op",          "case",
                                  "dtype",       "impl",
                                  "status",      "time_us",
                                  "noise_pct",   "gb_per_s",
                                  "tflop_per_s", "pct_of_ceiling",
                                  "vs_naive",    "vs_cublas",
                                  "error",       "tolerance_share",
                                  "bytes",       "ceiling_gb_per_s",
                                  "kernel",      "workspace_bytes",
                                  "timer",       "flags",
                                  "device",      "commit",
                                  "source_hash", "detail"});
}

}  // namespace warpgauge::cli
