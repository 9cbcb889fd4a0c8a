#include "harness/report/table.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "harness/base/text.h"
#include "harness/report/columns.h"

namespace warpgauge::harness {

Table table_of(const std::vector<std::string>& columns, const Results& results) {
  Table table{columns, {}};
  for (const Result& result : results) {
    std::vector<std::string>& cells = table.rows.emplace_back();
    for (const std::string& name : columns) cells.push_back(column(name).text(result));
  }
  return table;
}

bool Table::is_empty(size_t at) const {
  return std::ranges::all_of(rows, [&](const auto& cells) { return cells.at(at).empty(); });
}

bool Table::is_numeric(size_t at) const {
  return std::ranges::all_of(rows, [&](const auto& cells) { return cells.at(at).empty() || parse_number(cells[at]); });
}

std::string format_text(const Table& table) {
  std::vector<std::string> lines(table.rows.size() + 1);
  for (size_t at = 0; at < table.headings.size(); ++at) {
    if (table.is_empty(at)) continue;
    const bool numeric = table.is_numeric(at);
    size_t width = table.headings[at].size();
    for (const auto& cells : table.rows) width = std::max(width, cells[at].size());
    for (size_t line = 0; line < lines.size(); ++line) {
      const std::string cell = line == 0 ? table.headings[at] : printable(table.rows[line - 1][at]);
      lines[line] += numeric ? fmt::format("{:>{}}  ", cell, width) : fmt::format("{:<{}}  ", cell, width);
    }
  }
  std::string text;
  for (const std::string& line : lines) text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  return table.rows.empty() ? "" : text;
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

std::string format_markdown(const Table& table) {
  std::string text;
  const auto add_line = [&](const std::vector<std::string>& cells) {
    for (const std::string& cell : cells) text += "| " + markdown_escaped(cell) + " ";
    text += "|\n";
  };
  add_line(table.headings);
  add_line(std::vector<std::string>(table.headings.size(), "---"));
  for (const auto& cells : table.rows) add_line(cells);
  return text;
}

std::string format_html(const Table& table) {
  if (table.rows.empty()) return "";
  std::vector<std::string> lines(table.rows.size() + 1, "\n<tr>");
  for (size_t at = 0; at < table.headings.size(); ++at) {
    if (table.is_empty(at)) continue;
    const bool is_long = std::ranges::any_of(table.rows, [&](const auto& cells) { return cells[at].size() > 24; });
    const char* style = is_long ? " class=long" : "";
    if (table.is_numeric(at)) style = " class=number";
    lines[0] += fmt::format("<th{}>{}", style, markup_escaped(table.headings[at]));
    for (size_t row = 0; row < table.rows.size(); ++row)
      lines[row + 1] += fmt::format("<td{}>{}", style, markup_escaped(table.rows[row][at]));
  }
  return fmt::format("<table>{}\n</table>\n", fmt::join(lines, ""));
}

}  // namespace warpgauge::harness
