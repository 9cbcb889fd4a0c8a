#include "harness/device/throttle.h"

#include <dlfcn.h>

namespace warpgauge::harness {
namespace {

// NVML ships with the driver and not with every toolkit, so it is looked up at run time.
template <class... Args>
bool nvml(const char* function, Args... args) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  void* symbol = library == nullptr ? nullptr : dlsym(library, function);
  return symbol != nullptr && reinterpret_cast<int (*)(Args...)>(symbol)(args...) == 0;
}

}  // namespace

bool is_throttled(const std::string& pci_bus_id) {
  constexpr unsigned long long kPowerCap = 0x4, kHardware = 0x8, kThermal = 0x20 | 0x40, kPowerBrake = 0x80;
  static const bool started = nvml("nvmlInit_v2");
  void* device = nullptr;
  unsigned long long reasons = 0;
  return started && nvml("nvmlDeviceGetHandleByPciBusId_v2", pci_bus_id.c_str(), &device) &&
         nvml("nvmlDeviceGetCurrentClocksThrottleReasons", device, &reasons) &&
         (reasons & (kPowerCap | kHardware | kThermal | kPowerBrake)) != 0;
}

}  // namespace warpgauge::harness
