#include "cli/run.h"
#include "harness/base/errors.h"
#include "harness/report/table.h"

namespace warpgauge::cli {
namespace {

void add_speedups(Run& run, const std::string& baseline, Figure Result::*speedup) {
  std::map<size_t, double> baseline_times;
  for (const auto& [job, result, obstacle] : run.steps) {
    if (result.impl == baseline && result.time_us) baseline_times[job] = *result.time_us;
  }
  for (auto& [job, result, obstacle] : run.steps) {
    if (result.time_us && baseline_times.contains(job)) result.*speedup = baseline_times[job] / *result.time_us;
  }
}

}  // namespace

int bench(const Operators& operators, RunRequest request) {
  request.options.trial.timed = true;
  Run finished = run(operators, request);
  add_speedups(finished, "naive", &Result::vs_naive);
  add_speedups(finished, "cublas", &Result::vs_cublas);
  const Results ran = finished.results_that_ran();
  std::string overview =
      format_text(table_of({"op", "case", "dtype", "impl", "status", "time_us", "noise_pct", "gb_per_s",
                            "pct_of_ceiling", "vs_naive", "vs_cublas", "kernel", "flags"},
                           ran));
  std::set<std::string> devices;
  for (const Result& result : ran) {
    if (!result.time_us) continue;
    devices.insert(result.device +
                   (result.ceiling_gb_per_s ? fmt::format(", ceiling {:.0f} GB/s", *result.ceiling_gb_per_s) : ""));
  }
  for (const std::string& device : devices) overview += "timed on " + device + "\n";
  return conclude(request, finished, overview);
}

}  // namespace warpgauge::cli
