#pragma once

#include "harness/model/operator.h"

namespace warpgauge::harness {

// Adds a plug-in's implementations. Its code only ever runs in workers, so it cannot take the report down with it.
void load_plugin(Operators& operators, const std::string& path);

}  // namespace warpgauge::harness
