#include "cli/score.h"

#include <fmt/format.h>

#include <cmath>

#include "harness/base/text.h"

namespace warpgauge::cli {
namespace {

// Of one implementation on one problem.
struct Attempt {
  Tally tally;
  double log_speedups = 0;
  int timed = 0;

  bool is_right() const { return tally.failed + tally.refused == 0 && tally.checked_something(); }
  // By the geometric mean over its cases.
  bool beats(double speedup) const { return is_right() && timed > 0 && log_speedups / timed > std::log(speedup); }
};

}  // namespace

std::string score_of_solutions(const Run& run) {
  if (run.problems.size() < 2) return "";
  std::map<std::string, std::map<std::string, Attempt>> attempts;
  bool is_timed = false;
  for (const Result& result : run.results()) {
    if (!run.problems.contains(result.op) || result.impl.empty()) continue;
    Attempt& attempt = attempts[result.impl][result.op];
    attempt.tally.add(result);
    if (!result.vs_pytorch) continue;
    attempt.log_speedups += std::log(*result.vs_pytorch);
    ++attempt.timed;
    is_timed = true;
  }
  if (attempts.size() > 1) attempts.erase("pytorch");
  std::string text;
  for (const auto& [impl, by_problem] : attempts) {
    const auto share = [&, &all = by_problem](const auto& counts) {
      const auto count = std::ranges::count_if(all, [&](const auto& entry) { return counts(entry.second); });
      return fmt::format("{} ({:.0f}%)", count,
                         100.0 * static_cast<double>(count) / static_cast<double>(run.problems.size()));
    };
    text += fmt::format("{}, of {} problems: right {}", printable(impl), run.problems.size(),
                        share([](const Attempt& one) { return one.is_right(); }));
    for (const double speedup : is_timed ? std::vector<double>{1, 2} : std::vector<double>{})
      text += fmt::format(", right and over {}x PyTorch {}", speedup,
                          share([&](const Attempt& one) { return one.beats(speedup); }));
    text += '\n';
  }
  return text;
}

}  // namespace warpgauge::cli
