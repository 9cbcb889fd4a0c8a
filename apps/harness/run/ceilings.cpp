#include "harness/run/ceilings.h"

#include <algorithm>

#include "harness/run/timing.h"

namespace warpgauge::harness {
namespace {

constexpr int64_t kProductSide = 8192;
constexpr int kProductRuns = 3;
constexpr int kEmptyKernels = 64;

// The best run counts: a GPU that is kept this busy soon slows down, and short kernels are timed before it has.
double best_product_rate(GpuBackend& backend, ProductType type) {
  double least = HUGE_VAL;
  for (const std::function<void()>& product : backend.products(type, kProductSide)) {
    const Replay replay = backend.record(product, false);
    for (int run = 0; run < kProductRuns; ++run) least = std::min(least, replay.seconds());
  }
  return 2 * std::pow(kProductSide, 3) / least;
}

}  // namespace

double memory_ceiling(GpuBackend& backend) {
  constexpr double kBytes = 1 << 30;
  static const double ceiling = kBytes / std::min(copy_seconds(backend, GpuBackend::Copier::cublas, kBytes),
                                                  copy_seconds(backend, GpuBackend::Copier::streaming_kernel, kBytes));
  return ceiling;
}

double compute_ceiling(GpuBackend& backend, ProductType type) {
  static std::map<ProductType, double> ceilings;
  if (!ceilings.contains(type)) ceilings[type] = best_product_rate(backend, type);
  return ceilings[type];
}

double launch_seconds(GpuBackend& backend) {
  static const double seconds = [&] {
    const auto launches = [&] {
      for (int launch = 0; launch < kEmptyKernels; ++launch) backend.launch_empty_kernel();
    };
    launches();
    return measure(backend, backend.record(launches, true), kEmptyKernels, 7).seconds;
  }();
  return seconds;
}

ProductType product_type(const Case& problem) {
  std::vector<const TensorSpec*> factors;
  for (const TensorSpec& spec : problem.inputs) {
    if (is_floating(spec.type) || info_of(spec.type).kind == ElementInfo::Kind::quantised || spec.type == Element::int8)
      factors.push_back(&spec);
  }
  std::ranges::stable_sort(factors, std::greater(), [](const TensorSpec* spec) { return count_of(spec->shape); });
  factors.resize(std::min<size_t>(factors.size(), 2));
  const auto widest = std::ranges::max_element(factors, {}, [](const TensorSpec* spec) { return size_of(spec->type); });
  Element type = widest == factors.end() ? Element::fp32 : (*widest)->type;
  if (type == Element::fp8_e5m2) type = Element::fp8_e4m3;
  return {type, type == Element::fp32 && (problem.allow.tf32 || (problem.oracle && problem.oracle->work().uses_tf32))};
}

}  // namespace warpgauge::harness
