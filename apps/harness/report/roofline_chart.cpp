#include "harness/report/roofline_chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/base/text.h"
#include "harness/report/svg.h"

namespace warpgauge::harness {
namespace {

constexpr double kMargin = 60;
constexpr double kHeight = 300;
// Logarithms have no zero, so a case with fewer FLOPs per byte is drawn as if it had this many.
constexpr double kLeastIntensity = 0.1;

struct Dot {
  const Entry* entry;
  double intensity, tflop_per_s;
};

std::vector<Dot> dots_of(const Entries& entries) {
  std::vector<Dot> dots;
  for (const Entry& entry : entries) {
    const Result& result = entry.result;
    const double tb_per_s = result.gb_per_s.value_or(0) / 1e3;
    if (result.outcome != Outcome::pass || !result.pct_of_roofline || tb_per_s <= 0) continue;
    const double intensity = std::max(result.tflop_per_s.value_or(0) / tb_per_s, kLeastIntensity);
    dots.push_back({&entry, intensity, intensity * tb_per_s});
  }
  return dots;
}

// Whole powers of ten.
struct LogAxis {
  double low = HUGE_VAL, high = -HUGE_VAL;

  void include(double value) {
    low = std::min(low, std::floor(std::log10(value)));
    high = std::max(high, std::floor(std::log10(value)) + 1);
  }
  double share(double value) const { return (std::log10(value) - low) / (high - low); }
  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int power = static_cast<int>(low); power <= static_cast<int>(high); ++power)
      values.push_back(std::pow(10, power));
    return values;
  }
};

struct Plane {
  LogAxis across, up;
  double top = 0;

  double x(double intensity) const { return kMargin + (svg::kWidth - 2 * kMargin) * across.share(intensity); }
  double y(double tflop_per_s) const { return top + kHeight * (1 - up.share(tflop_per_s)); }

  std::string grid() const {
    std::string lines;
    for (const double tick : across.ticks()) {
      lines += fmt::format("<path d=\"M{:.1f} {:.1f}v{}\" stroke=\"#ddd\"/>\n", x(tick), top, kHeight) +
               svg::text(x(tick), top + kHeight + 14, fmt::format("{}{:g}", tick <= kLeastIntensity ? "≤ " : "", tick),
                         R"(text-anchor="middle")");
    }
    for (const double tick : up.ticks()) {
      lines += fmt::format("<path d=\"M{} {:.1f}H{}\" stroke=\"#ddd\"/>\n", kMargin, y(tick), svg::kWidth - kMargin) +
               svg::text(kMargin - 6, y(tick) + 4, fmt::format("{:g}", tick), R"(text-anchor="end")");
    }
    return lines;
  }

  // Without a compute ceiling, the slope runs to the edge.
  std::string roof(double tb_per_s, double tflop_per_s, const std::string& caption) const {
    const double left = std::pow(10, across.low), right = std::pow(10, across.high);
    const double start = std::max(left, std::pow(10, up.low) / tb_per_s);
    const double ridge = std::min(right, (tflop_per_s > 0 ? tflop_per_s : std::pow(10, up.high)) / tb_per_s);
    const double level = y(ridge * tb_per_s), end = x(tflop_per_s > 0 ? right : ridge);
    return fmt::format("<path d=\"M{:.1f} {:.1f}L{:.1f} {:.1f}H{:.1f}\" fill=\"none\" stroke=\"#b00020\"/>\n", x(start),
                       y(start * tb_per_s), x(ridge), level, end) +
           svg::text(end, level - 4, caption, R"(text-anchor="end" fill="#b00020")");
  }
};

}  // namespace

std::string roofline_chart(const std::string& title, const Entries& entries) {
  const std::vector<Dot> dots = dots_of(entries);
  if (dots.empty()) return "";
  Plane plane;
  std::vector<const Entry*> drawn;
  std::map<std::string, std::pair<double, double>> roofs;
  for (const auto& [entry, intensity, tflop_per_s] : dots) {
    const Result& result = entry->result;
    const double bandwidth = result.ceiling_gb_per_s.value_or(0) / 1e3, peak = result.ceiling_tflop_per_s.value_or(0);
    drawn.push_back(entry);
    plane.across.include(intensity);
    plane.up.include(tflop_per_s);
    if (bandwidth <= 0) continue;
    roofs.emplace(result.device + (peak > 0 ? ", " + result.dtype + " cases" : ""), std::pair(bandwidth, peak));
    plane.up.include(peak > 0 ? peak : intensity * bandwidth);
    if (peak > 0) plane.across.include(peak / bandwidth / 2);
    if (peak > 0) plane.across.include(peak / bandwidth * 2);
  }
  double y = 34;
  std::string body =
      svg::text(12, 22, title + ": roofline, in TFLOP/s over FLOPs per byte", R"(font-size="15" font-weight="bold")");
  body += svg::legend(drawn, y);
  plane.top = y + 12;
  body += plane.grid();
  for (const auto& [name, ceilings] : roofs) {
    const auto& [bandwidth, peak] = ceilings;
    body += plane.roof(bandwidth, peak,
                       peak > 0 ? fmt::format("{}: {:.0f} TFLOP/s", name, peak)
                                : fmt::format("{}: {:.0f} GB/s", name, 1e3 * bandwidth));
  }
  for (const auto& [entry, intensity, tflop_per_s] : dots) {
    body += fmt::format(
        "<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"4\" fill=\"{}\"><title>{}: {:.0f}% of the roofline</title></circle>\n",
        plane.x(intensity), plane.y(tflop_per_s), entry->colour, markup_escaped(entry->result.title()),
        entry->result.pct_of_roofline.value_or(0));
  }
  return svg::picture(title, plane.top + kHeight + 24, body);
}

}  // namespace warpgauge::harness
