// Reports as CSV. The reader also takes what a spreadsheet makes of them.
#pragma once

#include <filesystem>

#include "harness/report/row.h"

namespace warpgauge::harness {

struct Report {
  std::vector<std::string> columns;
  Rows rows;
};

// Text that a spreadsheet would run as a formula gets a leading apostrophe, which parse_csv removes.
std::string format_csv(const Report& report);
// Numbers come back with decimal points. `line` holds each row's line number.
Report parse_csv(std::string text);
// Errors name the file.
Report read_csv(const std::filesystem::path& path);
// Replaces the rows of `earlier` that `fresh` has again, and keeps the rest.
Report merged(Report earlier, const Report& fresh);

}  // namespace warpgauge::harness
