// One self-contained HTML page: the verdict, the worst changes, a line for each operator, and the details folded.
#pragma once

#include "harness/report/recording.h"

namespace warpgauge::harness {

// The first recording is the baseline if a later one runs one of its timed cases again.
std::string format_page(const std::vector<Recording>& recordings, double threshold_pct);

}  // namespace warpgauge::harness
