#include "harness/report/svg.h"

#include <fmt/format.h>

#include "harness/base/text.h"

namespace warpgauge::harness::svg {

std::string text(double x, double y, const std::string& content, const char* attributes) {
  return fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" {}>{}</text>\n", x, y, attributes, markup_escaped(content));
}

std::string bar(double x, double y, double width, const std::string& colour) {
  return fmt::format("<rect x=\"{:.1f}\" y=\"{:.1f}\" width=\"{:.1f}\" height=\"{}\" fill=\"{}\"/>\n", x, y, width,
                     kBar - 1, colour);
}

std::string legend(const std::vector<const Entry*>& entries, double& y) {
  std::string svg;
  std::set<std::string> listed;
  double x = 12;
  for (const Entry* entry : entries) {
    if (!listed.insert(entry->series).second) continue;
    const double width = 34 + 6.6 * static_cast<double>(entry->series.size());
    if (x > 12 && x + width > kWidth) {
      x = 12;
      y += 16;
    }
    svg += bar(x, y, 12, entry->colour) + text(x + 16, y + 9, entry->series);
    x += width;
  }
  y += 20;
  return svg;
}

std::string picture(const std::string& title, double height, const std::string& body) {
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {} {:.0f}" role="img" font-family="sans-serif" font-size="11">
<title>{}</title>
<rect width="100%" height="100%" fill="white"/>
{}</svg>
)",
      kWidth, height, markup_escaped(title), body);
}

}  // namespace warpgauge::harness::svg
