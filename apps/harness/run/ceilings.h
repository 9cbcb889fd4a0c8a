// What this GPU can do. Each is measured once per process.
#pragma once

#include "harness/model/case.h"

namespace warpgauge::harness {

// The best bandwidth that a copy reaches, in bytes per second.
double memory_ceiling(GpuBackend& backend);
// The FLOP/s of a large matrix product, or 0 if the GPU lacks the type.
double compute_ceiling(GpuBackend& backend, ProductType type);
// The time of an empty kernel in a graph.
double launch_seconds(GpuBackend& backend);

// The wider type of the two largest inputs that could be a product's factors.
ProductType product_type(const Case& problem);

}  // namespace warpgauge::harness
