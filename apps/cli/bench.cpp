#include "cli/run.h"
#include "harness/base/errors.h"
#include "harness/base/text.h"
#include "harness/report/ranking.h"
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

std::string times_table(const Results& results) {
  return format_text(table_of({"op", "case", "dtype", "impl", "status", "time_us", "noise_pct", "gb_per_s",
                               "pct_of_ceiling", "vs_naive", "vs_cublas", "first_call_s", "kernel", "flags"},
                              results));
}

std::string sweep_overview(const Run& run) {
  constexpr size_t kListed = 5;
  const Results results = run.results();
  std::string overview;
  for (const Ranking& ranking : rankings_of(results)) {
    const Result& first = *ranking.slowest_first.front();
    overview += fmt::format("{} {}: median {:.3g}{}, worst {:.3g}, over {} shapes. The slowest:\n", printable(first.op),
                            printable(first.impl), ranking.median(), ranking.unit(), ranking.worst(),
                            ranking.slowest_first.size());
    for (size_t at = 0; at < std::min(kListed, ranking.slowest_first.size()); ++at) {
      const Result& slow = *ranking.slowest_first[at];
      overview += fmt::format("  {:.3g}{}  {} {}  {:.1f} us  {}\n    replay: {}\n", Ranking::speed(slow),
                              ranking.unit(), printable(slow.label), slow.dtype, slow.time_us.value_or(0),
                              printable(slow.kernel), run.replay(run.steps[&slow - results.data()]));
    }
  }
  return overview;
}

}  // namespace

int bench(const Operators& operators, RunRequest request) {
  request.options.trial.timed = true;
  request.options.without_baselines = request.selection.sweep;
  Run finished = run(operators, request);
  for (Finished& step : finished.steps) step.result.flags.set(Flag::swept, request.selection.sweep);
  add_speedups(finished, "naive", &Result::vs_naive);
  add_speedups(finished, "cublas", &Result::vs_cublas);
  const Results ran = finished.results_that_ran();
  std::string overview = request.selection.sweep ? sweep_overview(finished) : times_table(ran);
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
