#pragma once

#include "harness/report/row.h"

namespace warpgauge::harness {

// Aligned text with numbers on the right. Columns that are empty throughout are left out.
std::string format_table(const std::vector<std::string>& columns, const Rows& rows);
std::string format_markdown(const std::vector<std::string>& columns, const Rows& rows);
std::string markdown_escaped(const std::string& text);

}  // namespace warpgauge::harness
