#include "harness/run/rates.h"

#include "harness/base/errors.h"
#include "harness/run/ceilings.h"

namespace warpgauge::harness {
namespace {

constexpr double kCeilingMargin = 1.05;
// A copy reaches 80% of the memory's rating or more, and no cache is this many times as fast as its memory.
constexpr double kPeakOverCeiling = 1.25;
constexpr double kCacheSpeedUp = 10;
// No GPU has so few FLOP/s for each byte per second that a case below this would wait for its arithmetic.
constexpr double kLeastComputeIntensity = 4;
// A small product can outrun the large one, which meets the power limit. With sparsity or fp16 sums it may double that.
constexpr double kProductMargin = 1.15;
constexpr double kPeakOverProduct = 2.5;

Roof roof_for(GpuBackend& backend, const Case& problem) {
  const double bandwidth = memory_ceiling(backend);
  Roof roof{.memory = {std::max(backend.rated_bandwidth(), kPeakOverCeiling * bandwidth), backend.cache_bytes()},
            .bytes_per_second = bandwidth,
            .launch_seconds = launch_seconds(backend)};
  if (problem.op->flops(problem) <= kLeastComputeIntensity * problem.op->bytes(problem)) return roof;
  const ProductType type = product_type(problem);
  roof.flops_per_second = compute_ceiling(backend, type);
  // An fp32 product can be put together from narrower ones.
  const bool may_be_split = type.element == Element::fp32 && problem.op->declares_flops;
  roof.most_flops_per_second =
      kPeakOverProduct * (may_be_split ? compute_ceiling(backend, {Element::fp32, true}) : roof.flops_per_second);
  return roof;
}

// Returns whether the counts can be believed.
bool check_counts(const Roof& roof, const Case& problem, double seconds, int calls, Result& result) {
  const Operator& op = *problem.op;
  const double bytes = op.bytes(problem), flops = op.flops(problem);
  const bool beats_memory = seconds < least_seconds(roof.memory, bytes, calls);
  const bool beats_products = roof.flops_per_second > 0 && flops / seconds > kProductMargin * roof.flops_per_second;
  if (beats_memory && op.declares_bytes) {
    throw WrongResult(
        fmt::format("its time of {:.3f} us cannot be true: it means {:.0f} GB/s, where a copy reaches {:.0f}",
                    seconds * 1e6, bytes / seconds / 1e9, roof.bytes_per_second / 1e9));
  }
  if (beats_products && op.declares_flops && flops / seconds > roof.most_flops_per_second) {
    throw WrongResult(
        fmt::format("its time of {:.3f} us cannot be true: it means {:.0f} TFLOP/s, where cuBLAS reaches {:.0f}",
                    seconds * 1e6, flops / seconds / 1e12, roof.flops_per_second / 1e12));
  }
  if (beats_memory)
    result.add_detail("it moves less than each tensor once, so set the operator's `bytes` for a roofline");
  const bool beats_inferred_flops = beats_products && !op.declares_flops;
  if (beats_inferred_flops)
    result.add_detail(
        "it does fewer FLOPs than the reference, or in a narrower type, so set the operator's `flops` for a roofline");
  return !beats_memory && !beats_inferred_flops;
}

}  // namespace

void prepare_rates(GpuBackend& backend, const Case& problem) { roof_for(backend, problem); }

void rate_against(const Roof& roof, const Case& problem, double seconds, int calls, Result& result) {
  const bool is_credible = check_counts(roof, problem, seconds, calls, result);
  result.ceiling_gb_per_s = roof.bytes_per_second / 1e9;
  if (roof.flops_per_second > 0) result.ceiling_tflop_per_s = roof.flops_per_second / 1e12;
  result.flags.set(Flag::fits_in_l2, problem.footprint_bytes() * calls < roof.memory.cache_bytes);
  if (!is_credible) return;
  const double moving = problem.op->bytes(problem) / roof.bytes_per_second;
  const double computing = roof.flops_per_second > 0 ? problem.op->flops(problem) / roof.flops_per_second : 0;
  const double floor = std::max(moving, computing);
  result.pct_of_ceiling = 100 * moving / seconds;
  result.pct_of_roofline = 100 * floor / seconds;
  result.bound = computing > moving ? Bound::compute : Bound::memory;
  if (floor < roof.launch_seconds) result.bound = Bound::launch;
  result.flags.set(Flag::above_ceiling, floor > kCeilingMargin * seconds);
}

// The cache may hold inputs at the start, and outputs at the end.
double least_seconds(const MemorySystem& memory, double bytes, int calls) {
  return std::max(bytes - 2 * memory.cache_bytes / calls, bytes / kCacheSpeedUp) / memory.peak_bytes_per_second;
}

void record_rates(const Backend& backend, const Case& problem, const Timing& timing, int calls, Result& result) {
  const double bytes = problem.op->bytes(problem);
  const double seconds = std::max(timing.seconds, 1e-9);
  if (backend.stream() != nullptr) {
    rate_against(roof_for(*gpu().backend, problem), problem, seconds, calls, result);
    if (problem.op->compare_with_copy)
      result.vs_cublas = copy_seconds(*gpu().backend, GpuBackend::Copier::cublas, bytes) / seconds;
  }
  result.time_us = seconds * 1e6;
  result.noise_pct = timing.noise_pct;
  result.bytes = bytes;
  result.gb_per_s = bytes / seconds / 1e9;
  const double flops = problem.op->flops(problem);
  if (flops > 0 || problem.op->declared_at.empty()) result.tflop_per_s = flops / seconds / 1e12;
  result.timer = timing.timer;
  result.flags.set(Flag::throttled, timing.throttled);
}

}  // namespace warpgauge::harness
