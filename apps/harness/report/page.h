// One self-contained HTML page: the verdict, the worst changes, a line for each operator, and the details folded.
#pragma once

#include "harness/report/recording.h"

namespace warpgauge::harness {

// With several recordings, the verdict is that of compare_runs.
std::string format_page(const std::vector<Recording>& recordings, double threshold_pct);

}  // namespace warpgauge::harness
