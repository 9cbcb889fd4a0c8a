#include "harness/report/ranking.h"

#include <algorithm>

namespace warpgauge::harness {

double Ranking::speed(const Result& result) { return result.share_of_limit().value_or(result.gb_per_s.value_or(0)); }

const char* Ranking::unit() const { return slowest_first.front()->share_of_limit() ? "% of the roofline" : " GB/s"; }

double Ranking::median() const {
  const size_t count = slowest_first.size();
  return (speed(*slowest_first[(count - 1) / 2]) + speed(*slowest_first[count / 2])) / 2;
}

std::vector<Ranking> rankings_of(const Results& results) {
  std::vector<Ranking> rankings;
  std::map<std::pair<std::string, std::string>, size_t> places;
  for (const Result& result : results) {
    if (result.outcome != Outcome::pass || !result.time_us || !result.flags.has(Flag::swept)) continue;
    if (result.ceiling_gb_per_s && !result.share_of_limit()) continue;  // Its counts are not known.
    const auto [place, is_new] = places.emplace(std::pair(result.op, result.impl), rankings.size());
    if (is_new) rankings.emplace_back();
    rankings[place->second].slowest_first.push_back(&result);
  }
  for (Ranking& ranking : rankings)
    std::ranges::stable_sort(ranking.slowest_first, {}, [](const Result* result) { return Ranking::speed(*result); });
  return rankings;
}

}  // namespace warpgauge::harness
