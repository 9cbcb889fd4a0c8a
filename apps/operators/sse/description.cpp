#include "reference/sse.h"

#include <algorithm>

#include "operators/operators.h"
#include "operators/selection.h"
#include "reference/softmax.h"

namespace warpgauge::operators {
namespace {

constexpr int64_t kMostPartitions = 256;
const std::vector<std::string> kKeys{"B", "T", "H", "K"};
const std::vector<std::string> kValues{"B", "T", "H", "V"};
const std::vector<std::string> kExpandedKeys{"B", "T", "N*H", "K"};
const std::vector<std::string> kExpandedValues{"B", "T", "N*H", "V"};
const std::vector<std::string> kGates{"B", "T", "H", "G"};
const std::vector<std::string> kExpandedGates{"B", "T", "N*H", "G"};
const std::vector<std::string> kRouter{"B", "T", "N"};

enum Values { kNormal, kTies, kSomeNan };

Matrix by_token(const Part& problem, const std::string& name) { return to_matrix(problem.values.at(name), 2); }

double token_count(const Case& problem) { return static_cast<double>(problem.size("B") * problem.size("T")); }

// Of one token and partition.
double row_bytes(const Case& problem, const std::string& width) {
  return static_cast<double>(problem.size("H") * problem.size(width) * size_of(problem.dtype));
}

void describe_sizes(Case& problem) {
  problem.sizes = {{"B", problem.axis("batch")},
                   {"T", problem.axis("tokens")},
                   {"H", problem.axis("heads")},
                   {"K", problem.axis("head_dim")},
                   {"V", problem.axis("value_dim", problem.axis("head_dim"))},
                   {"N", problem.axis("partitions")}};
  problem.sizes["G"] = problem.size(problem.axis("g_like_v") != 0 ? "V" : "K");
  problem.sizes["N*H"] = count_of({problem.size("N"), problem.size("H")});
}

Fill data_fill(const Case& problem) {
  return {.rare_share = problem.axis("values") == kSomeNan ? 0.001F : 0, .rare_value = kNan};
}

void generate_router(Case& problem, const std::string& name, const Fill& fill) {
  problem.generate(name, fill).type = problem.axis("fp32_router") != 0 ? Element::fp32 : problem.dtype;
}

std::vector<Point> sweep(Random& random) {
  std::vector<Point> points;
  for (const int64_t tokens : {0, 70001})
    points.push_back({{{"batch", 1}, {"tokens", tokens}, {"heads", 1}, {"head_dim", 8}, {"partitions", 3}}});
  // Around one and two bursts of the forward kernel's prefetching, and around its choices by row width.
  for (const int64_t tokens : {256, 257, 530})
    points.push_back({{{"tokens", tokens}, {"heads", 32}, {"head_dim", 128}, {"value_dim", 8}, {"partitions", 2}}});
  for (const int64_t heads : {16, 17, 32, 33, 64, 65, 97, 129, 224, 225, 290, 420})
    points.push_back({{{"tokens", 3}, {"heads", heads}, {"head_dim", 8}}});
  for (const int64_t partitions : {1, 2, 3, 4, 6, 8, 16, 31, 32, 33, 64, 100, 255, 256}) {
    for (int repeat = 0; repeat < 4; ++repeat) {
      const bool few = partitions <= 8;
      Point point{{{"batch", random.between(1, 2)},
                   {"tokens", random.pick({3, 5, few ? 300 : 7})},
                   {"heads", random.pick({1, 2, few ? 17 : 3})},
                   {"head_dim", random.pick({1, 7, 8, 60, 64, few ? 264 : 16})},
                   {"partitions", partitions},
                   {"writers", random.pick({0, 1, 1, 2, partitions, 300})},
                   {"readers", random.pick({1, 2, 3, partitions})}},
                  random.dtype()};
      random.sometimes(point, 3, "value_dim", random.pick({5, 24, 128}));
      if (point.axes.contains("value_dim")) random.sometimes(point, 2, "g_like_v");
      random.sometimes(point, 3, "fp32_router");
      random.sometimes(point, 5, "offset", random.between(1, 7));
      random.sometimes(point, 2, "values", random.pick({kTies, kSomeNan}));
      points.push_back(point);
    }
  }
  // Halves of a warp: an odd number of tokens, which select different numbers of partitions in each group of 16.
  for (const int64_t partitions : {2, 17, 40})
    points.push_back({{{"tokens", 1201}, {"heads", 4}, {"head_dim", 32}, {"partitions", partitions}, {"readers", 2}}});
  return points;
}

Point realistic(Random& random, bool forward) {
  const int64_t heads = random.pick({4, 8, 12, 16, 20, 24, 32}),
                width = random.pick({32, 48, 64, 80, 96, 128, 192, 256});
  const int64_t partitions = random.on_log_scale(2, 64), selected = random.between(1, 2);
  Point point{{{"batch", 1},
               {"heads", heads},
               {"head_dim", width},
               {"partitions", partitions},
               {"writers", selected},
               {"readers", selected}},
              random.dtype()};
  const int64_t rows = forward ? 4 * (1 + partitions) : 6 + 4 * selected;
  point.axes["tokens"] = random.count_for_traffic(rows * heads * width * size_of(point.dtype));
  return point;
}

Operator shared_description(const std::string& name, const std::string& summary) {
  Operator op{.name = name, .family = "sse", .summary = summary, .independent = {"B", "T"}, .sweep = sweep};
  op.axes = {{"batch", "sequences in the batch", 1},
             {"tokens", "tokens of each sequence", 256},
             {"heads", "heads", 8},
             {"head_dim", "the width K of a head", 64},
             {"partitions", "state partitions", 4},
             {"writers", "partitions that a token writes", 1},
             {"readers", "partitions that a token reads", 1},
             {"value_dim", "the width V of a head, if not K"},
             {"g_like_v", "1 gives g the width V in place of K"},
             {"fp32_router", "1 keeps the router in fp32"},
             {"values", "the kind of input", {}, {"normal", "ties", "some_nan"}}};
  op.flops = [](const Case& problem) { return static_cast<double>(problem.element_count()); };
  for (const auto& [batch, tokens, heads, width, partitions, selected] :
       std::vector<std::array<int64_t, 6>>{{4, 4096, 16, 128, 4, 1},
                                           {4, 4096, 8, 128, 16, 2},
                                           {4, 4096, 16, 64, 8, 1},
                                           {4, 4096, 16, 64, 6, 2},
                                           {64, 1, 16, 128, 4, 1},
                                           {2, 4096, 12, 96, 4, 1},
                                           {2, 4096, 12, 96, 32, 1},
                                           {8, 4096, 32, 128, 2, 1},
                                           {16, 4096, 4, 64, 4, 1},
                                           {32, 4096, 4, 32, 4, 1},
                                           {64, 4096, 2, 32, 4, 1},
                                           {128, 4096, 1, 32, 4, 1}}) {
    op.standard_cases.push_back({{{"batch", batch},
                                  {"tokens", tokens},
                                  {"heads", heads},
                                  {"head_dim", width},
                                  {"partitions", partitions},
                                  {"writers", selected},
                                  {"readers", selected}}});
  }
  op.declare_kernels({"tuned", "naive", "cublas"});
  return op;
}

void check_sizes(Case& problem) {
  require_range("the number of partitions N", static_cast<double>(problem.size("N")), 1, kMostPartitions);
  const bool forward = Operator::declares(problem.op->inputs, "e");
  if (problem.size("G") != problem.size("K") && problem.size("G") != problem.size("V")) {
    refuse("{} has the width {}, which is neither K = {} nor V = {}", forward ? "g" : "dg_out", problem.size("G"),
           problem.size("K"), problem.size("V"));
  }
  problem.derive(
      "N*H", problem.size("N") * problem.size("H"),
      fmt::format("{} has N = {} and q has H = {}", forward ? "e" : "e_out", problem.size("N"), problem.size("H")));
}

Matrix expected_mask(const Part& problem, const Matrix& p, const std::string& count, const Tensors& observed,
                     const std::string& mask) {
  const Index selected = std::min(static_cast<Index>(problem.parameter(count, 0)), p.cols());
  if (!observed.contains(mask)) return reference::top_mask(p, selected);
  const Indices columns = admitted_selection(p, reference::top_columns(p, selected),
                                             marked_columns(to_matrix(observed.at(mask), 2), selected), problem.allow);
  return reference::scatter(Matrix::Ones(p.rows(), selected), columns, p.cols());
}

Expectations forward_reference(const Part& problem, const Tensors& observed) {
  const Element router = problem.find_input("e")->type;
  const Tensor e_out = to_tensor(reference::softmax(by_token(problem, "e")), output_shape(problem, "e_out"));
  const Matrix p = to_matrix(rounded_to(router, observed.contains("e_out") ? observed.at("e_out") : e_out), 2);
  const Matrix writers = expected_mask(problem, p, "num_writer", observed, "mask_w");
  const Matrix readers = expected_mask(problem, p, "num_reader", observed, "mask_r");
  Expectations expected{{"e_out", {.want = e_out, .precision = router}}};
  const auto expect = [&](const std::string& name, const Matrix& want) {
    expected[name].want = to_tensor(want, output_shape(problem, name));
  };
  expect("q_out", reference::expand(by_token(problem, "q"), p, readers));
  expect("k_out", reference::expand(by_token(problem, "k"), p, writers));
  expect("v_out", reference::expand(by_token(problem, "v"), writers, writers));
  expect("g_out", reference::expand(by_token(problem, "g"), writers, writers));
  expect("mask_w", writers);
  expect("mask_r", readers);
  return expected;
}

Operator forward() {
  Operator op = shared_description("sse_fwd", "SSE's softmax, masks and expansion into partitions");
  op.inputs = {
      {"q", kKeys}, {"k", kKeys}, {"v", kValues}, {"g", kGates}, {.name = "e", .axes = kRouter, .may_be_fp32 = true}};
  op.outputs = {{"q_out", kExpandedKeys},
                {"k_out", kExpandedKeys},
                {"v_out", kExpandedValues},
                {"g_out", kExpandedGates},
                {.name = "e_out", .axes = kRouter, .type_of = "e"},
                {"mask_w", kRouter, Element::int32},
                {"mask_r", kRouter, Element::int32}};
  op.parameters = {{"num_writer", Parameter::Kind::integer, true}, {"num_reader", Parameter::Kind::integer, true}};
  op.realistic = [](Random& random) { return realistic(random, true); };
  op.choices = {.ties = true};
  op.deciding_outputs = [](const Case& problem) {
    return problem.allow.ties ? Names{"e_out", "mask_w", "mask_r"} : Names{"e_out"};
  };
  op.bytes = [](const Case& problem) {
    const auto idle = [&](const char* count) { return problem.parameter(count, 0) == 0 ? token_count(problem) : 0; };
    return every_tensor_once(problem) - idle("num_reader") * row_bytes(problem, "K") -
           idle("num_writer") * (row_bytes(problem, "K") + row_bytes(problem, "V") + row_bytes(problem, "G"));
  };
  op.describe = [](Case& problem) {
    describe_sizes(problem);
    problem.parameters = {{"num_writer", problem.axis("writers")}, {"num_reader", problem.axis("readers")}};
    for (const char* name : {"q", "k", "v", "g"}) problem.generate(name, data_fill(problem));
    generate_router(problem, "e",
                    problem.axis("values") == kTies ? Fill{Fill::Kind::levels, 0, 2} : data_fill(problem));
  };
  op.check = [](Case& problem) {
    check_sizes(problem);
    for (const auto& [name, count] : problem.parameters) require_range(name, count, 0, INT32_MAX);
  };
  op.reference = forward_reference;
  return op;
}

Expectations backward_reference(const Part& problem, const Tensors& /*observed*/) {
  const auto input = [&](const std::string& name) { return by_token(problem, name); };
  const Matrix p = input("e_out");
  const Matrix writers = input("mask_w");
  const Matrix readers = input("mask_r");
  Expectations expected;
  const auto expect = [&](const std::string& name, const Matrix& want) {
    expected[name] = {.want = to_tensor(want, output_shape(problem, name)), .scale_is_rms = true};
  };
  expect("dq", reference::expand_backward(input("dq_out"), p, readers));
  expect("dk", reference::expand_backward(input("dk_out"), p, writers));
  expect("dv", reference::expand_backward(input("dv_out"), writers, writers));
  expect("dg", reference::expand_backward(input("dg_out"), writers, writers));
  const Matrix dp = input("de_out") + reference::expand_weights_backward(input("dq_out"), input("q"), readers) +
                    reference::expand_weights_backward(input("dk_out"), input("k"), writers);
  expect("de", reference::softmax_backward(p, dp));
  expected["de"].slack = softmax_gradient(p, dp).slack;  // A peaked router cancels as a peaked softmax does.
  return expected;
}

struct Unselected {
  double partitions = 0;
  double tokens = 0;  // That select none.
};

Unselected unselected(const Case& problem, const std::string& mask, const std::string& axis) {
  const int64_t partitions = problem.size("N");
  if (!problem.given.contains(mask)) {
    return {token_count(problem) * static_cast<double>(std::max<int64_t>(partitions - problem.axis(axis), 0)),
            problem.axis(axis) == 0 ? token_count(problem) : 0};
  }
  const Packed& marks = problem.given.at(mask);
  Unselected total;
  for (int64_t first = 0; first < marks.count(); first += partitions) {
    double selected = 0;
    for (int64_t at = first; at < first + partitions; ++at) selected += marks[at];
    total.partitions += static_cast<double>(partitions) - selected;
    total.tokens += selected == 0 ? 1 : 0;
  }
  return total;
}

// Only the selected partitions of the incoming gradients count, and q and k only beside them.
double backward_bytes(const Case& problem) {
  const Unselected unread = unselected(problem, "mask_r", "readers"),
                   unwritten = unselected(problem, "mask_w", "writers");
  return every_tensor_once(problem) - unwritten.partitions * (row_bytes(problem, "V") + row_bytes(problem, "G")) -
         (unread.partitions + unread.tokens + unwritten.partitions + unwritten.tokens) * row_bytes(problem, "K");
}

void check_backward(Case& problem) {
  check_sizes(problem);
  if (problem.input("de_out").type != problem.input("e_out").type) {
    refuse("de_out is {} but e_out is {}; they must have one type", name_of(problem.input("de_out").type),
           name_of(problem.input("e_out").type));
  }
  for (const char* mask : {"mask_w", "mask_r"}) {
    if (!problem.given.contains(mask)) continue;
    const Packed& marks = problem.given.at(mask);
    const std::string name = std::string("an element of ") + mask;
    for (int64_t at = 0; at < marks.count(); ++at) require_range(name, marks[at], 0, 1);
  }
}

Operator backward() {
  Operator op = shared_description("sse_bwd", "the gradients of sse_fwd");
  op.inputs = {{"q", kKeys},
               {"k", kKeys},
               {.name = "e_out", .axes = kRouter, .may_be_fp32 = true},
               {"mask_w", kRouter, Element::int32},
               {"mask_r", kRouter, Element::int32},
               {"dq_out", kExpandedKeys},
               {"dk_out", kExpandedKeys},
               {"dv_out", kExpandedValues},
               {"dg_out", kExpandedGates},
               {.name = "de_out", .axes = kRouter, .may_be_fp32 = true}};
  op.outputs = {{"dq", kKeys},
                {"dk", kKeys},
                {"dv", kValues},
                {"dg", kGates},
                {.name = "de", .axes = kRouter, .type_of = "e_out"}};
  op.describe = [](Case& problem) {
    describe_sizes(problem);
    for (const char* name : {"q", "k"}) problem.generate(name);
    generate_router(problem, "e_out", {Fill::Kind::probabilities});
    problem.generate("mask_w",
                     {.kind = Fill::Kind::mask, .high = static_cast<float>(problem.axis("writers")), .stream = 1});
    problem.generate("mask_r",
                     {.kind = Fill::Kind::mask, .high = static_cast<float>(problem.axis("readers")), .stream = 1});
    for (const char* name : {"dq_out", "dk_out", "dv_out", "dg_out"}) problem.generate(name, data_fill(problem));
    generate_router(problem, "de_out", {});
  };
  op.realistic = [](Random& random) { return realistic(random, false); };
  op.check = check_backward;
  op.reference = backward_reference;
  op.bytes = backward_bytes;
  return op;
}

}  // namespace

void add_sse(Operators& operators) {
  add_operator(operators, forward());
  add_operator(operators, backward());
}

}  // namespace warpgauge::operators
