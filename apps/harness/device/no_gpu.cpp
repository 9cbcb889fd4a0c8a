#include "harness/device/backend.h"

namespace warpgauge::harness {

const Gpu& gpu() {
  static const Gpu none{.absence = "this build has no CUDA"};
  return none;
}

}  // namespace warpgauge::harness
