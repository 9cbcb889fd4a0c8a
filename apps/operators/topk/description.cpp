#include <algorithm>

#include "operators/operators.h"
#include "operators/topk/references.h"

namespace warpgauge::operators {
namespace {

constexpr int64_t kMostCols = 32767;
const std::vector<std::string> kDense{"rows", "cols"};
const std::vector<std::string> kSelected{"rows", "k"};
const std::vector<std::pair<int64_t, int64_t>> kRouters{{32, 4},  {128, 4}, {128, 8},  {160, 6},
                                                        {256, 8}, {384, 8}, {512, 10}, {896, 16}};

// In the order of the `values` axis.
const std::vector<Fill> kLogits{
    {},
    {Fill::Kind::levels, -1.4F, 0.6F},
    {Fill::Kind::uniform, 1, 1.000002F},
    {.rare_share = 0.97F, .rare_value = kMinusInfinity},
    {.rare_share = 0.05F, .rare_value = -kNan},
};

void check_indices(const Case& problem, int64_t rows_in_use, bool for_routing) {
  if (!problem.given.contains("y_indx")) return;
  const int64_t k = problem.size("k");
  const Packed& indices = problem.given.at("y_indx");
  std::vector<int64_t> last_row_of(problem.size("cols"), -1);
  for (int64_t at = 0; at < indices.count(); ++at) {
    const auto col = static_cast<int64_t>(indices[at]);
    if (col == -1 && (for_routing || at / k >= rows_in_use)) continue;
    if (col < 0 || col >= problem.size("cols"))
      refuse("y_indx[{}, {}] is {}, which is out of range for {} columns", at / k, at % k, col, problem.size("cols"));
    if (at / k < rows_in_use && std::exchange(last_row_of[col], at / k) == at / k)
      refuse("y_indx repeats the index {} in row {}", col, at / k);
  }
}

void check_k(double k, int64_t cols) {
  require_range("the number of columns", static_cast<double>(cols), 1, kMostCols);
  if (k < 1 || k > static_cast<double>(cols))
    refuse("k is {}, but must be from 1 to the number of columns, {}", k, cols);
}

void check(Case& problem) {
  const double k =
      problem.parameters.contains("k") ? problem.parameters.at("k") : static_cast<double>(problem.size("k"));
  check_k(k, problem.size("cols"));
  problem.derive("k", static_cast<int64_t>(k), "the parameter k");
  problem.derive("words", (problem.size("cols") + 31) / 32, "");
  require_range("n_rows", problem.parameter("n_rows", 0), 0, problem.size("rows"));
  check_indices(problem, valid_rows(problem), false);
}

void describe_sizes(Case& problem, int64_t ranks = 1) {
  check_k(static_cast<double>(problem.axis("k")), problem.axis("cols"));
  problem.sizes = {{"rows", problem.axis("rows") * ranks}, {"cols", problem.axis("cols")}, {"k", problem.axis("k")}};
}

void describe_rows(Case& problem, int64_t ranks = 1) {
  require_range("ranks", static_cast<double>(ranks), 1, 8);
  describe_sizes(problem, ranks);
  for (const char* name : {"apply_softmax", "n_rows"}) {
    if (problem.has_axis(name)) problem.parameters[name] = static_cast<double>(problem.axis(name));
  }
  require_range("apply_softmax", problem.parameter("apply_softmax", 1), 0, 1);
}

// No input of a padding row is needed, and of x only `x_columns` in each other row.
double bytes_reading(const Case& problem, int64_t x_columns) {
  double bytes = every_tensor_once(problem);
  for (const TensorSpec& spec : problem.inputs) {
    const int64_t read = valid_rows(problem) * (spec.name == "x" ? x_columns : spec.shape[1]);
    bytes -= static_cast<double>((count_of(spec.shape) - read) * size_of(spec.type));
  }
  return bytes;
}

Fill indices_of(const Case& problem, bool ascending) {
  return {Fill::Kind::distinct, ascending ? 0.0F : 1.0F, static_cast<float>(problem.size("cols"))};
}

std::vector<Point> sweep(Random& random, const std::function<void(Point&)>& vary) {
  std::vector<std::pair<int64_t, int64_t>> shapes = kRouters;
  for (const int64_t cols : {1,  2,   7,   8,   9,   31,   32,   33,   40,   60,   64,    65,
                             72, 136, 255, 257, 264, 1023, 1024, 1025, 2056, 4104, 16384, 32767}) {
    for (const int64_t k : {random.pick({1, 2, 3, 4}), random.pick({5, 8, 9, 16}), random.pick({17, 32}),
                            random.pick({33, 64, 100, 255})}) {
      if (std::ranges::count(shapes, std::pair(cols, std::min(k, cols))) == 0)
        shapes.emplace_back(cols, std::min(k, cols));
    }
  }
  std::vector<Point> points{{{{"rows", 0}, {"cols", 16}, {"k", 2}}}};
  for (const auto& [cols, k] : shapes) {
    const int64_t rows =
        cols <= 264 && k <= 8 ? random.pick({1, 33, 131, 9001, 70001}) : random.pick({1, 7, cols < 2000 ? 300 : 19});
    Point point{{{"rows", rows}, {"cols", cols}, {"k", k}}, random.dtype()};
    random.sometimes(point, 5, "offset", random.between(1, 7));
    vary(point);
    points.push_back(point);
  }
  return points;
}

void vary_rows(Random& random, Point& point) {
  random.sometimes(point, 4, "in_padding", random.pick({1, 8}));
  random.sometimes(point, 4, "apply_softmax", 0);
  random.sometimes(point, 4, "n_rows", random.between(0, point.axes.at("rows")));
  if (point.axes.contains("n_rows")) random.sometimes(point, 2, "n_rows_on_device");
}

Operator shared_description(const std::string& name, const std::string& summary) {
  Operator op{.name = name, .family = "topk", .summary = summary, .compare_with_copy = true};
  op.axes = {{"rows", "tokens", 4096}, {"cols", "experts", 128}, {"k", "experts that each token selects", 4}};
  op.flops = [](const Case&) { return 0.0; };
  for (const auto& [cols, k] : kRouters) op.standard_cases.push_back({{{"rows", 262144}, {"cols", cols}, {"k", k}}});
  for (const int64_t rows : {8192, 128}) op.standard_cases.push_back({{{"rows", rows}, {"cols", 128}, {"k", 4}}});
  op.standard_cases.push_back({{{"rows", 4096}, {"cols", 16384}, {"k", 32}}});
  op.declare_kernels({"tuned", "naive", "cub"});
  return op;
}

Operator row_wise_description(const std::string& name, const std::string& summary) {
  Operator op = shared_description(name, summary);
  op.parameters = {{"apply_softmax", Parameter::Kind::flag}, {"n_rows"}};
  op.axes.insert(op.axes.end(), {{"apply_softmax", "0 leaves the selected values as they are"},
                                 {"n_rows", "rows that are not padding"},
                                 {"n_rows_on_device", "1 passes n_rows in device memory"},
                                 {"in_padding", "unused elements after each input row"}});
  op.independent = {"rows"};
  op.check = check;
  op.narrow = [](Case& part, const Numbers& origin) {
    if (!part.parameters.contains("n_rows")) return;
    part.parameters["n_rows"] = std::clamp(part.parameters["n_rows"] - static_cast<double>(origin.at("rows")), 0.0,
                                           static_cast<double>(part.size("rows")));
  };
  op.standard_cases.push_back({{{"rows", 262144}, {"cols", 256}, {"k", 8}}, Element::fp32});
  return op;
}

Operator forward() {
  Operator op = row_wise_description("topk_fwd", "the k largest of each row, their softmax and a bitmatrix");
  op.inputs = {{"x", kDense}, {"y_indx", kSelected, Element::int16, true}};
  op.outputs = {
      {"y_vals", kSelected}, {"y_indx", kSelected, Element::int16}, {"bitmatrix", {"rows", "words"}, Element::uint32}};
  op.parameters.insert(op.parameters.begin(), {"k", Parameter::Kind::integer, true});
  op.axes.insert(op.axes.end(),
                 {{"given_indices", "1 supplies the indices"},
                  {"ranks", "all-gather among this many ranks, each with `rows` rows"},
                  {"transport", "how ranks on separate GPUs exchange rows", {}, {"mapped", "nccl"}},
                  {"values", "the kind of input", {}, {"normal", "ties", "bits_apart", "masked", "some_nan"}}});
  op.describe = [](Case& problem) {
    describe_rows(problem, problem.axis("ranks", 1));
    problem.parameters["k"] = static_cast<double>(problem.axis("k"));
    problem.generate("x", kLogits.at(problem.axis("values"))).padding = problem.axis("in_padding");
    if (problem.axis("given_indices") != 0) problem.generate("y_indx", indices_of(problem, false));
  };
  op.arrange = [](Case& problem) {
    problem.output("bitmatrix").transposed = true;
    problem.output("bitmatrix").padding = -problem.size("rows") & 31;
    for (TensorSpec& output : problem.outputs) output.copies = static_cast<int>(problem.axis("ranks", 1));
  };
  op.choices = {.ties = true, .order = true};
  op.deciding_outputs = [](const Case& problem) {
    const bool may_choose = (problem.allow.ties || problem.allow.order) && problem.find_input("y_indx") == nullptr;
    return may_choose ? Names{"y_vals", "y_indx", "bitmatrix"} : Names{};
  };
  op.reference = topk_forward_reference;
  op.bytes = [](const Case& problem) {
    return bytes_reading(problem, problem.size(problem.find_input("y_indx") == nullptr ? "cols" : "k"));
  };
  op.sweep = [](Random& random) {
    return sweep(random, [&](Point& point) {
      vary_rows(random, point);
      point.axes["values"] = random.pick({0, 0, 1, 1, 1, 2, 3, 4});
      random.sometimes(point, 8, "given_indices");
      random.sometimes(point, 8, "ranks", random.pick({2, 8}));
    });
  };
  for (const int64_t ranks : {2, 8})
    op.standard_cases.push_back({{{"rows", 8200}, {"cols", 128}, {"k", 4}, {"ranks", ranks}}});
  return op;
}

Operator backward() {
  Operator op = row_wise_description("topk_bwd", "the gradient of top-k's values");
  op.inputs = {{"x", kDense}, {"y_indx", kSelected, Element::int16}, {"dy_vals", kSelected}};
  op.outputs = {{"dx", kDense}};
  op.describe = [](Case& problem) {
    describe_rows(problem);
    problem.generate("x").padding = problem.axis("in_padding");
    problem.generate("y_indx", indices_of(problem, true));
    problem.generate("dy_vals");
  };
  op.reference = topk_backward_reference;
  op.bytes = [](const Case& problem) {
    return bytes_reading(problem, problem.parameter("apply_softmax", 1) != 0 ? problem.size("k") : 0);
  };
  op.sweep = [](Random& random) { return sweep(random, [&](Point& point) { vary_rows(random, point); }); };
  return op;
}

Operator routing() {
  Operator op = shared_description("topk_routing", "dispatch tables: selections sorted by expert");
  op.inputs = {{"y_indx", kSelected, Element::int16}};
  op.outputs = {{"col_sum", {"cols"}, Element::int32},
                {"col_sorted_indx", {"entries"}, Element::int32},
                {"row_sorted_indx", {"entries"}, Element::int32}};
  op.parameters = {{"n_cols", Parameter::Kind::integer, true}};
  op.axes.push_back({"unused_pct", "share of indices that are -1"});
  op.describe = [](Case& problem) {
    describe_sizes(problem);
    problem.parameters["n_cols"] = static_cast<double>(problem.axis("cols"));
    Fill& fill = problem.generate("y_indx", indices_of(problem, false)).fill;
    fill.rare_share = static_cast<float>(problem.axis("unused_pct")) / 100;
    fill.rare_value = -1;
  };
  op.check = [](Case& problem) {
    require_range("n_cols", problem.parameters.at("n_cols"), 1, kMostCols);
    problem.sizes["cols"] = static_cast<int64_t>(problem.parameters.at("n_cols"));
    problem.sizes["entries"] = problem.size("rows") * problem.size("k");
    require_range("rows times k", static_cast<double>(problem.size("entries")), 0, INT32_MAX);
    check_indices(problem, problem.size("rows"), true);
  };
  op.choices = {.order = true};
  op.deciding_outputs = [](const Case& problem) {
    return problem.allow.order ? Names{"col_sorted_indx", "row_sorted_indx"} : Names{};
  };
  op.reference = topk_routing_reference;
  op.sweep = [](Random& random) {
    return sweep(random, [&](Point& point) { random.sometimes(point, 3, "unused_pct", random.pick({10, 100})); });
  };
  // The sort cannot be checked in parts, so its cases stay small.
  for (Point& point : op.standard_cases) point.axes["rows"] = std::min<int64_t>(point.axes["rows"], 65536);
  op.standard_cases.push_back({{{"rows", 262144}, {"cols", 256}, {"k", 8}}});
  return op;
}

}  // namespace

void add_topk(Operators& operators) {
  add_operator(operators, forward());
  add_operator(operators, backward());
  add_operator(operators, routing());
}

}  // namespace warpgauge::operators
