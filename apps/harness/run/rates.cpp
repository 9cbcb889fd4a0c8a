#include "harness/run/rates.h"

#include "harness/base/errors.h"

namespace warpgauge::harness {
namespace {

constexpr double kCeilingMargin = 1.05;
// A copy reaches 80% of the memory's rating or more, and no cache is this many times as fast as its memory.
constexpr double kPeakOverCeiling = 1.25;
constexpr double kCacheSpeedUp = 10;

void record_gpu_rates(GpuBackend& backend, const Case& problem, double seconds, int calls, Result& result) {
  const double bytes = problem.op->bytes(problem);
  const double ceiling = memory_ceiling(backend);
  const MemorySystem memory{std::max(backend.rated_bandwidth(), kPeakOverCeiling * ceiling), backend.cache_bytes()};
  if (seconds < least_seconds(memory, bytes, calls)) {
    throw WrongResult(
        fmt::format("its time of {:.3f} us cannot be true: it means {:.0f} GB/s, where a copy reaches {:.0f}",
                    seconds * 1e6, bytes / seconds / 1e9, ceiling / 1e9));
  }
  result.ceiling_gb_per_s = ceiling / 1e9;
  result.pct_of_ceiling = 100 * bytes / seconds / ceiling;
  result.flags.set(Flag::above_ceiling, bytes / seconds > kCeilingMargin * ceiling);
  result.flags.set(Flag::fits_in_l2, problem.footprint_bytes() * calls < backend.cache_bytes());
  if (problem.op->compare_with_copy)
    result.vs_cublas = copy_seconds(backend, GpuBackend::Copier::cublas, bytes) / seconds;
}

}  // namespace

// The cache may hold inputs at the start, and outputs at the end.
double least_seconds(const MemorySystem& memory, double bytes, int calls) {
  return std::max(bytes - 2 * memory.cache_bytes / calls, bytes / kCacheSpeedUp) / memory.peak_bytes_per_second;
}

void record_rates(const Backend& backend, const Case& problem, const Timing& timing, int calls, Result& result) {
  const double bytes = problem.op->bytes(problem);
  const double seconds = std::max(timing.seconds, 1e-9);
  if (backend.stream() != nullptr) record_gpu_rates(*gpu().backend, problem, seconds, calls, result);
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
