#include "harness/run/timing.h"

#include <gtest/gtest.h>

#include "harness/run/rates.h"

namespace warpgauge::harness {
namespace {

TEST(Timing, TakesTheMedianAndItsDeviationForOneCall) {
  std::vector<double> seconds{4, 1, 2};
  const Replay replay{"clock", [&, at = size_t{0}]() mutable { return seconds.at(at++); }};
  const Timing timing = measure(host_backend(), replay, 2, 3);
  EXPECT_DOUBLE_EQ(timing.seconds, 1);
  EXPECT_NEAR(timing.noise_pct, 74.13, 1e-6);
}

TEST(Timing, TheMedianIgnoresAnOutlier) {
  int runs = 0;
  const Timing timing = measure(host_backend(), {"clock", [&] { return ++runs == 1 ? 0.5 : 0.1; }}, 1, 3);
  EXPECT_EQ(runs, 3);
  EXPECT_DOUBLE_EQ(timing.seconds, 0.1);
  EXPECT_EQ(timing.noise_pct, 0);
}

TEST(Timing, OnlyWhatFitsInTheCacheMayBeatTheMemory) {
  const MemorySystem memory{.peak_bytes_per_second = 1e12, .cache_bytes = 50e6};
  EXPECT_DOUBLE_EQ(least_seconds(memory, 1e9, 1), 900e-6);
  EXPECT_DOUBLE_EQ(least_seconds(memory, 2e6, 100), 1e-6);
  EXPECT_DOUBLE_EQ(least_seconds(memory, 1e5, 100), 1e-8);
}

}  // namespace
}  // namespace warpgauge::harness
