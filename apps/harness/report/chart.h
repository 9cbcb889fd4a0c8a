#pragma once

#include "harness/report/row.h"

namespace warpgauge::harness {

// An SVG of the timed rows' throughput, with cases in order of size and a bar for each `series`.
std::string throughput_chart(const std::string& title, const Rows& rows);

}  // namespace warpgauge::harness
