#include "reference/softmax.h"

#include "operators/operators.h"
#include "operators/support.h"

namespace warpgauge::operators {
namespace {

const std::vector<std::string> kMatrix{"rows", "cols"};

// In the order of the `values` axis.
const std::vector<Fill> kLogits{
    {.high = 2},
    {.high = 2, .rare_share = 0.97F, .rare_value = kMinusInfinity},
    {.low = 1000, .high = 30},
    {.high = 2, .rare_share = 0.001F, .rare_value = kNan},
};

void arrange(Case& problem) {
  TensorSpec& output = problem.outputs.front();
  for (TensorSpec& input : problem.inputs) input.padding = problem.axis("in_padding");
  output.padding = problem.axis("out_padding");
  if (problem.axis("in_place") != 0) output.overwrites = problem.inputs.back().name;
}

std::vector<Point> sweep(Random& random, bool forward) {
  std::vector<int64_t> widths{0, 1, 2, 3, 7, 1000, 50257, 151936, 1100003};
  // Dispatch boundaries are powers of two in bytes, so this meets each from both sides in every type.
  for (int64_t power = 8; power <= 1 << 19; power *= 2)
    widths.insert(widths.end(), {power - 1, power, power, power + 1, power + 8});
  std::vector<Point> points{{{{"rows", 0}, {"cols", 16}}}, {{{"rows", 70001}, {"cols", 24}}}};
  // Enough dense rows to be taken in tiles, with each count of lanes for a row.
  for (const int64_t cols : {1, 17, 41, 127, 197, 577, 1279}) {
    Point point{{{"rows", 1200000 / cols + 1}, {"cols", cols}}, random.dtype()};
    random.sometimes(point, 3, "in_place");
    if (forward) random.sometimes(point, 2, "values", random.between(1, 3));
    points.push_back(point);
  }
  for (const int64_t cols : widths) {
    const int64_t rows = cols <= 4096 ? random.pick({1, 9, 37}) : random.pick({1, 2, cols <= 70000 ? 140 : 9});
    Point point{{{"rows", rows}, {"cols", cols}}, random.dtype()};
    random.sometimes(point, 4, "in_padding", random.pick({1, 8, 47}));
    random.sometimes(point, 4, "out_padding", random.pick({3, 8}));
    random.sometimes(point, 4, "offset", random.between(1, 7));
    random.sometimes(point, 4, "in_place");
    if (forward) random.sometimes(point, 3, "values", random.between(1, 3));
    points.push_back(point);
  }
  return points;
}

Point realistic(Random& random, bool forward) {
  const int64_t multiple = random.pick({1, 8, 64});
  const int64_t cols = (random.on_log_scale(16, 1 << 18) + multiple - 1) / multiple * multiple;
  const Element dtype = random.dtype();
  return {{{"rows", random.count_for_traffic((forward ? 2 : 3) * cols * size_of(dtype))}, {"cols", cols}}, dtype};
}

Operator shared_description(bool forward) {
  Operator op{.family = "softmax", .independent = {"rows"}, .flattens_leading_axes = true, .arrange = arrange};
  op.axes = {{"rows", "rows of the matrix", 4096},
             {"cols", "columns of the matrix", 4096},
             {"in_padding", "unused elements after each input row"},
             {"out_padding", "unused elements after each output row"},
             {"in_place", "1 writes the output over an input"}};
  op.flops = [](const Case& problem) { return 4.0 * static_cast<double>(problem.size("rows") * problem.size("cols")); };
  op.sweep = [forward](Random& random) { return sweep(random, forward); };
  op.realistic = [forward](Random& random) { return realistic(random, forward); };
  for (const int64_t cols : {128, 1024, 4096, 32768, 50257, 131072, 262144})
    op.standard_cases.push_back({{{"rows", (1 << 28) / cols}, {"cols", cols}}});
  for (const int64_t cols : {4096, 131072})
    op.standard_cases.push_back({{{"rows", (1 << 28) / cols}, {"cols", cols}}, Element::fp32});
  op.standard_cases.push_back({{{"rows", 65536}, {"cols", 4096}}, Element::fp16});
  op.standard_cases.push_back({{{"rows", 8000000}, {"cols", 17}}});
  op.standard_cases.push_back({{{"rows", 2000000}, {"cols", 77}}});
  op.declare_kernels({"tuned", "naive", "cublas"});
  return op;
}

Operator forward() {
  Operator op = shared_description(true);
  op.name = "softmax_fwd";
  op.summary = "softmax over the last axis";
  op.inputs = {{"x", kMatrix}};
  op.outputs = {{"y", kMatrix}};
  op.axes.push_back({"values", "the kind of input", {}, {"normal", "masked", "large", "some_nan"}});
  op.describe = [](Case& problem) {
    problem.sizes = {{"rows", problem.axis("rows")}, {"cols", problem.axis("cols")}};
    problem.generate("x", kLogits.at(problem.axis("values")));
  };
  op.reference = [](const Part& problem, const Tensors&) -> Expectations {
    const Tensor& x = problem.values.at("x");
    return {{"y", {.want = to_tensor(reference::softmax(to_matrix(x)), x.shape), .slice_axes = {0}}}};
  };
  for (const int64_t rows : {1, 32}) op.standard_cases.push_back({{{"rows", rows}, {"cols", 151936}}, Element::fp32});
  for (const auto& [rows, cols] : {std::pair{1000000, 197}, {200000, 1025}, {24000, 8200}, {64, 128256}})
    op.standard_cases.push_back({{{"rows", rows}, {"cols", cols}}});
  return op;
}

Operator backward() {
  Operator op = shared_description(false);
  op.name = "softmax_bwd";
  op.summary = "the gradient of softmax, from its output";
  op.inputs = {{"y", kMatrix}, {"dy", kMatrix}};
  op.outputs = {{"dx", kMatrix}};
  op.describe = [](Case& problem) {
    problem.sizes = {{"rows", problem.axis("rows")}, {"cols", problem.axis("cols")}};
    problem.generate("y", {Fill::Kind::probabilities});
    problem.generate("dy");
  };
  op.reference = [](const Part& problem, const Tensors&) -> Expectations {
    const Matrix dy = to_matrix(problem.values.at("dy"));
    return {{"dx", softmax_gradient(to_matrix(problem.values.at("y")), dy)}};
  };
  return op;
}

}  // namespace

void add_softmax(Operators& operators) {
  add_operator(operators, forward());
  add_operator(operators, backward());
}

}  // namespace warpgauge::operators
