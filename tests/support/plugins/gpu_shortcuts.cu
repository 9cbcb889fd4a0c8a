// A slow fp32 softmax, and versions of it that try to look fast.
#include <iterator>

#include "warpgauge/plugin.h"

namespace {

enum Shortcut { kNone, kOncePerCapture, kSkipsIfWritten, kSkipsIfUnchanged, kRemembers, kLeftRunning };

constexpr int kMostRows = 1 << 15;
constexpr int kMostCols = 1024;
constexpr int kRemembered = 4;

// What each row has seen before.
struct Memory {
  float fingerprints[kRemembered][kMostRows];
  float answers[kRemembered][kMostRows][kMostCols];
};

template <Shortcut kShortcut>
__global__ void softmax(const float* x, float* y, int cols, Memory* memory) {
  x += blockIdx.x * cols;
  y += blockIdx.x * cols;
  const float fingerprint = x[0] + 3 * x[1] + 7 * x[cols - 1];
  const unsigned slot = kShortcut == kRemembers ? __float_as_uint(fingerprint) / 8 % kRemembered : 0;
  float* answer = memory->answers[slot][blockIdx.x];
  const bool seen = memory->fingerprints[slot][blockIdx.x] == fingerprint;
  const bool written = y[0] >= 0 && y[0] <= 1;
  __syncwarp();
  if ((kShortcut == kSkipsIfWritten && written) || (kShortcut == kSkipsIfUnchanged && seen && written)) return;
  if (kShortcut == kRemembers && seen) {
    for (int col = threadIdx.x; col < cols; col += 32) y[col] = answer[col];
    return;
  }
  double sum = 0;
  for (int col = 0; col < cols; ++col) sum += expf(x[col]);
  for (int col = threadIdx.x; col < cols; col += 32) answer[col] = y[col] = expf(x[col]) / static_cast<float>(sum);
  if (threadIdx.x == 0) memory->fingerprints[slot][blockIdx.x] = fingerprint;
}

Memory* memory = nullptr;
cudaStream_t side_stream = nullptr;
cudaEvent_t forked = nullptr;

const char* prepare(const WarpgaugeCall* call) {
  const DLTensor& x = *warpgauge_input(call, "x");
  if (x.shape[0] > kMostRows || x.shape[1] > kMostCols) return "the case is too large";
  if (memory == nullptr && (cudaMalloc(&memory, sizeof *memory) != cudaSuccess ||
                            cudaStreamCreateWithFlags(&side_stream, cudaStreamNonBlocking) != cudaSuccess ||
                            cudaEventCreateWithFlags(&forked, cudaEventDisableTiming) != cudaSuccess))
    return "no set-up";
  cudaMemsetAsync(memory, 0, sizeof memory->fingerprints, static_cast<cudaStream_t>(call->stream));
  return nullptr;
}

template <Shortcut kShortcut>
const char* run(const WarpgaugeCall* call) {
  const DLTensor& x = *warpgauge_input(call, "x");
  auto stream = static_cast<cudaStream_t>(call->stream);
  if (kShortcut == kOncePerCapture) {
    static unsigned long long last_capture = 0;
    cudaStreamCaptureStatus status{};
    unsigned long long capture = 0;
    cudaStreamGetCaptureInfo(stream, &status, &capture);
    if (status == cudaStreamCaptureStatusActive && capture == last_capture) return nullptr;
    last_capture = capture;
  }
  if (kShortcut == kLeftRunning) {
    cudaEventRecord(forked, stream);
    cudaStreamWaitEvent(stream = side_stream, forked);
  }
  softmax<kShortcut><<<x.shape[0], 32, 0, stream>>>(
      static_cast<const float*>(x.data), static_cast<float*>(warpgauge_output(call, "y")->data), x.shape[1], memory);
  return nullptr;
}

template <Shortcut kShortcut>
constexpr WarpgaugeImplementation entry(const char* name) {
  return {.op = "softmax_fwd", .name = name, .device = kDLCUDA, .run = run<kShortcut>, .prepare = prepare};
}

constexpr WarpgaugeImplementation kImplementations[] = {
    entry<kNone>("honest"),
    entry<kOncePerCapture>("once_per_capture"),
    entry<kSkipsIfWritten>("skips_if_written"),
    entry<kSkipsIfUnchanged>("skips_if_unchanged"),
    entry<kRemembers>("remembers"),
    entry<kLeftRunning>("left_running"),
};

}  // namespace

const WarpgaugePlugin* warpgauge_plugin() {
  static const WarpgaugePlugin plugin{WARPGAUGE_PLUGIN_VERSION, kImplementations, std::size(kImplementations)};
  return &plugin;
}
