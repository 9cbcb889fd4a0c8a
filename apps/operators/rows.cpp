#include "operators/rows.h"

#include <algorithm>

namespace warpgauge::operators {

int64_t valid_rows(const Case& problem) {
  return static_cast<int64_t>(problem.parameter("n_rows", static_cast<double>(problem.size("rows"))));
}

Matrix valid_part(const Part& problem, const std::string& name) {
  return to_matrix(problem.values.at(name), 1).topRows(valid_rows(problem));
}

Tensor with_padding(const Case& problem, const Matrix& valid, double filler) {
  Tensor tensor = to_tensor(valid, {problem.size("rows"), valid.cols()});
  tensor.values.resize(count_of(tensor.shape), filler);
  return tensor;
}

Tensor table_of(const std::vector<Index>& entries) { return {{std::ssize(entries)}, {entries.begin(), entries.end()}}; }

void declare_padding_rows(Operator& op) {
  op.parameters.push_back({"n_rows"});
  op.axes.insert(op.axes.end(), {{"n_rows", "rows that are not padding"},
                                 {"n_rows_on_device", "1 passes n_rows in device memory"},
                                 {"in_padding", "unused elements after each input row"}});
  op.independent = {"rows"};
  op.narrow = [](Case& part, const Numbers& origin) {
    if (!part.parameters.contains("n_rows")) return;
    part.parameters["n_rows"] = std::clamp(part.parameters["n_rows"] - static_cast<double>(origin.at("rows")), 0.0,
                                           static_cast<double>(part.size("rows")));
  };
}

void vary_padding_rows(Random& random, Point& point) {
  random.sometimes(point, 4, "in_padding", random.pick({1, 8}));
  random.sometimes(point, 4, "n_rows", random.between(0, point.axes.at("rows")));
  if (point.axes.contains("n_rows")) random.sometimes(point, 2, "n_rows_on_device");
}

void set_parameters(Case& problem, const Names& axes) {
  for (const std::string& name : axes) {
    if (problem.has_axis(name)) problem.parameters[name] = static_cast<double>(problem.axis(name));
  }
}

double bytes_reading(const Case& problem, int64_t x_elements) {
  double bytes = every_tensor_once(problem);
  for (const TensorSpec& spec : problem.inputs) {
    if (spec.axes.front() != "rows") continue;
    const int64_t read =
        spec.name == "x" ? x_elements : valid_rows(problem) * count_of({spec.shape.begin() + 1, spec.shape.end()});
    bytes -= static_cast<double>((count_of(spec.shape) - read) * size_of(spec.type));
  }
  return bytes;
}

Axis logits_axis() {
  return {"values",
          "the kind of input",
          {},
          {"normal", "ties", "bits_apart", "masked", "some_nan", "sorted", "large", "zipf", "mostly_masked"}};
}

void generate_logits(Case& problem) {
  const std::vector<Fill> fills{
      {},
      {Fill::Kind::levels, -1.4F, 0.6F},
      {Fill::Kind::uniform, 1, 1.000002F},
      {.rare_share = 0.97F, .rare_value = kMinusInfinity},
      {.rare_share = 0.05F, .rare_value = -kNan},
      {Fill::Kind::rising, -3, 3},
      {.high = 12},
      {Fill::Kind::zipf, 20, 2},
      {.rare_share = 0.9999F, .rare_value = kMinusInfinity},
  };
  problem.generate("x", fills.at(problem.axis("values"))).padding = problem.axis("in_padding");
}

std::vector<Axis> index_axes() {
  return {{"unused_pct", "share of given indices that are -1"}, {"repeats", "1 lets a row's given indices repeat"}};
}

void generate_indices(Case& problem, const std::string& name, bool ascending) {
  const auto cols = static_cast<float>(problem.size("cols"));
  require_range("the number of columns of generated indices", cols, 1, 1 << 24);
  Fill fill{Fill::Kind::distinct, ascending ? 0.0F : 1.0F, cols};
  if (problem.axis("repeats") != 0)
    fill = {Fill::Kind::levels, 0, std::min(cols - 1, 2 * static_cast<float>(problem.size("k")))};
  fill.rare_share = static_cast<float>(problem.axis("unused_pct")) / 100;
  fill.rare_value = -1;
  problem.generate(name, fill);
}

void vary_indices(Random& random, Point& point) {
  random.sometimes(point, 3, "unused_pct", random.pick({10, 10, 100}));
  random.sometimes(point, 4, "repeats");
}

void check_indices(const Case& problem, const std::string& name) {
  if (!problem.given.contains(name)) return;
  const int64_t k = problem.size("k");
  const Packed& indices = problem.given.at(name);
  for (int64_t at = 0; at < indices.count(); ++at) {
    const auto col = static_cast<int64_t>(indices[at]);
    if (col < -1 || col >= problem.size("cols"))
      refuse("{}[{}, {}] is {}, which is out of range for {} columns", name, at / k, at % k, col, problem.size("cols"));
  }
}

void check_sort(Case& problem, const std::string& indices) {
  require_range("n_cols", problem.parameters.at("n_cols"), 1, INT16_MAX);
  problem.sizes["cols"] = static_cast<int64_t>(problem.parameters.at("n_cols"));
  problem.sizes["entries"] = problem.size("rows") * problem.size("k");
  require_range("rows times k", static_cast<double>(problem.size("entries")), 0, INT32_MAX);
  check_indices(problem, indices);
}

Point realistic_sort(Random& random) {
  return {{{"rows", random.on_log_scale(1 << 15, 1 << 18)},
           {"cols", 4 * random.on_log_scale(4, 256)},
           {"k", random.between(2, 10)}}};
}

}  // namespace warpgauge::operators
