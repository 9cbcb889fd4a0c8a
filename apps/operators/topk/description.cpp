#include <algorithm>

#include "operators/operators.h"
#include "operators/rows.h"
#include "operators/topk/references.h"

namespace warpgauge::operators {
namespace {

const Names kDense{"rows", "cols"};
const Names kSelected{"rows", "k"};
const std::vector<std::pair<int64_t, int64_t>> kRouters{{32, 4},  {128, 4}, {128, 8},  {160, 6},
                                                        {256, 8}, {384, 8}, {512, 10}, {896, 16}};

Point shape(int64_t rows, int64_t cols, int64_t k, Numbers more = {}, Element dtype = Element::bf16) {
  more.insert({{"rows", rows}, {"cols", cols}, {"k", k}});
  return {more, dtype};
}

Slot index_slot(bool optional = false) {
  const auto type_in = [](const Case& problem) {
    return problem.size("cols") > INT16_MAX || problem.axis("int32_indices") != 0 ? Element::int32 : Element::int16;
  };
  return {.name = "y_indx", .axes = kSelected, .type = Element::int16, .optional = optional, .type_in = type_in};
}

void check_k(double k, int64_t cols) {
  require_range("the number of columns", static_cast<double>(cols), 1, INT32_MAX);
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
  check_indices(problem, "y_indx");
  for (int64_t row = 0; problem.given.contains("lengths") && row < valid_rows(problem); ++row) {
    const double length = problem.given.at("lengths")[row];
    if (length < 0 || length > static_cast<double>(problem.size("cols")))
      refuse("lengths[{}] is {}, but must be from 0 to the number of columns, {}", row, length, problem.size("cols"));
  }
}

void describe_sizes(Case& problem, int64_t ranks = 1) {
  check_k(static_cast<double>(problem.axis("k")), problem.axis("cols"));
  problem.sizes = {{"rows", problem.axis("rows") * ranks}, {"cols", problem.axis("cols")}, {"k", problem.axis("k")}};
}

void describe_rows(Case& problem, int64_t ranks = 1) {
  require_range("ranks", static_cast<double>(ranks), 1, 8);
  describe_sizes(problem, ranks);
  set_parameters(problem, {"apply_softmax", "n_rows"});
  require_range("apply_softmax", problem.parameter("apply_softmax", 1), 0, 1);
}

// They are the same in every draw, so that the bytes are too. Some are at the limits.
void give_lengths(Case& problem) {
  const int64_t cols = problem.size("cols"), k = problem.size("k");
  const Packed lengths(Element::int32, problem.generate("lengths").shape);
  Random random(problem.seed);
  for (int64_t row = 0; row < lengths.count(); ++row) {
    const int64_t length = random.between(0, 3) == 0 ? random.pick({0, k - 1, k, cols}) : random.between(0, cols);
    store_element(lengths.view.at(row), Element::int32, static_cast<double>(length));
  }
  problem.given["lengths"] = lengths;
}

double forward_bytes(const Case& problem) {
  if (problem.find_input("y_indx") != nullptr) return bytes_reading(problem, valid_rows(problem) * problem.size("k"));
  if (problem.find_input("lengths") == nullptr)
    return bytes_reading(problem, valid_rows(problem) * problem.size("cols"));
  double elements = 0;
  for (int64_t row = 0; row < valid_rows(problem); ++row) elements += problem.given.at("lengths")[row];
  return bytes_reading(problem, static_cast<int64_t>(elements));
}

std::vector<Point> sweep(Random& random, int64_t most_cols, const std::function<void(Point&)>& vary) {
  std::vector<std::pair<int64_t, int64_t>> shapes = kRouters;
  for (const int64_t cols : {1,   2,   7,   8,    9,    31,   32,   33,   40,    60,    64,    65,    72,     136,
                             255, 257, 264, 1023, 1024, 1025, 2056, 4104, 16384, 32767, 32768, 50257, 1100008}) {
    for (const int64_t k : {random.pick({1, 2, 3, 4}), random.pick({5, 8, 9, 16}), random.pick({17, 32}),
                            random.pick({33, 64, 100, 255}), random.pick({129, 2048, 2500})}) {
      const bool is_rare = cols > 1 << 20 && k > 4 && k < 129;
      if (cols <= most_cols && !is_rare && std::ranges::count(shapes, std::pair(cols, std::min(k, cols))) == 0)
        shapes.emplace_back(cols, std::min(k, cols));
    }
  }
  std::vector<Point> points{shape(0, 16, 2)};
  for (const auto& [cols, k] : shapes) {
    const int64_t many = cols < 2000 ? 600 : cols <= 4104 ? 140 : 9;
    const int64_t rows = cols <= 264 && k <= 8 ? random.pick({1, 33, 131, 9001, 70001}) : random.pick({1, 7, many});
    Point point = shape(cols > 1 << 20 ? 1 : rows, cols, k, {}, random.dtype());
    random.sometimes(point, 5, "offset", random.between(1, 7));
    random.sometimes(point, 5, "int32_indices");
    vary(point);
    points.push_back(point);
  }
  // A batch that samples from a vocabulary, and is large enough for a block to take each row.
  for (const int64_t cols : {131080, 140001, 151936}) {
    if (cols > most_cols) break;
    points.push_back(shape(48, cols, random.pick({8, 50, 200}), {}, random.dtype()));
    vary(points.back());
  }
  for (const int64_t cols : {12, 124, 255, 1024}) {
    points.push_back(shape(700, cols, random.between(9, std::min<int64_t>(cols, 32)), {}, Element::fp32));
    vary(points.back());
  }
  return points;
}

// Routing among experts, or sampling and sparse attention on wide rows.
Point realistic_selection(Random& random) {
  const bool routes = random.between(0, 1) == 0;
  const int64_t cols = routes ? 4 * random.on_log_scale(8, 256) : 8 * random.on_log_scale(512, 32768);
  const int64_t k = routes ? random.on_log_scale(1, 16) : random.on_log_scale(8, 2048);
  const Element dtype = random.dtype();
  return shape(random.count_for_traffic((cols + 2 * k) * size_of(dtype)), cols, k, {}, dtype);
}

void vary_rows(Random& random, Point& point) {
  vary_padding_rows(random, point);
  random.sometimes(point, 4, "apply_softmax", 0);
}

Operator shared_description(const std::string& name, const std::string& summary) {
  Operator op{.name = name, .family = "topk", .summary = summary, .compare_with_copy = true};
  op.axes = {{"rows", "tokens", 4096}, {"cols", "experts", 128}, {"k", "experts that each token selects", 4}};
  op.flops = [](const Case&) { return 0.0; };
  for (const auto& [cols, k] : kRouters) op.standard_cases.push_back(shape(262144, cols, k));
  op.standard_cases.insert(op.standard_cases.end(), {shape(8192, 128, 4), shape(128, 128, 4), shape(4096, 16384, 32)});
  op.declare_kernels({"tuned", "naive", "cub"});
  return op;
}

void add_index_axes(Operator& op) {
  for (const Axis& axis : index_axes()) op.axes.push_back(axis);
  op.axes.push_back({"int32_indices", "1 makes indices int32, as they always are above 32767 columns"});
}

Operator row_wise_description(const std::string& name, const std::string& summary) {
  Operator op = shared_description(name, summary);
  op.parameters = {{"apply_softmax", Parameter::Kind::flag}};
  op.axes.push_back({"apply_softmax", "0 leaves the selected values as they are"});
  declare_padding_rows(op);
  op.check = check;
  op.realistic = realistic_selection;
  op.standard_cases.push_back(shape(262144, 256, 8, {}, Element::fp32));
  return op;
}

Operator forward() {
  Operator op = row_wise_description("topk_fwd", "the k largest of each row, their softmax and a bitmatrix");
  op.inputs = {{"x", kDense}, index_slot(true), {"lengths", {"rows"}, Element::int32, true}};
  op.outputs = {{"y_vals", kSelected}, index_slot(), {"bitmatrix", {"rows", "words"}, Element::uint32}};
  op.parameters.insert(op.parameters.begin(), {"k", Parameter::Kind::integer, true});
  op.axes.insert(op.axes.end(), {{"given_indices", "1 supplies the indices"},
                                 {"ranks", "all-gather among this many ranks, each with `rows` rows"},
                                 {"transport", "how ranks on separate GPUs exchange rows", {}, {"mapped", "nccl"}},
                                 logits_axis(),
                                 {"lengths", "1 gives each row a length of its own"}});
  add_index_axes(op);
  op.describe = [](Case& problem) {
    describe_rows(problem, problem.axis("ranks", 1));
    set_parameters(problem, {"k"});
    generate_logits(problem);
    if (problem.axis("given_indices") != 0) generate_indices(problem, "y_indx", false);
    if (problem.axis("lengths") != 0) give_lengths(problem);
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
  op.bytes = forward_bytes;
  op.sweep = [](Random& random) {
    return sweep(random, INT32_MAX, [&](Point& point) {
      vary_rows(random, point);
      point.axes["values"] = random.pick(
          {kNormal, kNormal, kTies, kTies, kTies, kBitsApart, kMasked, kSomeNan, kSorted, kZipf, kMostlyMasked});
      random.sometimes(point, 8, "given_indices");
      if (point.axes.contains("given_indices")) vary_indices(random, point);
      if (point.axes.at("cols") < 1 << 20) random.sometimes(point, 8, "ranks", random.pick({2, 8}));
      random.sometimes(point, 6, "lengths");
    });
  };
  const Numbers plain{{"apply_softmax", 0}};
  const auto plain_on = [](int64_t values) { return Numbers{{"apply_softmax", 0}, {"values", values}}; };
  op.standard_cases.insert(op.standard_cases.end(), {shape(8200, 128, 4, {{"ranks", 2}}),
                                                     shape(8200, 128, 4, {{"ranks", 8}}),
                                                     shape(262144, 60, 4),
                                                     shape(262144, 256, 64),
                                                     shape(16, 256, 8),
                                                     shape(4096, 16384, 256, plain),
                                                     shape(4096, 16384, 2048, plain),
                                                     shape(4096, 16384, 2048, {}, Element::fp32),
                                                     shape(2048, 32000, 50),
                                                     shape(64, 32000, 64, plain),
                                                     shape(64, 32000, 2048, plain),
                                                     shape(64, 131072, 2048, plain),
                                                     shape(262144, 31, 4),
                                                     shape(262144, 127, 4),
                                                     shape(262144, 257, 4),
                                                     shape(32768, 2048, 8),
                                                     shape(1024, 4096, 8),
                                                     shape(4096, 512, 8),
                                                     shape(16, 1 << 22, 2048, plain),
                                                     shape(16, 1 << 22, 65536, plain),
                                                     shape(64, 32000, 2048, plain, Element::fp32),
                                                     shape(32, 151936, 50, plain, Element::fp32),
                                                     shape(256, 131072, 2048, plain, Element::fp32),
                                                     shape(32, 151936, 50, plain_on(kZipf), Element::fp32),
                                                     shape(32, 151936, 50, plain_on(kMostlyMasked), Element::fp32),
                                                     shape(256, 131072, 2048, plain_on(kZipf), Element::fp32),
                                                     shape(538165, 124, 11, {}, Element::fp32)});
  return op;
}

Operator backward() {
  Operator op = row_wise_description("topk_bwd", "the gradient of top-k's values");
  op.inputs = {{"x", kDense}, index_slot(), {"dy_vals", kSelected}};
  op.outputs = {{"dx", kDense}};
  add_index_axes(op);
  op.describe = [](Case& problem) {
    describe_rows(problem);
    problem.generate("x").padding = problem.axis("in_padding");
    generate_indices(problem, "y_indx", true);
    problem.generate("dy_vals");
  };
  op.reference = topk_backward_reference;
  op.bytes = [](const Case& problem) {
    return bytes_reading(problem,
                         problem.parameter("apply_softmax", 1) != 0 ? valid_rows(problem) * problem.size("k") : 0);
  };
  op.sweep = [](Random& random) {
    return sweep(random, INT32_MAX, [&](Point& point) {
      vary_rows(random, point);
      vary_indices(random, point);
    });
  };
  op.standard_cases.push_back(shape(4096, 16384, 2048));
  return op;
}

Operator routing() {
  Operator op = shared_description("topk_routing", "dispatch tables: selections sorted by expert");
  op.inputs = {index_slot()};
  op.inputs.front().type_in = [](const Case& problem) {
    return problem.axis("int32_indices") != 0 ? Element::int32 : Element::int16;
  };
  op.outputs = {{"col_sum", {"cols"}, Element::int32},
                {"col_sorted_indx", {"entries"}, Element::int32},
                {"row_sorted_indx", {"entries"}, Element::int32}};
  op.parameters = {{"n_cols", Parameter::Kind::integer, true}};
  add_index_axes(op);
  op.describe = [](Case& problem) {
    describe_sizes(problem);
    problem.parameters["n_cols"] = static_cast<double>(problem.axis("cols"));
    generate_indices(problem, "y_indx", false);
  };
  op.check = [](Case& problem) { check_sort(problem, "y_indx"); };
  op.choices = {.order = true};
  op.deciding_outputs = [](const Case& problem) {
    return problem.allow.order ? Names{"col_sorted_indx", "row_sorted_indx"} : Names{};
  };
  op.reference = topk_routing_reference;
  op.realistic = realistic_sort;
  op.sweep = [](Random& random) {
    return sweep(random, INT16_MAX, [&](Point& point) { vary_indices(random, point); });
  };
  // The sort cannot be checked in parts, so its cases stay small.
  for (Point& point : op.standard_cases) point.axes["rows"] = std::min<int64_t>(point.axes["rows"], 65536);
  op.standard_cases.insert(op.standard_cases.end(), {shape(262144, 256, 8), shape(16, 256, 8), shape(128, 256, 8)});
  return op;
}

}  // namespace

void add_topk(Operators& operators) {
  add_operator(operators, forward());
  add_operator(operators, backward());
  add_operator(operators, routing());
}

}  // namespace warpgauge::operators
