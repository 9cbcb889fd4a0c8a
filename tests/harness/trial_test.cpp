// Whole trials of the reference with a fault planted in its outputs.
#include "harness/run/trial.h"

#include <gtest/gtest.h>

#include "operators/operators.h"

namespace warpgauge::harness {
namespace {

const Operators& all() {
  static const Operators operators = operators::all_operators();
  return operators;
}

Result try_with(const Case& problem, const std::function<void(const Call&)>& fault) {
  const Runner reference = problem.op->implementations.front().prepare(problem);
  Implementation faulty{.name = "faulty", .on_gpu = false};
  faulty.runs([&](const Call& call) {
    reference.run(call);
    fault(call);
    return std::string("faulty");
  });
  Judge judge(problem, std::nullopt);
  Result result;
  Trial{host_backend(), problem, faulty, "", {.once = true}, judge}.run(result);
  return result;
}

// Half of the tensor's largest magnitude is beyond any allowance for cancellation.
void corrupt(const View& view, int64_t position) {
  double largest = 1e-3;
  for (const double value : read_view(view).values)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  const double right = load_element(view.at(position), view.type);
  double wrong = right > 0 ? right - 1 : right + 1;
  if (is_floating(view.type)) wrong = std::isfinite(right) ? right + largest / 2 : 1;
  store_element(view.at(position), view.type, wrong);
}

Case random_case(const Operator& op, Random& random, int64_t fewest_elements, int64_t most_elements) {
  for (int attempt = 0;; ++attempt) {
    std::vector<Point> points = op.sweep(random);
    Point point = points[random.between(0, std::ssize(points) - 1)];
    point.axes.erase("ranks");
    point.axes[Operator::declares(op.axes, "rows") ? "rows" : "heads"] *= random.pick({1, 7, 60}) * (1 + attempt / 100);
    Case problem = make_case(op, point.axes, point.dtype, random.between(1, 1000));
    const bool all_filled =
        std::ranges::all_of(problem.outputs, [](const TensorSpec& spec) { return count_of(spec.shape) > 0; });
    if (all_filled && problem.element_count() >= fewest_elements && problem.element_count() <= most_elements)
      return problem;
  }
}

TEST(Trial, OneWrongElementAnywhereAlwaysFails) {
  Random random(13);
  for (const Operator& op : all()) {
    for (int round = 0; round < 12; ++round) {
      const Case problem = round == 0 ? random_case(op, random, 1 << 21, 1 << 22) : random_case(op, random, 0, 1 << 19);
      const TensorSpec& spec = problem.outputs[random.between(0, std::ssize(problem.outputs) - 1)];
      const int64_t position = random.between(0, count_of(spec.shape) - 1);
      SCOPED_TRACE(op.name + ' ' + problem.label + ' ' + spec.name + ' ' + std::to_string(position));
      // Among keys a few bits apart, the neighbouring expert may be as right.
      const bool has_close_calls = spec.name == "ids" && problem.label.find("bits_apart") != std::string::npos;
      const Result result = try_with(problem, [&](const Call& call) {
        const View& output = call.outputs.at(spec.name).front();
        has_close_calls ? store_element(output.at(position), output.type, -2) : corrupt(output, position);
      });
      EXPECT_EQ(result.outcome, Outcome::fail);
      EXPECT_NE(result.detail.find(spec.name + '['), std::string::npos) << result.detail;
      if (round < 3) {
        EXPECT_EQ(try_with(problem, [](const Call&) {}).outcome, Outcome::pass);
      }
    }
  }
}

void scale(const View& view, double factor) {
  Tensor tensor = read_view(view);
  for (double& value : tensor.values) value *= factor;
  write_view(view, tensor);
}

TEST(Trial, ANormOverManyPartsIsThatOfTheWholeTensor) {
  const Case problem = make_case(find_operator(all(), "sse_bwd"), {{"tokens", 1024}}, Element::fp32, 1);
  const auto with_rows_off = [&](int64_t rows) {
    return try_with(problem, [&](const Call& call) {
      scale(window(call.outputs.at("dv").front(), {0, 0, 0, 0}, {1, rows, 8, 64}), 1 + 3e-5);
    });
  };
  EXPECT_EQ(with_rows_off(64).outcome, Outcome::pass);
  EXPECT_NE(with_rows_off(256).detail.find("T 0..255"), std::string::npos);
}

TEST(Trial, AQuietHeadIsJudgedByItself) {
  Case problem = make_case(find_operator(all(), "rwkv7_fwd"), {{"tokens", 20}, {"heads", 3}}, Element::bf16, 1);
  const auto head = [](const View& view) { return window(view, {0, 0, 1, 0}, {1, 20, 1, 64}); };
  problem.given["r"] = drawn_inputs(host_backend(), problem, Draw::own).at("r");
  scale(head(problem.given["r"].view), 1e-4);
  for (const double factor : {0, -1}) {
    const Result result =
        try_with(problem, [&](const Call& call) { scale(head(call.outputs.at("o").front()), factor); });
    EXPECT_NE(result.detail.find("H 1..1"), std::string::npos) << result.detail;
  }
}

// With k = (1, 1) and r = (1, -1 + 2^-7), o is a 256th of its terms.
TEST(Trial, AResultThatCancelsGetsNoAllowance) {
  Case problem =
      make_case(find_operator(all(), "rwkv7_fwd"),
                {{"tokens", 1}, {"heads", 1}, {"head_dim", 2}, {"value_dim", 64}, {"stateless", 1}}, Element::bf16, 1);
  problem.given["k"] = {Element::bf16, Tensor({1, 1, 1, 2}, {1, 1})};
  problem.given["r"] = {Element::bf16, Tensor({1, 1, 1, 2}, {1, -1 + 0x1p-7})};
  const auto off_by = [&](double factor) {
    return try_with(problem, [&](const Call& call) { scale(call.outputs.at("o").front(), factor); });
  };
  EXPECT_EQ(off_by(1).outcome, Outcome::pass);
  EXPECT_EQ(off_by(1.05).outcome, Outcome::fail);
}

}  // namespace
}  // namespace warpgauge::harness
