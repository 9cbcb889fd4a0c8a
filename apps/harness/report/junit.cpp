#include "harness/report/junit.h"

#include <fmt/format.h>

#include "harness/base/text.h"

namespace warpgauge::harness {

std::string format_junit(const Rows& rows) {
  const std::map<std::string, std::string> elements{{kFail, "failure"}, {kSkipped, "skipped"}, {kBadInput, "error"}};
  std::map<std::string, int> counts;
  std::string cases;
  for (const Row& row : rows) {
    const std::string status = row.get("status");
    ++counts[status];
    cases += fmt::format(R"(    <testcase classname="{}" name="{}">)",
                         markup_escaped(row.contains("op") ? row.get("op") + "." + row.get("impl") : "input"),
                         markup_escaped(trimmed(row.get("case") + " " + row.get("dtype"))));
    if (elements.contains(status))
      cases += fmt::format(R"(<{0} message="{1}">{1}</{0}>)", elements.at(status), markup_escaped(row.get("detail")));
    cases += "</testcase>\n";
  }
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="warpgauge" tests="{}" failures="{}" errors="{}" skipped="{}">
{}  </testsuite>
</testsuites>
)",
                     rows.size(), counts[kFail], counts[kBadInput], counts[kSkipped], cases);
}

}  // namespace warpgauge::harness
