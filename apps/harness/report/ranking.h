// The timed results of a sweep, slowest first.
#pragma once

#include "harness/report/result.h"

namespace warpgauge::harness {

// Of one implementation of one operator.
struct Ranking {
  std::vector<const Result*> slowest_first;  // Never empty.

  // The share of the roofline, or on a CPU, which has none, the throughput.
  static double speed(const Result& result);
  const char* unit() const;
  double median() const;
  double worst() const { return speed(*slowest_first.front()); }
};

std::vector<Ranking> rankings_of(const Results& results);

}  // namespace warpgauge::harness
