#pragma once

#include "harness/backend.h"

namespace warpgauge::harness {

struct Timing {
  double seconds = 0;    // The median for one call.
  double noise_pct = 0;  // A robust standard deviation, as a share of the median.
  bool throttled = false;
};

// How many sets of buffers keep a case of this size out of the cache.
int rotating_sets(double footprint_bytes);
// Times a replay that makes `calls` calls. One that is already known to be long gets no warm-up.
Timing measure(const Backend& backend, const Replay& replay, int calls, double expected_seconds = 0);
// The time of a copy that reads and writes `bytes` in all.
double copy_seconds(GpuBackend& backend, GpuBackend::Copier copier, double bytes);
// The best bandwidth that a copy reaches, in bytes per second. Measured once per process.
double memory_ceiling(GpuBackend& backend);

}  // namespace warpgauge::harness
