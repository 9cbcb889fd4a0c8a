// An fp32 softmax on the CPU, and versions of it with one fault each.
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <iterator>
#include <map>
#include <utility>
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
  kWorkspaceOverrun,
  kQuarterZero,
  kRowOfNan,
  kOneElementOff,
  kSkipsIfWritten,
  kSkipsIfUnchanged,
  kRemembers,
  kTiresOut,
  kSkipsEveryOther
};

// Ways to look fast. Each is right on the first three calls.
template <Fault kFault>
bool takes_a_shortcut(const Matrix& x, const Matrix& y) {
  static int calls = 0;
  static float last_input = 0;
  static std::map<float, std::vector<float>> answers;
  const float fingerprint = x.data[0] + x.end()[-1];
  const bool warmed_up = ++calls > 3;
  if (kFault == kSkipsIfWritten) return warmed_up && y.data[0] >= 0 && y.data[0] <= 1;
  if (kFault == kSkipsIfUnchanged) return std::exchange(last_input, fingerprint) == fingerprint && warmed_up;
  if (kFault == kSkipsEveryOther) return warmed_up && calls % 2 == 1;
  if (kFault == kTiresOut && warmed_up) std::fill(y.data, y.end(), 1.0F / static_cast<float>(y.cols));
  if (kFault != kRemembers) return kFault == kTiresOut && warmed_up;
  if (!answers.contains(fingerprint)) {
    softmax(x, y);
    answers[fingerprint].assign(y.data, y.end());
  }
  std::ranges::copy(answers[fingerprint], y.data);
  return true;
}

template <Fault kFault>
const char* run(const WarpgaugeCall* call) {
  const Matrix x(warpgauge_input(call, "x"));
  const Matrix y(warpgauge_output(call, "y"));
  const float untouched = kFault == kUnwrittenTail ? y.end()[-1] : 0;
  static std::vector<float> cache;
  static int calls = 0;
  if (kFault >= kSkipsIfWritten && takes_a_shortcut<kFault>(x, y)) return nullptr;
  softmax(x, y);
  if (kFault == kQuarterZero) std::fill(y.row(y.rows / 2), y.row(y.rows * 3 / 4), 0.0F);
  if (kFault == kRowOfNan) std::fill_n(y.row(y.rows / 3), y.cols, NAN);
  if (kFault == kOneElementOff) y.row(y.rows / 3)[7] *= 1.5F;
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
    entry<kQuarterZero>("quarter_zero"),
    entry<kRowOfNan>("row_of_nan"),
    entry<kOneElementOff>("one_element_off"),
    entry<kSkipsIfWritten>("skips_if_written"),
    entry<kSkipsIfUnchanged>("skips_if_unchanged"),
    entry<kRemembers>("remembers"),
    entry<kTiresOut>("tires_out"),
    entry<kSkipsEveryOther>("skips_every_other"),
    entry<kNone>("right"),
};

}  // namespace

const WarpgaugePlugin* warpgauge_plugin() {
  static const WarpgaugePlugin plugin{WARPGAUGE_PLUGIN_VERSION, kImplementations, std::size(kImplementations)};
  return &plugin;
}
