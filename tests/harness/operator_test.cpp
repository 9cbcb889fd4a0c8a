// What the operators declare: their names, bytes and FLOPs.
#include <gtest/gtest.h>

#include <set>

#include "operators/operators.h"

namespace warpgauge::harness {
namespace {

const Operators& all() {
  static const Operators operators = operators::all_operators();
  return operators;
}

Case bf16_case(const std::string& op, const Numbers& axes) {
  return make_case(find_operator(all(), op), axes, Element::bf16, 1);
}

struct Work {
  std::string op;
  Numbers axes;
  int bytes;
  int flops;
};

Numbers with(Numbers axes, const Numbers& more) {
  for (const auto& [name, value] : more) axes[name] = value;
  return axes;
}

TEST(Operators, BytesAndFlopsAreThoseWorkedOutByHand) {
  const Numbers matrix{{"rows", 3}, {"cols", 40}};
  const Numbers topk = with(matrix, {{"k", 2}});
  // One token and partition of q, k or g is 2 heads x 4 x 2 = 16 bytes, and of v 12.
  const Numbers sse{{"tokens", 5}, {"heads", 2}, {"head_dim", 4}, {"value_dim", 3}, {"partitions", 6}, {"writers", 2}};
  // 20 token-heads of 8 bytes for each key tensor and 6 for each value tensor. A state is 4 x 12 x 4 = 192 bytes.
  const Numbers rwkv7{{"batch", 2}, {"tokens", 5}, {"heads", 2}, {"head_dim", 4}, {"value_dim", 3}};
  const std::vector<Work> table{
      {"softmax_fwd", matrix, 240 + 240, 480},
      {"softmax_fwd", with(matrix, {{"in_place", 1}, {"in_padding", 9}}), 240 + 240, 480},
      {"softmax_bwd", matrix, 3 * 240, 480},
      {"topk_fwd", topk, 240 + 12 + 12 + 24, 0},
      {"topk_fwd", with(topk, {{"n_rows", 1}}), 80 + 12 + 12 + 24, 0},
      {"topk_fwd", with(topk, {{"given_indices", 1}}), 12 + 12 + 12 + 12 + 24, 0},
      {"topk_fwd", with(topk, {{"ranks", 2}}), 480 + 2 * 96, 0},
      {"topk_bwd", topk, 12 + 12 + 12 + 240, 0},
      {"topk_bwd", with(topk, {{"apply_softmax", 0}, {"n_rows", 1}}), 4 + 4 + 240, 0},
      {"topk_routing", topk, 12 + 160 + 24 + 24, 0},
      {"router_fwd", topk, 240 + 24 + 24, 0},
      {"router_fwd", with(topk, {{"bias", 1}, {"n_rows", 1}}), 80 + 160 + 24 + 24, 0},
      {"router_bwd", topk, 12 + 24 + 24 + 240, 0},
      {"router_bwd", with(topk, {{"renormalize", 0}}), 240 + 24 + 24 + 240, 0},
      {"router_blocks", with(topk, {{"block", 2}}), 24 + 46 * 4 + 23 * 4 + 4, 0},
      {"sse_fwd", with(sse, {{"g_like_v", 1}}), 5 * (56 + 12 + 6 * 56 + 12 + 48), 5 * (28 + 6 + 168 + 18)},
      {"sse_fwd", sse, 5 * (60 + 12 + 6 * 60 + 12 + 48), 5 * (30 + 6 + 180 + 18)},
      {"sse_fwd", with(sse, {{"writers", 0}}), 5 * (16 + 12 + 6 * 60 + 12 + 48), 1170},
      {"sse_bwd", sse, 5 * (32 + 12 + 48 + 16 + 2 * 44 + 12 + 60 + 12), 5 * (16 + 18 + 180 + 6 + 30 + 6)},
      {"sse_bwd", with(sse, {{"writers", 0}}), 5 * (16 + 12 + 48 + 16 + 12 + 60 + 12), 1280},
      {"rwkv7_fwd", rwkv7, 20 * (5 * 8 + 2 * 6) + 2 * 192, 9 * 20 * 12},
      {"rwkv7_fwd", with(rwkv7, {{"in_place", 1}, {"fp32_w", 1}}), 20 * (6 * 8 + 2 * 6) + 2 * 192, 2160},
      {"rwkv7_fwd", with(rwkv7, {{"state_type", 1}}), 20 * (5 * 8 + 2 * 6) + 2 * 96 + 8, 2160},
      {"rwkv7_fwd", with(rwkv7, {{"batch", 1}, {"sequences", 1}, {"tail", 2}}), 6 * (5 * 8 + 6) + 10 * 6 + 2 * 96 + 16,
       1080},
      {"rwkv7_dplr_fwd", with(rwkv7, {{"stateless", 1}}), 20 * (5 * 8 + 2 * 6), 2160},
      {"rwkv7_bwd", rwkv7, 20 * (10 * 8 + 3 * 6) + 3 * 192, 27 * 20 * 12},
      {"rwkv7_dplr_bwd", rwkv7, 20 * (10 * 8 + 3 * 6) + 3 * 192, 6480},
  };
  std::set<std::string> covered;
  for (const Work& work : table) {
    const Case problem = bf16_case(work.op, work.axes);
    EXPECT_EQ(problem.op->bytes(problem), work.bytes) << work.op << ' ' << problem.label;
    EXPECT_EQ(problem.op->flops(problem), work.flops) << work.op << ' ' << problem.label;
    covered.insert(work.op);
  }
  EXPECT_EQ(covered.size(), all().size());
}

TEST(Operators, UndeclaredNamesAreErrors) {
  const Case problem = bf16_case("topk_fwd", {});
  const Call call{.problem = &problem};
  EXPECT_EQ(problem.axis("n_rows", 7), 7);
  EXPECT_EQ(call.in("y_indx"), nullptr);
  EXPECT_THROW(problem.axis("nrows"), std::logic_error);
  EXPECT_THROW(problem.parameter("scale", 1), std::logic_error);
  EXPECT_THROW(problem.find_input("y"), std::logic_error);
  EXPECT_THROW(call.in("y_vals"), std::logic_error);
  EXPECT_THROW(call.out("x"), std::logic_error);
  EXPECT_THROW(bf16_case("topk_fwd", {{"heads", 1}}), std::logic_error);
}

TEST(Operators, RealisticShapesOfSoftmaxAndSseOutgrowEveryCache) {
  Random random(1);
  for (const Operator* op : select_operators(all(), {"softmax", "sse"})) {
    for (int drawn = 0; drawn < 100; ++drawn) {
      const Point point = op->realistic(random);
      const double bytes = op->bytes(make_case(*op, point.axes, point.dtype, 1));
      EXPECT_TRUE(bytes >= 256e6 && bytes < 1.3e9) << op->name << ' ' << case_label(*op, point.axes) << ' ' << bytes;
    }
  }
}

TEST(Operators, EveryStandardAndSweepCaseIsValidAndSizesItsWorkspaces) {
  for (const Operator& op : all()) {
    Random random(1);
    std::vector<Point> points = op.sweep(random);
    points.insert(points.end(), op.standard_cases.begin(), op.standard_cases.end());
    for (int drawn = 0; drawn < 20; ++drawn) points.push_back(op.realistic(random));
    for (const Point& point : points) {
      const Case problem = make_case(op, point.axes, point.dtype, 1);
      EXPECT_GE(op.bytes(problem), 0) << op.name << ' ' << problem.label;
      for (const Implementation& implementation : op.implementations) {
        if (implementation.name != "cub" && implementation.declines(problem).empty()) {
          EXPECT_NO_THROW(implementation.workspace(problem)) << op.name << ' ' << implementation.name;
        }
      }
    }
  }
}

}  // namespace
}  // namespace warpgauge::harness
