#include "harness/report/junit.h"

#include <fmt/ranges.h>

#include "harness/base/text.h"
#include "harness/report/columns.h"

namespace warpgauge::harness {

std::string format_junit(Results results) {
  const std::map<Outcome, std::string> elements{
      {Outcome::fail, "failure"}, {Outcome::skipped, "skipped"}, {Outcome::refused, "error"}};
  if (!results.empty() && results.front().flags.has(Flag::partial))
    results.push_back(
        {.label = "the run", .outcome = Outcome::refused, .detail = "interrupted, so this report is partial"});
  std::string cases;
  for (const Result& result : results) {
    cases += fmt::format(R"(    <testcase classname="{}" name="{}">)",
                         markup_escaped(result.op.empty() ? "input" : result.op + "." + result.impl),
                         markup_escaped(trimmed(result.label + " " + result.dtype)));
    const std::string flags = markup_escaped(fmt::format("{}", fmt::join(names_of(result.flags), "; ")));
    if (!flags.empty()) cases += fmt::format(R"(<properties><property name="flags" value="{}"/></properties>)", flags);
    if (elements.contains(result.outcome))
      cases +=
          fmt::format(R"(<{0} message="{1}">{1}</{0}>)", elements.at(result.outcome), markup_escaped(result.detail));
    // Most viewers show this, and not the properties.
    if (!flags.empty()) cases += fmt::format("<system-out>flags: {}</system-out>", flags);
    cases += "</testcase>\n";
  }
  const Tally tally = tally_of(results);
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="warpgauge" tests="{}" failures="{}" errors="{}" skipped="{}">
{}  </testsuite>
</testsuites>
)",
                     results.size(), tally.failed, tally.refused, tally.skipped, cases);
}

}  // namespace warpgauge::harness
