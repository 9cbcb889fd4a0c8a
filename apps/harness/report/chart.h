#pragma once

#include "harness/report/series.h"

namespace warpgauge::harness {

// An SVG of the timed entries' throughput, with cases in order of size and a bar for each series. Empty if none is
// timed.
std::string throughput_chart(const std::string& title, const Entries& entries);
// An SVG with a dot for each shape of a sweep, slowest first, and a line for each series' median. Empty without a
// sweep.
std::string sweep_chart(const std::string& title, const Entries& entries);

}  // namespace warpgauge::harness
