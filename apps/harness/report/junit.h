#pragma once

#include "harness/report/row.h"

namespace warpgauge::harness {

// One test case per row.
std::string format_junit(const Rows& rows);

}  // namespace warpgauge::harness
