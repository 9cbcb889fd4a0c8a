#include "harness/report/table.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/text.h"

namespace warpgauge::harness {

std::string format_table(const std::vector<std::string>& columns, const Rows& rows) {
  std::vector<std::string> lines(rows.size() + 1);
  for (const std::string& column : columns) {
    size_t width = 0;
    bool numeric = true;
    for (const Row& row : rows) {
      width = std::max(width, row.get(column).size());
      numeric = numeric && (row.get(column).empty() || parse_number(row.get(column)));
    }
    if (width == 0) continue;
    width = std::max(width, column.size());
    for (size_t line = 0; line < lines.size(); ++line) {
      const std::string cell = line == 0 ? column : printable(rows[line - 1].get(column));
      lines[line] += numeric ? fmt::format("{:>{}}  ", cell, width) : fmt::format("{:<{}}  ", cell, width);
    }
  }
  std::string text;
  for (const std::string& line : lines) text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  return rows.empty() ? "" : text;
}

std::string markdown_escaped(const std::string& text) {
  std::string escaped;
  for (const char letter : printable(text)) {
    const bool after_word = !escaped.empty() && std::isalnum(static_cast<unsigned char>(escaped.back())) != 0;
    if (std::string_view("\\`*[]<>|&~$@#").find(letter) != std::string::npos || (letter == '_' && !after_word))
      escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

std::string format_markdown(const std::vector<std::string>& columns, const Rows& rows) {
  std::string text;
  const auto add_line = [&](const auto& cell_of) {
    for (const std::string& column : columns) text += "| " + markdown_escaped(cell_of(column)) + " ";
    text += "|\n";
  };
  add_line([](const std::string& column) { return column; });
  add_line([](const std::string&) { return "---"; });
  for (const Row& row : rows) add_line([&](const std::string& column) { return row.get(column); });
  return text;
}

}  // namespace warpgauge::harness
