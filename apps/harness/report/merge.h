// Brings new results into an earlier report.
#pragma once

#include <filesystem>

#include "harness/report/result.h"

namespace warpgauge::harness {

struct Rerun {
  Result result;
  bool from_file = false;
  bool attempted = true;  // A skip for want of a GPU says nothing about the kernel, and replaces nothing.
  bool timed = true;      // Unless it fails, a check alone does not replace a time.
};

// Each result takes the place of the earlier rows that it outdates, and keeps the user's own cells of them.
Report merged(Report earlier, const std::vector<std::string>& columns, const std::vector<Rerun>& reruns);
// The report that a merge into this file starts from.
Report report_to_merge_into(const std::filesystem::path& path);
// Safe beside other processes that do the same.
void merge_into_file(const std::filesystem::path& path, const std::vector<std::string>& columns,
                     const std::vector<Rerun>& reruns);

}  // namespace warpgauge::harness
