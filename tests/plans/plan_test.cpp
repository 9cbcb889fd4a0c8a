// The choice of kernel for softmax, top-k, the router and SSE, for GPUs that need not be present.
#include <gtest/gtest.h>

#include <set>

#include "harness/model/operator.h"
#include "router/plan.h"
#include "softmax/plan.h"
#include "sse/plan.h"
#include "topk/plan.h"
#include "warpgauge/softmax.h"

namespace warpgauge {
namespace {

using harness::Random;

alignas(16) char memory[32];

struct Choice {
  Status status;
  Grid grid;
};

// Every plan must fit its GPU, and every entry of the tuning table must be some plan's choice.
void check_plans(const char* (*variant)(int), const std::function<Choice(Random&, DType, const Device&)>& draw) {
  std::set<std::string> unchosen;
  for (int index = 0; variant(index) != nullptr; ++index) unchosen.insert(variant(index));
  for (const auto& [name, device] : kKnownDevices) {
    Random random(17);
    for (int round = 0; round < 4000; ++round) {
      SCOPED_TRACE(std::string(name) + " round " + std::to_string(round));
      const auto [status, grid] = draw(random, static_cast<DType>(random.between(0, 2)), device);
      ASSERT_TRUE(status.ok()) << status.detail;
      ASSERT_TRUE(check_grid(grid, device).ok()) << status.detail << ": " << check_grid(grid, device).detail;
      ASSERT_TRUE(grid.blocks > 0 && grid.blocks % grid.cluster == 0 && grid.threads % kWarp == 0) << status.detail;
      unchosen.erase(status.detail);
    }
  }
  EXPECT_EQ(unchosen, std::set<std::string>());
}

int width(Random& random, int64_t most) {
  const int64_t multiple = random.pick({1, 8, 64});
  return static_cast<int>(std::min(round_up(random.on_log_scale(1, most), multiple), most));
}

int up_to(Random& random, int64_t most) { return static_cast<int>(random.on_log_scale(1, most)); }
int64_t rows_for(Random& random, int64_t cols) { return random.on_log_scale(1, (int64_t{1} << 30) / cols); }
char* pointer(Random& random) { return memory + random.pick({0, 0, 0, 4}); }

softmax::Plan softmax_plan(int64_t rows, int64_t cols, const Device& device, DType dtype = DType::bf16, int inputs = 1,
                           char* data = memory) {
  return softmax::plan({{{data, data}, {cols, cols}, data, cols, rows, cols}, dtype, inputs, nullptr}, device);
}

SseShape sse_shape(Random& random, DType dtype) {
  return {dtype,
          false,
          up_to(random, 1 << 16),
          up_to(random, 64),
          width(random, 256),
          width(random, 256),
          up_to(random, 256)};
}

const Device& h100() { return find_variant(kKnownDevices, "sm_90")->device; }

TEST(Plans, SoftmaxFitsAndCoversItsRows) {
  check_plans(softmax_variant, [](Random& random, DType dtype, const Device& device) {
    const int cols = width(random, 1 << 23);
    const softmax::Plan plan =
        softmax_plan(rows_for(random, cols), cols, device, dtype, up_to(random, 2), pointer(random));
    const int elements = plan.holding == softmax::Holding::tile ? 1 : 16 / size_of(dtype);
    EXPECT_GE(int64_t{plan.division.lanes} * plan.division.cluster * plan.division.per_thread * elements, cols);
    return Choice{plan.status, plan.grid};
  });
}

TEST(Plans, SoftmaxTilesManyOddRowsAndKeepsARowInRegistersWithinABlock) {
  for (const int cols : {17, 24, 77, 197, 577, 1025})
    EXPECT_STREQ(softmax_plan(200000, cols, h100()).status.detail, "tile");
  EXPECT_STREQ(softmax_plan(200000, 128, h100()).status.detail, "reg1");
  EXPECT_STREQ(softmax_plan(100, 77, h100()).status.detail, "reg1");
  EXPECT_EQ(softmax_plan(24000, 8200, h100()).grid.cluster, 1);
}

TEST(Plans, TopkFits) {
  check_plans(topk_forward_variant, [](Random& random, DType dtype, const Device& device) {
    TopkForward args{.dtype = dtype, .cols = width(random, random.pick({1 << 10, 1 << 22})), .x = pointer(random)};
    args.rows = rows_for(random, args.cols);
    args.k = up_to(random, std::min(args.cols, 4096));
    args.x_stride = args.cols + random.pick({0, 0, 1});
    if (random.between(0, 1) == 0) args.out.bitmatrix = reinterpret_cast<uint32_t*>(memory);
    const topk::Plan plan = topk::plan(args, device);
    return Choice{plan.status, plan.grid};
  });
}

TEST(Plans, TopkGivesEachOfAFewNarrowRowsAWarp) {
  for (const int k : {1, 4, 8, 32})
    EXPECT_STREQ(topk::plan(TopkForward{.rows = 128, .cols = 128, .k = k}, h100()).status.detail, "warp");
}

TEST(Plans, TopkSievesBatchesOfRowsThatAreMuchWiderThanK) {
  const auto kernel = [](int64_t rows, int cols, int k, DType dtype = DType::bf16, const Device& device = h100()) {
    TopkForward args{.dtype = dtype, .rows = rows, .cols = cols, .k = k, .x = memory};
    args.x_stride = cols;
    return topk::plan(args, device).status.detail;
  };
  for (const int cols : {32000, 50257, 151936}) EXPECT_STREQ(kernel(2048, cols, 50), "sieve");
  EXPECT_STREQ(kernel(64, 151936, 50), "filter");
  EXPECT_STREQ(kernel(16384, 8192, 32, DType::fp32), "sieve");
  EXPECT_STREQ(kernel(32, 151936, 50, DType::fp32), "filter");
  EXPECT_STREQ(kernel(256, 131072, 2048, DType::fp32), "filter");
  EXPECT_STREQ(kernel(1024, 131072, 2048, DType::fp32), "filter");
  EXPECT_STREQ(kernel(1024, 131072, 256, DType::fp32), "sieve");
  EXPECT_STREQ(kernel(16, 1 << 22, 2048, DType::fp32), "sieve");
  EXPECT_STREQ(kernel(1, 1 << 22, 50), "filter");
  EXPECT_STREQ(kernel(1, 1 << 22, 1 << 16), "radix");
  EXPECT_STREQ(kernel(8192, 24000, 8), "lanes16");
  EXPECT_STREQ(kernel(4096, 32768, 2048), "bisect");
  EXPECT_STREQ(kernel(8, 151936, 50), "bisect");
  EXPECT_STREQ(kernel(8, 151936, 50, DType::bf16, find_variant(kKnownDevices, "sm_80")->device), "sieve");
}

TEST(Plans, TopkFetchesAheadOnlyForLongAlignedRows) {
  const auto plan_for = [](int cols, const void* x) {
    TopkForward args{.dtype = DType::bf16, .rows = 1 << 18, .cols = cols, .k = 16, .x = x};
    args.x_stride = cols;
    return topk::plan(args, h100());
  };
  const auto network = [&](int cols, const void* x) { return std::get<topk::NetworkPlan>(plan_for(cols, x).kernel); };
  EXPECT_GT(network(514, memory).rows_ahead, 0);
  EXPECT_EQ(network(514, memory).rows_ahead * 514 * 2 % 16, 0);
  EXPECT_EQ(network(514, memory + 4).rows_ahead, 0);
  EXPECT_EQ(network(256, memory).rows_ahead, 0);
  EXPECT_EQ(network(60, memory).prefetching_blocks, plan_for(60, memory).grid.blocks);
}

TEST(Plans, GradientsOfSelectionsFit) {
  check_plans(topk_backward_variant, [](Random& random, DType dtype, const Device& device) {
    const int cols = width(random, 1 << 20);
    const select::ScatterPlan plan =
        select::plan(select::Scatter{dtype, rows_for(random, cols), cols, up_to(random, cols), nullptr}, device);
    return Choice{plan.status, plan.grid};
  });
}

TEST(Plans, SortsFit) {
  Random random(17);
  for (const auto& [name, device] : kKnownDevices) {
    for (int round = 0; round < 500; ++round) {
      const int64_t count = up_to(random, 1 << 30);
      const int cols = up_to(random, kTopkMostCols);
      const select::SortPlan plan = select::plan_sort(count, cols, up_to(random, 1 << 20), device);
      ASSERT_GE(topk_routing_workspace({.count = count, .cols = cols}), sizeof(int32_t) * cols * (plan.segments + 1))
          << name << ' ' << round;
      ASSERT_TRUE(check_grid(plan.parts, device).ok() && check_grid(plan.columns, device).ok()) << name << ' ' << round;
    }
  }
}

TEST(Plans, SortsShortenSegmentsOnlyForIdleMultiprocessors) {
  EXPECT_EQ(select::plan_sort(32768, 128, 0, h100()).per_thread, 4);
  EXPECT_EQ(select::plan_sort(262144, 128, 0, h100()).per_thread, select::kSortPerThread);
  EXPECT_EQ(select::plan_sort(131072, 16384, 0, h100()).per_thread, select::kSortPerThread);
}

TEST(Plans, RouterFits) {
  check_plans(router_forward_variant, [](Random& random, DType dtype, const Device& device) {
    const int cols = width(random, kRouterMostCols);
    RouterForward args{
        .gate = {.dtype = dtype, .rows = rows_for(random, cols), .cols = cols, .x = pointer(random), .x_stride = cols},
        .groups = random.between(0, 1) == 0 ? 1 : up_to(random, cols)};
    while (cols % args.groups != 0) --args.groups;
    args.groups_kept = up_to(random, args.groups);
    args.gate.k = up_to(random, std::min(kRouterMostK, cols / args.groups * args.groups_kept));
    if (random.between(0, 1) == 0) args.bias = reinterpret_cast<float*>(memory);
    const router::Plan plan = router::plan(args, device);
    return Choice{plan.status, plan.grid};
  });
}

TEST(Plans, SseFitsAndCoversItsRows) {
  check_plans(sse_forward_variant, [](Random& random, DType dtype, const Device& device) {
    const SseShape shape = sse_shape(random, dtype);
    const sse::Plan plan = sse::plan(SseForward{.shape = shape, .q = pointer(random)}, device);
    const int64_t piece_width = int64_t{plan.most_loads} * plan.lanes * (plan.vectors ? 16 / size_of(dtype) : 1);
    EXPECT_GE(plan.split.pieces * piece_width, std::max(sse::key_width(shape), sse::value_width(shape)));
    return Choice{plan.status, plan.grid};
  });
  check_plans(sse_backward_variant, [](Random& random, DType dtype, const Device& device) {
    const SseShape shape = sse_shape(random, dtype);
    const sse::Plan plan = sse::plan(SseBackward{.shape = shape, .q = pointer(random)}, device);
    EXPECT_GE(plan.grid.blocks * kWarp / plan.lanes, shape.tokens);
    return Choice{plan.status, plan.grid};
  });
}

TEST(Plans, SseGivesHalfAWarpToRowsThatNeedNoMore) {
  for (const auto& [dtype, lanes] : {std::pair{DType::bf16, sse::kHalfWarp}, {DType::fp32, kWarp}}) {
    const SseShape shape{dtype, false, 100000, 4, 32, 32, 2};
    EXPECT_EQ(sse::plan(SseForward{.shape = shape}, h100()).lanes, lanes);
    EXPECT_EQ(sse::plan(SseBackward{.shape = shape}, h100()).lanes, lanes);
  }
}

TEST(Plans, SseBackwardSharesAWarpAmongShortRows) {
  const auto lanes = [](int width, int partitions) {
    return sse::plan(SseBackward{.shape = {DType::bf16, false, 100000, 1, width, width, partitions}}, h100()).lanes;
  };
  EXPECT_EQ(lanes(32, 4), 4);
  EXPECT_EQ(lanes(64, 4), 8);
  for (const int width : {136, 192, 264, 384}) {
    EXPECT_EQ(lanes(width, 4), sse::kHalfWarp);
    EXPECT_EQ(lanes(width, 64), kWarp);
  }
  for (const int width : {256, 512, 576}) EXPECT_EQ(lanes(width, 4), kWarp);
}

TEST(Plans, SseLeavesNoWarpAShortPiece) {
  const SseShape shape{DType::bf16, false, 8192, 12, 96, 96, 4};
  EXPECT_EQ(sse::plan(SseForward{.shape = shape}, h100()).most_loads, 2);
  EXPECT_EQ(sse::plan(SseBackward{.shape = shape}, h100()).grid.threads, 5 * kWarp);
}

TEST(Plans, SsePrefetchesOnlyForBlocksThatTakeARowAtOnce) {
  const auto ahead = [](int heads) {
    return sse::plan(SseBackward{.shape = {DType::bf16, false, 8192, heads, 128, 128, 4}}, h100()).ahead;
  };
  for (const int heads : {1, 9, 24}) EXPECT_GT(ahead(heads), 0);
  for (const int heads : {25, 96}) EXPECT_EQ(ahead(heads), 0);
}

TEST(Plans, RouterGivesARowOneLaneOnlyIfRowsAreShortAndMany) {
  const auto has_one_lane = [](int64_t rows, int cols) {
    const RouterGate gate{.rows = rows, .cols = cols, .k = 8, .x = memory, .x_stride = cols};
    const RouterForward args{.gate = gate, .bias = reinterpret_cast<float*>(memory), .groups = 1, .groups_kept = 1};
    return router::plan(args, h100()).kernel == router::Plan::Kernel::lane;
  };
  EXPECT_TRUE(has_one_lane(262144, 160));
  EXPECT_FALSE(has_one_lane(262144, 384));
  EXPECT_FALSE(has_one_lane(16384, 160));
}

TEST(Plans, RouterDropsItsBoundsChecksOnlyForFullAlignedRows) {
  const auto full = [](int cols, int groups, int offset) {
    const RouterGate gate{.rows = 16, .cols = cols, .k = 8, .x = memory + offset, .x_stride = cols};
    return router::plan({.gate = gate, .groups = groups, .groups_kept = 1}, h100()).full;
  };
  for (const int cols : {128, 256, 1024}) EXPECT_TRUE(full(cols, 8, 0));
  EXPECT_FALSE(full(256, 8, 2));
  EXPECT_FALSE(full(160, 8, 0));
  EXPECT_FALSE(full(192, 3, 0));
}

}  // namespace
}  // namespace warpgauge
