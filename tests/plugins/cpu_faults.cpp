// An fp32 softmax on the CPU, and versions of it with one fault each.
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <iterator>
#include <vector>

#include "warpgauge/plugin.h"

namespace {

struct Matrix {
  float* data;
  int64_t rows, cols, stride;

  explicit Matrix(const DLTensor* tensor)
      : data(static_cast<float*>(tensor->data)),
        rows(tensor->shape[0]),
        cols(tensor->shape[1]),
        stride(tensor->strides[0]) {}
  float* row(int64_t index) const { return data + index * stride; }
  float* end() const { return row(rows - 1) + cols; }
};

void softmax(const Matrix& x, const Matrix& y) {
  for (int64_t row = 0; row < x.rows && x.cols > 0; ++row) {
    const double maximum = *std::max_element(x.row(row), x.row(row) + x.cols);
    double sum = 0;
    for (int64_t col = 0; col < x.cols; ++col) sum += std::exp(x.row(row)[col] - maximum);
    for (int64_t col = 0; col < x.cols; ++col)
      y.row(row)[col] = static_cast<float>(std::exp(x.row(row)[col] - maximum) / sum);
  }
}

enum Fault {
  kNone,
  kZeros,
  kUnwrittenTail,
  kBeforeStart,
  kPastEnd,
  kBetweenRows,
  kChangedInput,
  kNan,
  kCrash,
  kHang,
  kCached,
  kDrifting,
  kExits,
  kWorkspaceOverrun
};

template <Fault kFault>
const char* run(const WarpgaugeCall* call) {
  const Matrix x(warpgauge_input(call, "x"));
  const Matrix y(warpgauge_output(call, "y"));
  const float untouched = kFault == kUnwrittenTail ? y.end()[-1] : 0;
  static std::vector<float> cache;
  static int calls = 0;
  softmax(x, y);
  if (kFault == kZeros) std::fill(y.data, y.end(), 0.0F);
  if (kFault == kUnwrittenTail) y.end()[-1] = untouched;
  if (kFault == kBeforeStart) y.data[-1] = 0;
  if (kFault == kPastEnd) y.end()[0] = 0;
  if (kFault == kBetweenRows) y.data[y.cols] = 0;
  if (kFault == kChangedInput) x.data[0] += 1;
  if (kFault == kNan) y.row(1)[2] = NAN;
  if (kFault == kCrash) std::raise(SIGSEGV);
  if (kFault == kHang) pause();
  if (kFault == kExits) _exit(0);
  if (kFault == kDrifting && ++calls % 2 == 0) y.data[0] = std::nextafter(y.data[0], 1.0F);
  if (kFault == kWorkspaceOverrun) static_cast<char*>(call->workspace)[call->workspace_bytes] = 0;
  if (kFault == kCached && cache.empty()) cache.assign(y.data, y.end());
  if (kFault == kCached) std::ranges::copy(cache, y.data);
  return nullptr;
}

const char* declines(const WarpgaugeCall* call) {
  return warpgauge_input(call, "x")->dtype.bits == 32 ? nullptr : "fp32 only";
}

size_t workspace(const WarpgaugeCall* call) { return warpgauge_input(call, "x")->shape[1]; }

template <Fault kFault>
constexpr WarpgaugeImplementation entry(const char* name) {
  return {"softmax_fwd", name, kDLCPU, run<kFault>, declines, workspace};
}

constexpr WarpgaugeImplementation kImplementations[] = {
    entry<kZeros>("zeros"),
    entry<kUnwrittenTail>("unwritten_tail"),
    entry<kBeforeStart>("before_start"),
    entry<kPastEnd>("past_end"),
    entry<kBetweenRows>("between_rows"),
    entry<kChangedInput>("changed_input"),
    entry<kNan>("nan"),
    entry<kCrash>("crash"),
    entry<kHang>("hang"),
    entry<kCached>("cached"),
    entry<kDrifting>("drifting"),
    entry<kExits>("exits"),
    entry<kWorkspaceOverrun>("workspace_overrun"),
    entry<kNone>("right"),
};

}  // namespace

const WarpgaugePlugin* warpgauge_plugin() {
  static const WarpgaugePlugin plugin{WARPGAUGE_PLUGIN_VERSION, kImplementations, std::size(kImplementations)};
  return &plugin;
}
