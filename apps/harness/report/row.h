#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace warpgauge::harness {

// One line of a report: text by column name.
struct Row : std::map<std::string, std::string> {
  using map::map;

  std::string get(const std::string& column) const { return contains(column) ? at(column) : ""; }
  std::optional<double> number(const std::string& column) const;
  // What identifies a measurement across reports. The order of the words in `case` does not matter.
  std::string key() const;
  // Adds a sentence to a column.
  void append(const std::string& column, const std::string& text);
};

using Rows = std::vector<Row>;

inline constexpr const char* kPass = "pass";
inline constexpr const char* kFail = "fail";
inline constexpr const char* kSkipped = "skipped";
inline constexpr const char* kBadInput = "error";

}  // namespace warpgauge::harness
