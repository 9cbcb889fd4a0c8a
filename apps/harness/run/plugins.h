#pragma once

#include "harness/model/operator.h"

namespace warpgauge::harness {

// Adds what shared libraries and Python files declare. Their kernels only ever run in workers, so they cannot take the
// report down with them.
void load_plugins(Operators& operators, const std::vector<std::string>& paths);

}  // namespace warpgauge::harness
