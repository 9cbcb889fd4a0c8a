// Checks the files that a command is to write, so that none replaces what it should not.
#pragma once

#include "harness/report/result.h"

namespace warpgauge::harness {

struct Destination {
  enum class Kind { report, rows_json, verdicts_json, junit, markdown, page, chart, fixture };
  std::string flag;
  std::string path;  // Empty if the flag was not given.
  Kind kind;
};

// Refuses a destination that cannot be written, is an input or another destination, or holds anything but what its flag
// writes. If one is standard output, the text for people moves to standard error.
void claim_destinations(const std::vector<Destination>& destinations, const std::vector<std::string>& inputs);

// Whether writing would replace something.
bool holds_data(const std::string& path);

}  // namespace warpgauge::harness
