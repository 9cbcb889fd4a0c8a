// Reports as CSV. The reader also takes what a spreadsheet makes of them.
#pragma once

#include <filesystem>

#include "harness/report/result.h"

namespace warpgauge::harness {

// Text of ours that a spreadsheet would run as a formula gets a leading apostrophe, which parse_csv removes.
std::string format_csv(const Report& report);
Report parse_csv(std::string text);
// Errors name the file.
Report read_csv(const std::filesystem::path& path);
// Whether the start of a file has a report's header.
bool looks_like_report(const std::string& start);

}  // namespace warpgauge::harness
