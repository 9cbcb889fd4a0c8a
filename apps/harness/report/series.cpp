#include "harness/report/series.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace warpgauge::harness {
namespace {

// The Okabe-Ito palette stays distinct under colour blindness. Further hues are a golden angle apart.
std::string colour(size_t index) {
  constexpr std::array kPalette{"#0072b2", "#999999", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000"};
  if (index < kPalette.size()) return kPalette.at(index);
  const double hue = std::fmod(4.5 + 2.2918 * static_cast<double>(index - kPalette.size()), 6);
  const double brightest = index % 2 == 0 ? 150 : 235;
  const auto channel = [&](double phase) {
    const double turn = std::fmod(phase + hue, 6);
    return std::lround(brightest - 130 * std::clamp(std::min(turn, 4 - turn), 0.0, 1.0));
  };
  return fmt::format("#{:02x}{:02x}{:02x}", channel(5), channel(3), channel(1));
}

}  // namespace

Entries entries_of(const std::vector<Recording>& recordings) {
  Entries entries;
  std::set<std::string> timed_keys, timed_twice;
  for (size_t index = 0; index < recordings.size(); ++index) {
    for (Result& result : recordings[index].results()) {
      if (result.time_us && !timed_keys.insert(result.key()).second) timed_twice.insert(result.impl);
      entries.push_back({.result = std::move(result), .recording = index});
    }
  }
  std::map<std::string, size_t> places;
  for (Entry& entry : entries) {
    const std::string& impl = entry.result.impl;
    entry.series = timed_twice.contains(impl) ? fmt::format("{} ({})", impl, recordings[entry.recording].name()) : impl;
    if (entry.result.time_us) entry.colour = colour(places.emplace(entry.series, places.size()).first->second);
  }
  return entries;
}

}  // namespace warpgauge::harness
