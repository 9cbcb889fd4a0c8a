#include "warpgauge/device.h"

#include <algorithm>
#include <atomic>

#include "common/planning.h"

namespace warpgauge {
namespace {

std::atomic<const KnownDevice*> pretended = nullptr;
std::atomic<int> invariant_scopes = 0;

}  // namespace

Status plan_as_device(const char* architecture) {
  const KnownDevice* known = architecture == nullptr ? nullptr : find_variant(kKnownDevices, architecture);
  if (architecture != nullptr && known == nullptr) return invalid("no such architecture is known");
  pretended = known;
  return {};
}

const char* known_architecture(int index) { return variant_name(kKnownDevices, index); }

BatchInvariance::BatchInvariance() { ++invariant_scopes; }
BatchInvariance::~BatchInvariance() { --invariant_scopes; }

Device current_device() {
  Device device = actual_device();
  device.batch_invariant = invariant_scopes > 0;
  if (const KnownDevice* known = pretended) {
    const Device& other = known->device;
    device.multiprocessors = other.multiprocessors;
    device.memory_bytes_per_cycle = other.memory_bytes_per_cycle;
    device.shared_bytes = std::min(device.shared_bytes, other.shared_bytes);
    device.largest_cluster = std::min(device.largest_cluster, other.largest_cluster);
    device.hopper = device.hopper && other.hopper;
    device.starts_early = device.starts_early && other.starts_early;
  }
  return device;
}

}  // namespace warpgauge
