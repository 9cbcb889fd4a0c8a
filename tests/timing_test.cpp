#include "harness/run/timing.h"

#include <gtest/gtest.h>

namespace warpgauge::harness {
namespace {

Replay constant(double seconds, int& runs) {
  return {"clock", [seconds, &runs] {
            ++runs;
            return seconds;
          }};
}

TEST(Timing, LongEarlierRunsCountAsRepetitions) {
  int runs = 0;
  const Timing timing = measure(host_backend(), constant(4, runs), 2, {1, 2});
  EXPECT_EQ(runs, 1);
  EXPECT_DOUBLE_EQ(timing.seconds, 1);
  EXPECT_NEAR(timing.noise_pct, 74.13, 1e-6);
}

TEST(Timing, ShortEarlierRunsAreLeftOut) {
  int runs = 0;
  const Timing timing = measure(host_backend(), constant(0.01, runs), 1, {0.02});
  EXPECT_EQ(runs, 7);
  EXPECT_DOUBLE_EQ(timing.seconds, 0.01);
}

TEST(Timing, TheMedianIgnoresTheWarmUpAndAnOutlier) {
  int runs = 0;
  const Replay replay{"clock", [&] { return ++runs <= 2 ? 0.5 : 0.1; }};
  const Timing timing = measure(host_backend(), replay, 1);
  EXPECT_EQ(runs, 4);
  EXPECT_DOUBLE_EQ(timing.seconds, 0.1);
  EXPECT_EQ(timing.noise_pct, 0);
}

}  // namespace
}  // namespace warpgauge::harness
