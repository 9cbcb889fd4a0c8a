#include "harness/tensor/tensor.h"

#include <gtest/gtest.h>

#include "harness/base/errors.h"

namespace warpgauge::harness {
namespace {

TEST(Tensor, AViewRefusesMoreAxesThanItHolds) {
  EXPECT_EQ(dense_view(nullptr, Element::fp32, Shape(8, 2)).count(), 256);
  EXPECT_THROW(dense_view(nullptr, Element::fp32, Shape(9, 2)), InputError);
}

TEST(Elements, HaveNamesThatLeadBackToThem) {
  for (const ElementInfo& info : kElements) {
    EXPECT_EQ(element_named(std::string(info.name)), info.type);
    EXPECT_EQ(element_named("torch." + std::string(info.long_name)), info.type);
  }
  EXPECT_THROW(element_named("fp24"), InputError);
}

TEST(Elements, EveryEightBitValueSurvivesARoundTrip) {
  for (const bool is_e4m3 : {false, true}) {
    for (int word = 0; word < 256; ++word) {
      const float value = decode_fp8(word, is_e4m3);
      ASSERT_TRUE(std::isnan(value) || encode_fp8(value, is_e4m3) == word) << word;
    }
  }
  EXPECT_EQ(decode_fp8(0x7e, true), 448);
  EXPECT_EQ(decode_fp8(1, true), 0x1p-9);
  EXPECT_EQ(decode_fp8(encode_fp8(17, true), true), 16);
  EXPECT_EQ(decode_fp8(encode_fp8(19, true), true), 20);
}

}  // namespace
}  // namespace warpgauge::harness
