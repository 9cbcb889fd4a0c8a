#include <fmt/ranges.h>

#include "cli/run.h"
#include "harness/base/errors.h"
#include "harness/base/text.h"
#include "harness/report/ranking.h"
#include "harness/report/table.h"

namespace warpgauge::cli {
namespace {

// Shows the rate that bounds each row.
std::string times_table(Results results) {
  for (Result& result : results) (result.bound == Bound::compute ? result.gb_per_s : result.tflop_per_s).reset();
  return format_text(table_of(
      {"op", "case", "dtype", "impl", "status", "problem_check", "time_us", "noise_pct", "gb_per_s", "tflop_per_s",
       "pct_of_roofline", "bound", "vs_naive", "vs_cublas", "vs_pytorch", "first_call_s", "kernel", "flags"},
      results));
}

std::string fastest_variants(const Run& run) {
  std::map<std::pair<size_t, std::string>, std::vector<const Result*>> rivals;
  for (const Finished& step : run.steps) {
    const size_t colon = step.result.impl.find(':');
    if (colon != std::string::npos) rivals[{step.job, step.result.impl.substr(0, colon)}].push_back(&step.result);
  }
  std::string text;
  for (const auto& [key, results] : rivals) {
    const Result& best = **std::ranges::min_element(
        results, {}, [](const Result* result) { return result->time_us.value_or(HUGE_VAL); });
    if (results.size() > 1 && best.time_us)
      text += fmt::format("fastest right variant: {}, {:.3f} us\n", printable(best.title()), *best.time_us);
  }
  return text;
}

std::string ceilings(const Results& results) {
  struct Ceilings {
    std::optional<double> memory;
    std::set<double> products;  // Of each type.
  };
  std::map<std::string, Ceilings> devices;
  for (const Result& result : results) {
    if (!result.time_us) continue;
    Ceilings& known = devices[result.device];
    if (!known.memory) known.memory = result.ceiling_gb_per_s;
    if (result.bound == Bound::compute) known.products.insert(result.ceiling_tflop_per_s.value_or(0));
  }
  std::string text;
  for (const auto& [device, known] : devices) {
    text += "timed on " + device + (known.memory ? fmt::format(", ceiling {:.0f} GB/s", *known.memory) : "");
    if (!known.products.empty()) text += fmt::format(", products {:.0f} TFLOP/s", fmt::join(known.products, " and "));
    text += '\n';
  }
  return text;
}

std::string sweep_overview(const Run& run) {
  constexpr size_t kListed = 5;
  Results results = run.results();
  results.erase(results.begin(), results.begin() + std::ssize(run.resumed));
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
  const Run finished = run(operators, request);
  const Results ran = finished.results_that_ran();
  const std::string overview =
      request.selection.sweep ? sweep_overview(finished) : times_table(ran) + fastest_variants(finished);
  return conclude(request, finished, overview + ceilings(ran));
}

}  // namespace warpgauge::cli
