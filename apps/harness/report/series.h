// Results as a page shows them: each belongs to a series, which has one colour throughout.
#pragma once

#include "harness/report/recording.h"

namespace warpgauge::harness {

struct Entry {
  Result result;
  std::string series;
  std::string colour;
  size_t recording = 0;
};

using Entries = std::vector<Entry>;

// A series is an implementation, and also names its recording if several of them time it on one case.
Entries entries_of(const std::vector<Recording>& recordings);

}  // namespace warpgauge::harness
