#pragma once

#include <string>

namespace warpgauge::harness {

// Whether power or heat is holding the GPU's clocks down. False where NVML is not installed.
bool is_throttled(const std::string& pci_bus_id);

}  // namespace warpgauge::harness
