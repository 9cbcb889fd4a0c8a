#pragma once

#include "harness/report/result.h"

namespace warpgauge::harness {

// One test case per result, and one more in error if the run is partial.
std::string format_junit(Results results);

}  // namespace warpgauge::harness
