// Implements an operator that a test declares in Python.
#include "warpgauge/plugin.h"

namespace {

const char* run(const WarpgaugeCall* call) {
  const DLTensor& x = *warpgauge_input(call, "x");
  auto* y = static_cast<float*>(warpgauge_output(call, "y")->data);
  const auto by = static_cast<float>(warpgauge_parameter(call, "by", 0));
  for (int64_t at = 0; at < x.shape[0]; ++at) y[at] = by * static_cast<const float*>(x.data)[at];
  return nullptr;
}

constexpr WarpgaugeImplementation kScaled{"scaled", "in_c", kDLCPU, run};
constexpr WarpgaugePlugin kPlugin{WARPGAUGE_PLUGIN_VERSION, &kScaled, 1};

}  // namespace

const WarpgaugePlugin* warpgauge_plugin() { return &kPlugin; }
