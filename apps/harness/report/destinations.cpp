#include "harness/report/destinations.h"

#include <algorithm>

#include "harness/base/console.h"
#include "harness/base/errors.h"
#include "harness/base/files.h"
#include "harness/base/text.h"
#include "harness/report/csv.h"

namespace warpgauge::harness {
namespace {

using Kind = Destination::Kind;

struct Format {
  Kind kind;
  const char* description;
  std::vector<std::string_view> marks;  // The file opens with the first, and has the others near its start.
};

const Format kFormats[] = {
    {Kind::fixture, "a fixture", {"\x89HDF"}},
    {Kind::verdicts_json, "verdicts as JSON", {"[", "\"verdict\"", "\"impl\"", "\"base_us\""}},
    {Kind::rows_json, "a JSON report", {"[", "\"status\"", "\"impl\"", "\"tolerance_share\""}},
    {Kind::junit, "a JUnit report", {"<", "<testsuite name=\"warpgauge\""}},
    {Kind::markdown, "a Markdown summary", {"### warpgauge: "}},
    {Kind::page, "a report's page", {"<!doctype html>", "<title>warpgauge report</title>"}},
    {Kind::chart, "a chart", {"<svg", R"(role="img" font-family="sans-serif" font-size="11">)"}},
};

// What an existing file holds that this destination's flag never writes, or null.
const char* foreign_contents(const Destination& destination) {
  if (!holds_data(destination.path)) return nullptr;
  const std::string start = trimmed(first_bytes(destination.path, 1 << 16));
  const bool is_json = destination.kind == Kind::rows_json || destination.kind == Kind::verdicts_json;
  if (is_json && (start == "[\n]" || start == "[]")) return nullptr;
  for (const auto& [kind, description, marks] : kFormats) {
    if (start.starts_with(marks.front()) &&
        std::ranges::all_of(marks, [&](std::string_view mark) { return start.find(mark) != std::string::npos; }))
      return kind == destination.kind ? nullptr : description;
  }
  if (looks_like_report(start)) return destination.kind == Kind::report ? nullptr : "a CSV report";
  return "data of another kind";
}

}  // namespace

bool holds_data(const std::string& path) {
  return !is_stream(path) && std::filesystem::is_regular_file(path) && !std::filesystem::is_empty(path);
}

void claim_destinations(const std::vector<Destination>& destinations, const std::vector<std::string>& inputs) {
  for (const Destination& destination : destinations) {
    const std::string& path = destination.path;
    if (path.empty()) continue;
    require_writable(path);
    for (const std::string& input : inputs) {
      std::error_code ignored;
      if (std::filesystem::equivalent(path, input, ignored)) refuse("cannot write {}: it is also an input", path);
    }
    for (const Destination& other : destinations) {
      if (&other != &destination && !other.path.empty() && same_file(path, other.path))
        refuse("cannot write {}: {} and {} name the same file", path, destination.flag, other.flag);
    }
    if (const char* contents = foreign_contents(destination)) {
      refuse(
          "cannot write {}: it holds {}, which {} would replace. Name the file to write straight after {}, or remove "
          "this one",
          path, contents, destination.flag, destination.flag);
    }
    if (is_standard_output(path)) leave_stdout_to_a_report();
  }
}

}  // namespace warpgauge::harness
