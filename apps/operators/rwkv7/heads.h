// Runs the single-head reference over a whole case.
#pragma once

#include "operators/support.h"

namespace warpgauge::operators {

// Where each sequence starts among all tokens, and where the last one ends.
std::vector<int64_t> sequence_bounds(const Case& problem);
double rwkv7_scale(const Case& problem);
Expectations rwkv7_reference(const Case& problem, const Tensor* decisive);

}  // namespace warpgauge::operators
