#include "warpgauge/device.h"

#include <algorithm>
#include <atomic>

#include "common/planning.h"

namespace warpgauge {
namespace {

std::atomic<const KnownDevice*> pretended = nullptr;

}  // namespace

Status plan_as_device(const char* architecture) {
  const KnownDevice* known = architecture == nullptr ? nullptr : find_variant(kKnownDevices, architecture);
  if (architecture != nullptr && known == nullptr) return invalid("no such architecture is known");
  pretended = known;
  return {};
}

const char* known_architecture(int index) { return variant_name(kKnownDevices, index); }

Device current_device() {
  const Device& actual = actual_device();
  const KnownDevice* known = pretended;
  if (known == nullptr) return actual;
  return {.multiprocessors = known->device.multiprocessors,
          .shared_bytes = std::min(known->device.shared_bytes, actual.shared_bytes),
          .largest_cluster = std::min(known->device.largest_cluster, actual.largest_cluster),
          .hopper = known->device.hopper && actual.hopper,
          .tensor_cores = actual.tensor_cores};
}

}  // namespace warpgauge
