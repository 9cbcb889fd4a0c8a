#pragma once

#include "harness/report/series.h"

namespace warpgauge::harness {

// An SVG of FLOP/s over FLOPs per byte, with the roofs and a dot for each timed entry. Empty if none has a roofline.
std::string roofline_chart(const std::string& title, const Entries& entries);

}  // namespace warpgauge::harness
