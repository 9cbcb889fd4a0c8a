// What the router's outputs should be.
#pragma once

#include "operators/support.h"
#include "reference/router.h"

namespace warpgauge::operators {

// The case's parameters, with their defaults.
reference::Gate gate_of(const Case& problem);

Expectations router_forward_reference(const Part& problem, const Tensors& observed);
Expectations router_backward_reference(const Part& problem, const Tensors& observed);
Expectations router_blocks_reference(const Part& problem, const Tensors& observed);

}  // namespace warpgauge::operators
