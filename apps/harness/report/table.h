// Cells of text, laid out for a terminal, Markdown or HTML.
#pragma once

#include "harness/report/result.h"

namespace warpgauge::harness {

struct Table {
  std::vector<std::string> headings;
  std::vector<std::vector<std::string>> rows;

  bool is_empty(size_t column) const;
  bool is_numeric(size_t column) const;
};

Table table_of(const std::vector<std::string>& columns, const Results& results);

// These two put numbers on the right, and leave out columns that are empty throughout.
std::string format_text(const Table& table);
std::string format_html(const Table& table);
std::string format_markdown(const Table& table);
std::string markdown_escaped(const std::string& text);

}  // namespace warpgauge::harness
