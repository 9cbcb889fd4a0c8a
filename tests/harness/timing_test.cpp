#include "harness/run/timing.h"

#include <gtest/gtest.h>

#include "harness/base/errors.h"
#include "harness/run/ceilings.h"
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

// A GB and a TFLOP, on a GPU that takes a millisecond for the first and two for the second.
Result rated(double seconds, double scale = 1, bool declared = false, double flops = 1e12) {
  const Operator op{.declares_bytes = declared,
                    .declares_flops = declared,
                    .bytes = [=](const Case&) { return 1e9 * scale; },
                    .flops = [=](const Case&) { return flops * scale; }};
  const Roof roof{.memory = {1.25e12, 1e6},
                  .bytes_per_second = 1e12,
                  .flops_per_second = 5e14,
                  .most_flops_per_second = 1e15,
                  .launch_seconds = 1e-6};
  Result result;
  rate_against(roof, {.op = &op}, seconds, 1, result);
  return result;
}

TEST(Roofline, TheLongerOfMovingAndComputingBounds) {
  EXPECT_EQ(rated(4e-3).bound, Bound::compute);
  EXPECT_DOUBLE_EQ(rated(4e-3).pct_of_roofline.value_or(0), 50);
  EXPECT_DOUBLE_EQ(rated(4e-3).pct_of_ceiling.value_or(0), 25);
  EXPECT_EQ(rated(4e-3, 1, false, 1e9).bound, Bound::memory);
  EXPECT_EQ(rated(2e-6, 1e-4).bound, Bound::launch);
}

TEST(Roofline, OnlyDeclaredCountsMakeATimeImpossible) {
  for (const auto& [seconds, flops, option] :
       {std::tuple(0.9e-3, 1e12, "`flops`"), std::tuple(0.5e-3, 0.0, "`bytes`")}) {
    const Result inferred = rated(seconds, 1, false, flops);
    EXPECT_FALSE(inferred.pct_of_roofline || inferred.pct_of_ceiling);
    EXPECT_NE(inferred.detail.find(option), std::string::npos) << inferred.detail;
    EXPECT_THROW(rated(seconds, 1, true, flops), WrongResult);
  }
}

TEST(Roofline, TheLargestInputsSetTheTypeOfAProduct) {
  const auto type_of = [](Element left, Element right) {
    return product_type({.inputs = {{.type = Element::fp32, .shape = {64}},
                                    {.type = left, .shape = {64, 64}},
                                    {.type = right, .shape = {64, 8}}}})
        .element;
  };
  EXPECT_EQ(type_of(Element::fp8_e4m3, Element::fp8_e5m2), Element::fp8_e4m3);
  EXPECT_EQ(type_of(Element::int8, Element::bf16), Element::bf16);
}

}  // namespace
}  // namespace warpgauge::harness
