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
// Throws WrongResult for a time that the memory system cannot explain.
void record_rates(const Backend& backend, const Case& problem, const Timing& timing, int calls, Result& result);

}  // namespace warpgauge::harness
