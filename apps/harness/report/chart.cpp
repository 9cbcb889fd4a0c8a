#include "harness/report/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "harness/base/text.h"

namespace warpgauge::harness {
namespace {

// The Okabe-Ito palette, which stays distinct under colour blindness.
constexpr std::array kColours{"#0072b2", "#999999", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000"};
constexpr double kWidth = 960;
constexpr double kLeft = 430;
constexpr double kPlotWidth = 470;
constexpr double kBar = 11;
constexpr double kGap = 12;
constexpr size_t kLongestLabel = 78;

struct Group {
  std::string label;
  double bytes;
  Rows rows;
};

double throughput(const Row& row) { return row.number("gb_per_s").value_or(0); }

// Reports from elsewhere may give the ceiling only as a percentage.
double ceiling_of(const Row& row) {
  const double percent = row.number("pct_of_ceiling").value_or(0);
  return row.number("ceiling_gb_per_s").value_or(percent >= 1 ? 100 * throughput(row) / percent : 0);
}

std::vector<Group> group_by_case(const Rows& rows) {
  std::vector<Group> groups;
  for (const Row& row : rows) {
    if (row.get("status") != kPass || throughput(row) <= 0) continue;
    const std::string label = row.get("case") + " " + row.get("dtype");
    const auto found = std::ranges::find(groups, label, &Group::label);
    if (found != groups.end())
      found->rows.push_back(row);
    else
      groups.push_back(
          {label, row.number("bytes").value_or(throughput(row) * row.number("time_us").value_or(0) * 1e3), {row}});
  }
  // Sizes that agree to a few percent keep the report's order.
  std::ranges::stable_sort(groups, {}, [](const Group& group) { return std::round(8 * std::log2(group.bytes + 1)); });
  return groups;
}

std::string size_text(double bytes) {
  if (bytes >= 1e9) return fmt::format("{:.2f} GB", bytes / 1e9);
  return bytes >= 1e6 ? fmt::format("{:.3g} MB", bytes / 1e6) : fmt::format("{:.3g} kB", bytes / 1e3);
}

std::string text(double x, double y, const std::string& content, const char* attributes = "") {
  return fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" {}>{}</text>\n", x, y, attributes, markup_escaped(content));
}

std::string bar(double x, double y, double width, const char* colour) {
  return fmt::format("<rect x=\"{:.1f}\" y=\"{:.1f}\" width=\"{:.1f}\" height=\"{}\" fill=\"{}\"/>\n", x, y, width,
                     kBar - 1, colour);
}

std::string vertical(double x, double top, double bottom, const char* style) {
  return fmt::format("<path d=\"M{:.1f} {:.1f}V{:.1f}\" {}/>\n", x, top, bottom, style);
}

}  // namespace

std::string throughput_chart(const std::string& title, const Rows& rows) {
  const std::vector<Group> groups = group_by_case(rows);
  if (groups.empty()) return "";
  std::vector<std::string> series;
  std::map<std::string, double> ceilings;
  double largest = 0;
  for (const Group& group : groups) {
    for (const Row& row : group.rows) {
      if (std::ranges::count(series, row.get("series")) == 0) series.push_back(row.get("series"));
      if (ceiling_of(row) > 0) ceilings.emplace(row.get("device"), ceiling_of(row));
      largest = std::max({largest, throughput(row), ceiling_of(row)});
    }
  }
  const auto colour = [&](const std::string& name) {
    return kColours.at((std::ranges::find(series, name) - series.begin()) % kColours.size());
  };
  const auto x_of = [&](double value) { return kLeft + kPlotWidth * value / largest; };

  std::string body = text(12, 22, title + ": throughput in GB/s, by size", R"(font-size="15" font-weight="bold")");
  double x = 12;
  double y = 34;
  for (const std::string& name : series) {
    const double width = 34 + 6.2 * static_cast<double>(name.size());
    if (x + width > kWidth) {
      x = 12;
      y += 16;
    }
    body += bar(x, y, 12, colour(name)) + text(x + 16, y + 9, name);
    x += width;
  }
  const double top = y += 34;
  std::string labels;
  for (const Group& group : groups) {
    const double height = std::max(2.0, static_cast<double>(group.rows.size())) * kBar;
    const size_t cut = group.label.size() > kLongestLabel + 8 ? group.label.size() - kLongestLabel : 0;
    labels += text(kLeft - 8, y + height / 2 - 2, (cut > 0 ? "..." : "") + group.label.substr(cut),
                   R"(text-anchor="end" font-size="10")");
    labels +=
        text(kLeft - 8, y + height / 2 + 10, size_text(group.bytes), R"(text-anchor="end" font-size="10" fill="#666")");
    double bar_y = y;
    for (const Row& row : group.rows) {
      labels += bar(kLeft, bar_y, x_of(throughput(row)) - kLeft, colour(row.get("series")));
      labels +=
          text(x_of(throughput(row)) + 4, bar_y + 9,
               throughput(row) < 100 ? fmt::format("{:.3g}", throughput(row)) : fmt::format("{:.0f}", throughput(row)),
               R"(font-size="10" stroke="white" stroke-width="3" paint-order="stroke")");
      bar_y += kBar;
    }
    y += height + kGap;
  }
  for (const auto& [device, ceiling] : ceilings) {
    body += vertical(x_of(ceiling), top - 6, y, R"(stroke="#b00020" stroke-dasharray="4 3")");
    body += text(x_of(ceiling), top - 10, fmt::format("ceiling of {}: {:.0f}", device, ceiling),
                 R"(text-anchor="end" fill="#b00020")");
  }
  body += vertical(kLeft, top - 6, y, R"(stroke="#444")") + labels;
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {} {:.0f}" role="img" font-family="sans-serif" font-size="11">
<title>{}</title>
<rect width="100%" height="100%" fill="white"/>
{}</svg>
)",
      kWidth, y + 8, markup_escaped(title), body);
}

}  // namespace warpgauge::harness
