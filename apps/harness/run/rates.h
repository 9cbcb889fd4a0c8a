// Turns a time into the result's rates and flags.
#pragma once

#include "harness/model/operator.h"
#include "harness/report/result.h"
#include "harness/run/timing.h"

namespace warpgauge::harness {

struct MemorySystem {
  double peak_bytes_per_second = 0;
  double cache_bytes = 0;
};

// The least time for each of `calls` calls that move `bytes` of their own.
double least_seconds(const MemorySystem& memory, double bytes, int calls);
// Measures the ceilings that a case needs. It comes before the case's buffers exist, as freeing gigabytes of them takes
// bandwidth for a while afterwards.
void prepare_rates(GpuBackend& backend, const Case& problem);

// What a GPU allows one case.
struct Roof {
  MemorySystem memory;
  double bytes_per_second = 0;
  double flops_per_second = 0;       // Zero where it is not known or cannot matter.
  double most_flops_per_second = 0;  // What no kernel reaches.
  double launch_seconds = 0;
};

// Sets the shares of the ceilings. Throws WrongResult for a time that a declared count makes impossible.
void rate_against(const Roof& roof, const Case& problem, double seconds, int calls, Result& result);
void record_rates(const Backend& backend, const Case& problem, const Timing& timing, int calls, Result& result);

}  // namespace warpgauge::harness
