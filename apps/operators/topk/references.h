// What top-k's outputs should be.
#pragma once

#include "operators/support.h"

namespace warpgauge::operators {

Expectations topk_forward_reference(const Part& problem, const Tensors& observed);
Expectations topk_backward_reference(const Part& problem, const Tensors& observed);
Expectations topk_routing_reference(const Part& problem, const Tensors& observed);

}  // namespace warpgauge::operators
