// The tuned fp32 softmax as a plug-in, and versions of it with one fault each.
#include <cstdlib>
#include <iterator>

#include "warpgauge/plugin.h"
#include "warpgauge/softmax.h"

namespace {

enum Fault { kNone, kCached, kOtherStream, kPastEnd, kIllegalAddress, kHang };

__global__ void write_kernel(float* at) { *at = 0; }

// Outlasts any test's time limit, but ends by itself.
__global__ void sleep_kernel() {
  for (int millisecond = 0; millisecond < 20'000; ++millisecond) __nanosleep(1'000'000);
}

template <Fault kFault>
const char* run(const WarpgaugeCall* call) {
  const DLTensor& x = *warpgauge_input(call, "x");
  float* y = static_cast<float*>(warpgauge_output(call, "y")->data);
  const int64_t count = x.shape[0] * x.shape[1];
  auto stream = static_cast<cudaStream_t>(call->stream);
  static cudaStream_t other = nullptr;
  static float* cache = nullptr;
  if (kFault == kOtherStream && other == nullptr) cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
  const auto softmax = [&](int64_t rows, float* to) {
    return warpgauge::softmax_forward({warpgauge::DType::fp32, rows, x.shape[1], x.data, to},
                                      kFault == kOtherStream ? other : stream)
        .ok();
  };

  if (kFault == kCached) {
    if (cache == nullptr && (cudaMalloc(&cache, count * sizeof(float)) != cudaSuccess || !softmax(x.shape[0], cache)))
      return "no cache";
    return cudaMemcpyAsync(y, cache, count * sizeof(float), cudaMemcpyDeviceToDevice, stream) == cudaSuccess
               ? nullptr
               : "no copy";
  }
  // Doing some rows twice makes a kernel that is slower by a known share.
  const char* slowdown = std::getenv("SLOWDOWN_PCT");
  if (!softmax(x.shape[0], y) || (slowdown != nullptr && !softmax(x.shape[0] * std::atoi(slowdown) / 100, y)))
    return "no launch";
  if (kFault == kPastEnd) write_kernel<<<1, 1, 0, stream>>>(y + count);
  if (kFault == kIllegalAddress) write_kernel<<<1, 1, 0, stream>>>(nullptr);
  if (kFault == kHang) sleep_kernel<<<1, 1, 0, stream>>>();
  return nullptr;
}

const WarpgaugeImplementation kImplementations[] = {
    {"softmax_fwd", "cached", kDLCUDA, run<kCached>},
    {"softmax_fwd", "other_stream", kDLCUDA, run<kOtherStream>},
    {"softmax_fwd", "past_end", kDLCUDA, run<kPastEnd>},
    {"softmax_fwd", "illegal_address", kDLCUDA, run<kIllegalAddress>},
    {"softmax_fwd", "hang", kDLCUDA, run<kHang>},
    {"softmax_fwd", "right", kDLCUDA, run<kNone>},
};

}  // namespace

const WarpgaugePlugin* warpgauge_plugin() {
  static const WarpgaugePlugin plugin{WARPGAUGE_PLUGIN_VERSION, kImplementations, std::size(kImplementations)};
  return &plugin;
}
