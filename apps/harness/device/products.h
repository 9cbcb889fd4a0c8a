// Large matrix products by cuBLASLt, whose speed is the roofline's compute ceiling.
#pragma once

#include "harness/device/backend.h"

namespace warpgauge::harness {

// Comes before any call of cuBLAS or cuBLASLt.
void open_cublas();
// See GpuBackend::products.
std::vector<std::function<void()>> cublas_products(Backend& backend, ProductType type, int64_t side);

}  // namespace warpgauge::harness
