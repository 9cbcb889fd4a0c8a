#pragma once

#include "harness/device/backend.h"

namespace warpgauge::harness {

// A call that takes longer gets no warm-up, and three repetitions.
inline constexpr double kMeasuringSeconds = 0.03;

struct Timing {
  double seconds = 0;    // The median for one call.
  double noise_pct = 0;  // A robust standard deviation, as a share of the median.
  bool throttled = false;
  std::string timer;
};

// How many sets of buffers keep a case of this size out of the cache.
int rotating_sets(double footprint_bytes);
int repetitions_for(const Backend& backend, double seconds_each);
// Times a replay that makes `calls` calls.
Timing measure(const Backend& backend, const Replay& replay, int calls, int repetitions);
// The time of a copy that reads and writes `bytes` in all.
double copy_seconds(GpuBackend& backend, GpuBackend::Copier copier, double bytes);

}  // namespace warpgauge::harness
