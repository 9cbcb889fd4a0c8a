#include <gtest/gtest.h>

#include <numeric>
#include <span>

#include "harness/check/buffers.h"
#include "harness/device/backend.h"
#include "operators/operators.h"
#include "reference/softmax.h"
#include "reference/sse.h"
#include "reference/topk.h"

namespace warpgauge {
namespace {

using harness::Part;
using reference::Matrix;

// Holds `gradient` against central differences of `loss` in each of `values`.
void expect_gradient(std::span<double> values, const double* gradient, const std::function<double()>& loss) {
  constexpr double kStep = 1e-6;
  for (size_t at = 0; at < values.size(); ++at) {
    const double original = values[at];
    values[at] = original + kStep;
    const double above = loss();
    values[at] = original - kStep;
    const double below = loss();
    values[at] = original;
    ASSERT_NEAR(gradient[at], (above - below) / (2 * kStep), 1e-6) << "at " << at;
  }
}

void expect_gradient(Matrix& values, const Matrix& gradient, const std::function<double()>& loss) {
  expect_gradient({values.data(), static_cast<size_t>(values.size())}, gradient.data(), loss);
}

Part generated(const std::string& op, const harness::Numbers& axes) {
  static const harness::Operators operators = operators::all_operators();
  Part part{make_case(find_operator(operators, op), axes, harness::Element::fp32, 1)};
  harness::Backend& host = harness::host_backend();
  part.read_inputs(host, harness::views_of(drawn_inputs(host, part, harness::Draw::own)));
  return part;
}

TEST(Reference, SoftmaxTreatsInfinitiesAsPyTorchDoes) {
  const Matrix y = reference::softmax(
      Matrix{{-HUGE_VAL, 0, 0}, {-HUGE_VAL, -HUGE_VAL, -HUGE_VAL}, {HUGE_VAL, 0, 0}, {0, std::nan(""), 0}});
  EXPECT_EQ(Matrix(y.row(0)), (Matrix{{0, 0.5, 0.5}}));
  EXPECT_TRUE(y.bottomRows(3).array().isNaN().all());
}

TEST(Reference, TopkRanksNanFirstAndTiesByLowerIndex) {
  EXPECT_EQ(reference::top_columns(Matrix{{-1, -0.0, 0, HUGE_VAL, -std::nan("")}}, 3), (reference::Indices{{1, 3, 4}}));
}

TEST(Reference, RoutingIsStableAndSkipsUnusedEntries) {
  const reference::Routing tables = reference::routing(reference::Indices{{2, 0}, {-1, -1}, {0, 2}}, 3);
  EXPECT_EQ(tables.col_sum, (std::vector<reference::Index>{2, 0, 2}));
  EXPECT_EQ(tables.col_sorted, (std::vector<reference::Index>{1, 4, 0, 5, -1, -1}));
  EXPECT_EQ(tables.row_sorted, (std::vector<reference::Index>{2, 0, -1, -1, 1, 3}));
}

TEST(Reference, SseBackwardMatchesFiniteDifferences) {
  Part problem =
      generated("sse_bwd", {{"tokens", 3}, {"heads", 2}, {"head_dim", 3}, {"value_dim", 2}, {"partitions", 5}});
  const auto matrix = [&](const std::string& name) {
    std::vector<double>& values = problem.values.at(name).values;
    return Eigen::Map<Matrix>(values.data(), 3, std::ssize(values) / 3);
  };
  std::map<std::string, Matrix> in{{"q", matrix("q")},
                                   {"k", matrix("k")},
                                   {"v", matrix("dv_out").leftCols(4)},
                                   {"g", matrix("dg_out").leftCols(6)},
                                   {"e", matrix("dq_out").leftCols(5)}};
  matrix("e_out") = reference::softmax(in["e"]);
  matrix("mask_w") = reference::top_mask(matrix("e_out"), 3);
  matrix("mask_r") = reference::top_mask(matrix("e_out"), 2);
  const auto loss = [&] {
    const Matrix p = reference::softmax(in["e"]);
    const Matrix writers = reference::top_mask(p, 3);
    const auto term = [&](const std::string& name, const Matrix& weights, const Matrix& mask) {
      return reference::expand(in[name], weights, mask).cwiseProduct(matrix("d" + name + "_out")).sum();
    };
    return term("q", p, reference::top_mask(p, 2)) + term("k", p, writers) + term("v", writers, writers) +
           term("g", writers, writers) + p.cwiseProduct(matrix("de_out")).sum();
  };
  const harness::Expectations gradients = problem.op->reference(problem, {});
  for (auto& [name, values] : in) {
    SCOPED_TRACE(name);
    expect_gradient(values,
                    Eigen::Map<const Matrix>(gradients.at("d" + name).want.values.data(), values.rows(), values.cols()),
                    loss);
  }
}

TEST(Reference, Rwkv7UpdatesOnlyTheNamedEntriesOfAPool) {
  const harness::Numbers axes{{"batch", 2}, {"tokens", 1}, {"heads", 1}, {"head_dim", 1}, {"state_type", 2}};
  Part problem = generated("rwkv7_fwd", axes);
  problem.given["slots"] = {harness::Element::int32, harness::Tensor({2}, {-1, 2})};
  for (const auto& [name, value] :
       std::map<std::string, double>{{"r", 2}, {"w", 0}, {"k", 3}, {"v", 7}, {"kk", 1}, {"a", 0.5}})
    problem.values.at(name).values = {value, value};
  problem.values.at("initial_state").values = {10, 20, 30, 40};
  const harness::Expectations expected = problem.op->reference(problem, {});
  EXPECT_EQ(expected.at("final_state").want.values, (std::vector<double>{10, 20, 30 - 15 + 21, 40}));
  EXPECT_EQ(expected.at("o").want.values, (std::vector<double>{0, 72}));
}

TEST(Reference, Rwkv7BackwardMatchesFiniteDifferences) {
  for (const std::string form : {"rwkv7_", "rwkv7_dplr_"}) {
    const harness::Numbers axes{{"tokens", 80},   {"heads", 1},   {"head_dim", 3},  {"value_dim", 2},
                                {"sequences", 2}, {"reverse", 1}, {"scale_pct", 70}};
    const Part backward = generated(form + "bwd", axes);
    Part forward = generated(form + "fwd", axes);
    for (auto& [name, tensor] : forward.values) tensor = backward.values.at(name);
    const auto loss = [&] {
      double sum = 0;
      for (const auto& [name, output] : forward.op->reference(forward, {})) {
        sum = std::inner_product(output.want.values.begin(), output.want.values.end(),
                                 backward.values.at("d" + name).values.begin(), sum);
      }
      return sum;
    };
    for (const auto& [name, gradient] : backward.op->reference(backward, {})) {
      SCOPED_TRACE(form + name);
      expect_gradient(forward.values.at(name.substr(1)).values, gradient.want.values.data(), loss);
    }
  }
}

}  // namespace
}  // namespace warpgauge
