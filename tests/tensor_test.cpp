#include "harness/tensor/tensor.h"

#include <gtest/gtest.h>

#include "harness/base/errors.h"

namespace warpgauge::harness {
namespace {

TEST(Tensor, AViewRefusesMoreAxesThanItHolds) {
  EXPECT_EQ(dense_view(nullptr, Element::fp32, {2, 3, 4, 5}).count(), 120);
  EXPECT_THROW(dense_view(nullptr, Element::fp32, {2, 3, 4, 5, 6}), InputError);
}

}  // namespace
}  // namespace warpgauge::harness
