#include "harness/check/tolerance.h"

#include <gtest/gtest.h>

namespace warpgauge::harness {
namespace {

std::string mismatch(Element type, const std::vector<double>& got, const std::vector<double>& want,
                     const Expectation& rule = {}) {
  const Shape shape{2, std::ssize(got) / 2};
  const TensorSpec spec{.name = "y", .type = type, .axes = {"rows", "cols"}, .shape = shape};
  return compare_whole(spec, {shape, got}, {shape, want}, rule, {info_of(type).tolerance}).mismatch;
}

TEST(Tolerance, HasNoAbsoluteAllowance) { EXPECT_NE(mismatch(Element::fp32, {0, 0}, {1e-30, 1e-30}), ""); }

TEST(Tolerance, AllowsTheSmallestStepOfFp16) {
  EXPECT_EQ(mismatch(Element::fp16, {0, 0}, {0x1p-24, 0x1p-24}), "");
  EXPECT_NE(mismatch(Element::fp16, {0, 0}, {0x1p-23, 0x1p-23}), "");
}

TEST(Tolerance, BoundsEachElementAtFourTimesTheTolerance) {
  EXPECT_EQ(mismatch(Element::fp32, {1 + 3e-5, 100}, {1, 100}), "");
  EXPECT_NE(mismatch(Element::fp32, {1 + 5e-5, 100}, {1, 100}), "");
  EXPECT_EQ(mismatch(Element::fp32, {1 + 5e-5, 100}, {1, 100}, {.scale_is_rms = true}), "");
}

TEST(Tolerance, CanTakeTheNormRowByRow) {
  EXPECT_NE(mismatch(Element::fp32, {1 + 3e-5, 100}, {1, 100}, {.slice_axes = {0}}), "");
}

TEST(Tolerance, ALoudSliceDoesNotHideAQuietOne) {
  const std::vector<double> got{0, 0, 1000, 1000}, want{1, 1, 1000, 1000};
  EXPECT_EQ(mismatch(Element::bf16, got, want, {.scale_is_rms = true}), "");
  EXPECT_NE(mismatch(Element::bf16, got, want, {.slice_axes = {0}, .scale_is_rms = true}), "");
}

TEST(Tolerance, ALoudLineDoesNotHideTheRestOfItsSlice) {
  const TensorSpec spec{.name = "o", .type = Element::bf16, .axes = {"H", "T", "V"}, .shape = {1, 4, 1}};
  const auto passes = [&](const std::vector<double>& got) {
    return compare_whole(spec, {spec.shape, got}, {spec.shape, {16384, 1, 1, 1}},
                         {.slice_axes = {0}, .splits_by_loudness = true, .scale_is_rms = true}, {.tolerance = 8e-3})
        .passes();
  };
  EXPECT_TRUE(passes({16400, 1, 1, 1.005}));
  EXPECT_FALSE(passes({16384, 0, 0, 0}));
}

TEST(Tolerance, ADipBetweenLoudLinesAndAFadingTailMayHaveTheirRoundingErrors) {
  const auto passes = [](const std::vector<double>& want, size_t at, double error) {
    const TensorSpec spec{
        .name = "o", .type = Element::fp32, .axes = {"H", "T", "V"}, .shape = {1, std::ssize(want), 1}};
    std::vector<double> got = want;
    got[at] += error;
    return compare_whole(spec, {spec.shape, got}, {spec.shape, want},
                         {.slice_axes = {0}, .splits_by_loudness = true, .scale_is_rms = true}, {.tolerance = 8e-3})
        .passes();
  };
  EXPECT_TRUE(passes({1000, 1, 1000, 1, 1, 1}, 1, 1));
  EXPECT_FALSE(passes({1000, 1, 1000, 1, 1, 1}, 3, 1));
  const std::vector<double> fading{1, 1, 1e-2, 1e-4, 1e-6, 1e-8, 1e-10, 1e-12, 1e-14};
  EXPECT_TRUE(passes(fading, 6, 1e-8));
  EXPECT_FALSE(passes(fading, 3, 1e-5));
}

TEST(Tolerance, NeedsNanAndInfinityInTheSamePlaces) {
  EXPECT_EQ(mismatch(Element::bf16, {NAN, -INFINITY}, {NAN, -INFINITY}), "");
  EXPECT_NE(mismatch(Element::bf16, {NAN, 1}, {1, 1}), "");
  EXPECT_NE(mismatch(Element::bf16, {1, 1}, {NAN, 1}), "");
  EXPECT_NE(mismatch(Element::bf16, {INFINITY, 1}, {-INFINITY, 1}), "");
}

TEST(Tolerance, ComparesIntegersExactly) { EXPECT_NE(mismatch(Element::uint32, {4294967294, 0}, {4294967295, 0}), ""); }

TEST(Tolerance, NamesTheWorstPositionAndTheRanges) {
  EXPECT_EQ(mismatch(Element::fp32, {1, 1, 1, 1, 2, 5}, {1, 1, 1, 1, 1, 1}),
            "y[1, 2]: got 5, want 1; 2 of 6 elements are off, within rows 1..1, cols 1..2");
}

TEST(Elements, EverySixteenBitValueSurvivesARoundTrip) {
  for (uint32_t word = 0; word <= 0xffff; ++word) {
    const auto bits = static_cast<uint16_t>(word);
    ASSERT_TRUE(std::isnan(decode_fp16(bits)) || encode_fp16(decode_fp16(bits)) == bits) << bits;
    ASSERT_TRUE(std::isnan(decode_bf16(bits)) || encode_bf16(decode_bf16(bits)) == bits) << bits;
  }
}

TEST(Elements, RoundToNearestEven) {
  EXPECT_EQ(round_to(Element::bf16, 1 + 0x1p-8), 1);
  EXPECT_EQ(round_to(Element::bf16, 1 + 0x3p-8), 1 + 0x1p-6);
  EXPECT_EQ(round_to(Element::fp16, 2049), 2048);
  EXPECT_EQ(round_to(Element::fp16, 65519), 65504);
  EXPECT_EQ(round_to(Element::fp16, 65520), INFINITY);
}

}  // namespace
}  // namespace warpgauge::harness
