// RWKV-7's generated inputs, its sweep and its standard cases.
#pragma once

#include "operators/support.h"

namespace warpgauge::operators {

Axis state_type_axis();
Names rwkv7_value_kinds();
void generate_rwkv7_inputs(Case& problem);
std::vector<Point> rwkv7_sweep(Random& random, bool backward);
Point rwkv7_realistic(Random& random, bool backward);
std::vector<Point> rwkv7_standard_cases(bool gated, bool backward);

}  // namespace warpgauge::operators
