#include "harness/report/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/base/text.h"
#include "harness/report/ranking.h"
#include "harness/report/svg.h"

namespace warpgauge::harness {
namespace {

using svg::bar, svg::kBar, svg::kWidth, svg::picture, svg::text;

constexpr double kLeft = 430;
constexpr double kPlotWidth = 470;
constexpr double kGap = 12;
constexpr double kLineHeight = 12;
constexpr size_t kLongestLine = 64;

struct Group {
  std::string label;
  double bytes;
  std::vector<const Entry*> entries;
};

double throughput(const Entry& entry) { return entry.result.gb_per_s.value_or(0); }

// Reports from elsewhere may give the ceiling only as a percentage.
double ceiling_of(const Entry& entry) {
  const double percent = entry.result.pct_of_ceiling.value_or(0);
  return entry.result.ceiling_gb_per_s.value_or(percent >= 1 ? 100 * throughput(entry) / percent : 0);
}

std::vector<Group> group_by_case(const Entries& entries) {
  std::vector<Group> groups;
  for (const Entry& entry : entries) {
    const Result& result = entry.result;
    if (result.outcome != Outcome::pass || !result.time_us || throughput(entry) <= 0 || result.flags.has(Flag::swept))
      continue;
    const std::string label = result.label + " " + result.dtype;
    const auto found = std::ranges::find(groups, label, &Group::label);
    if (found != groups.end())
      found->entries.push_back(&entry);
    else
      groups.push_back({label, result.bytes.value_or(throughput(entry) * *result.time_us * 1e3), {&entry}});
  }
  // Sizes that agree to a few percent keep the report's order.
  std::ranges::stable_sort(groups, {}, [](const Group& group) { return std::round(8 * std::log2(group.bytes + 1)); });
  return groups;
}

std::string size_text(double bytes) {
  if (bytes >= 1e9) return fmt::format("{:.2f} GB", bytes / 1e9);
  return bytes >= 1e6 ? fmt::format("{:.3g} MB", bytes / 1e6) : fmt::format("{:.3g} kB", bytes / 1e3);
}

std::string vertical(double x, double top, double bottom, const char* style) {
  return fmt::format("<path d=\"M{:.1f} {:.1f}V{:.1f}\" {}/>\n", x, top, bottom, style);
}

// Breaks at spaces where it can, and else between characters.
std::vector<std::string> wrapped(std::string label) {
  std::vector<std::string> lines;
  while (label.size() > kLongestLine) {
    size_t cut = label.rfind(' ', kLongestLine);
    if (cut == std::string::npos || cut == 0) cut = kLongestLine;
    while (cut > 1 && (label[cut] & 0xc0) == 0x80) --cut;
    lines.push_back(label.substr(0, cut));
    label.erase(0, cut);
  }
  lines.push_back(label);
  return lines;
}

// Draws from `y` on, and moves it below what it drew.
std::string bars(const Group& group, double pixels_per_unit, double& y) {
  std::string svg;
  double label_y = y + 9;
  for (const std::string& line : wrapped(group.label)) {
    svg += text(kLeft - 8, label_y, line, R"(text-anchor="end" font-size="10")");
    label_y += kLineHeight;
  }
  svg += text(kLeft - 8, label_y, size_text(group.bytes), R"(text-anchor="end" font-size="10" fill="#666")");
  for (const Entry* entry : group.entries) {
    const double value = throughput(*entry);
    svg += bar(kLeft, y, value * pixels_per_unit, entry->colour);
    svg += text(kLeft + value * pixels_per_unit + 4, y + 9,
                value < 100 ? fmt::format("{:.3g}", value) : fmt::format("{:.0f}", value),
                R"(font-size="10" stroke="white" stroke-width="3" paint-order="stroke")");
    y += kBar;
  }
  y = std::max(y, label_y) + kGap;
  return svg;
}

// The plot of a sweep, with speeds from 0 to `top_speed`.
struct Plot {
  static constexpr double kMargin = 60;
  static constexpr double kHeight = 260;
  double top;
  double top_speed;

  double y(double speed) const { return top + kHeight * (1 - speed / top_speed); }

  std::string level(double speed, const std::string& style) const {
    return fmt::format("<path d=\"M{} {:.1f}H{}\" {}/>\n", kMargin, y(speed), kWidth - kMargin, style);
  }

  std::string dots(const Ranking& ranking, const std::string& colour) const {
    std::string svg = level(ranking.median(), fmt::format(R"(stroke="{}" stroke-dasharray="4 3")", colour));
    const double step = (kWidth - 2 * kMargin) / static_cast<double>(ranking.slowest_first.size());
    double x = kMargin - step / 2;
    for (const Result* result : ranking.slowest_first) {
      const double speed = Ranking::speed(*result);
      svg +=
          fmt::format("<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"4\" fill=\"{}\"><title>{}: {:.3g}{}</title></circle>\n",
                      x += step, y(speed), colour, markup_escaped(result->title()), speed, ranking.unit());
    }
    return svg;
  }
};

}  // namespace

std::string sweep_chart(const std::string& title, const Entries& entries) {
  Results results;
  std::map<std::string, std::string> colours;
  for (const Entry& entry : entries) {
    results.push_back(entry.result);
    results.back().impl = entry.series;
    colours[entry.series] = entry.colour;
  }
  const std::vector<Ranking> rankings = rankings_of(results);
  if (rankings.empty()) return "";
  Plot plot{.top = 44 + 16 * static_cast<double>(rankings.size()), .top_speed = 1e-9};
  for (const Ranking& ranking : rankings) {
    const Result& fastest = *ranking.slowest_first.back();
    plot.top_speed = std::max({plot.top_speed, Ranking::speed(fastest), fastest.share_of_limit() ? 100.0 : 0.0});
  }
  std::string body = text(12, 22, title + ": random shapes, slowest first", R"(font-size="15" font-weight="bold")");
  for (const double share : {0.0, 0.25, 0.5, 0.75, 1.0}) {
    const double speed = share * plot.top_speed;
    body += plot.level(speed, R"(stroke="#ddd")") +
            text(Plot::kMargin - 6, plot.y(speed) + 4, fmt::format("{:.3g}", speed), R"(text-anchor="end")");
  }
  double y = 18;
  for (const Ranking& ranking : rankings) {
    const Result& slowest = *ranking.slowest_first.front();
    body += bar(12, y += 16, 12, colours[slowest.impl]) + plot.dots(ranking, colours[slowest.impl]);
    body += text(28, y + 9,
                 fmt::format("{}: median {:.3g}{}, worst {:.3g} at {} {}", slowest.impl, ranking.median(),
                             ranking.unit(), ranking.worst(), slowest.label, slowest.dtype));
  }
  return picture(title, plot.y(0) + 16, body);
}

std::string throughput_chart(const std::string& title, const Entries& entries) {
  const std::vector<Group> groups = group_by_case(entries);
  if (groups.empty()) return "";
  std::map<std::string, double> ceilings;
  std::vector<const Entry*> drawn;
  double largest = 0;
  for (const Group& group : groups) {
    for (const Entry* entry : group.entries) {
      drawn.push_back(entry);
      if (ceiling_of(*entry) > 0) ceilings.emplace(entry->result.device, ceiling_of(*entry));
      largest = std::max({largest, throughput(*entry), ceiling_of(*entry)});
    }
  }
  const double pixels_per_unit = kPlotWidth / largest;

  double y = 34;
  std::string body = text(12, 22, title + ": throughput in GB/s, by size", R"(font-size="15" font-weight="bold")");
  body += svg::legend(drawn, y);
  double caption_y = y;
  const double top = y += kLineHeight * static_cast<double>(ceilings.size()) + 8;
  std::string all_bars;
  for (const Group& group : groups) all_bars += bars(group, pixels_per_unit, y);
  for (const auto& [device, ceiling] : ceilings) {
    const double x = kLeft + ceiling * pixels_per_unit;
    caption_y += kLineHeight;
    body += vertical(x, caption_y - 8, y, R"(stroke="#b00020" stroke-dasharray="4 3")");
    body += text(x - 4, caption_y, fmt::format("ceiling of {}: {:.0f}", device, ceiling),
                 R"(text-anchor="end" fill="#b00020")");
  }
  body += vertical(kLeft, top - 6, y, R"(stroke="#444")") + all_bars;
  return picture(title, y + 8, body);
}

}  // namespace warpgauge::harness
