#include "operators/operators.h"
#include "operators/router/references.h"
#include "operators/rows.h"

namespace warpgauge::operators {
namespace {

constexpr int64_t kMostCols = 1024;
constexpr int64_t kMostK = 32;
const Names kDense{"rows", "cols"};
const Names kChosen{"rows", "k"};
const Names kScores{"softmax", "sigmoid", "sqrt_softplus"};

// The gates of gpt-oss, Mixtral, Qwen 1.5, 3 and 3 Next, DeepSeek V2, V3 and V4, GLM-4.5 and Kimi K2.
const Numbers kDeepSeekV3{{"cols", 256}, {"k", 8}, {"score", 1}, {"groups", 8}, {"groups_kept", 4}, {"bias", 1}};
const Numbers kKimiK2{{"cols", 384}, {"k", 8}, {"score", 1}, {"bias", 1}};
const Numbers kQwen3Next{{"cols", 512}, {"k", 10}};
const std::vector<Numbers> kModels{
    {{"cols", 128}, {"k", 4}},
    {{"cols", 8}, {"k", 2}},
    {{"cols", 60}, {"k", 4}, {"renormalize", 0}},
    {{"cols", 128}, {"k", 8}},
    kQwen3Next,
    {{"cols", 160}, {"k", 6}, {"groups", 8}, {"groups_kept", 3}, {"renormalize", 0}},
    kDeepSeekV3,
    {{"cols", 256}, {"k", 6}, {"score", 2}, {"bias", 1}},
    {{"cols", 160}, {"k", 8}, {"score", 1}, {"bias", 1}},
    kKimiK2,
};

Point on_rows(int64_t rows, Numbers axes, Element dtype = Element::bf16) {
  axes["rows"] = rows;
  return {axes, dtype};
}

void check_gate(Case& problem) {
  const int64_t cols = problem.size("cols");
  require_range("the number of experts", static_cast<double>(cols), 1, kMostCols);
  const double k =
      problem.parameters.contains("k") ? problem.parameters.at("k") : static_cast<double>(problem.size("k"));
  require_range("k", k, 1, std::min(cols, kMostK));
  problem.derive("k", static_cast<int64_t>(k), "the parameter k");
  require_range("n_rows", problem.parameter("n_rows", 0), 0, problem.size("rows"));
  require_range("renormalize", problem.parameter("renormalize", 1), 0, 1);
  if (!std::isfinite(static_cast<float>(problem.parameter("scale", 1)))) refuse("scale is too large for fp32");
  const reference::Gate gate = gate_of(problem);
  if (gate.groups < 1 || cols % gate.groups != 0)
    refuse("groups is {}, which does not divide the {} experts", gate.groups, cols);
  require_range("groups_kept", static_cast<double>(gate.groups_kept), 1, gate.groups);
  if (const int64_t staying = cols / gate.groups * gate.groups_kept; gate.k > staying)
    refuse("k is {}, but with groups_kept = {} of {} only {} experts stay", gate.k, gate.groups_kept, gate.groups,
           staying);
  check_indices(problem, "ids");
}

void describe_sizes(Case& problem) {
  require_range("k", static_cast<double>(problem.axis("k")), 1, problem.axis("cols"));
  problem.sizes = {{"rows", problem.axis("rows")}, {"cols", problem.axis("cols")}, {"k", problem.axis("k")}};
}

void describe_gate(Case& problem) {
  describe_sizes(problem);
  set_parameters(problem, {"score", "renormalize", "n_rows"});
  if (problem.has_axis("scale_pct")) problem.parameters["scale"] = static_cast<double>(problem.axis("scale_pct")) / 100;
  generate_logits(problem);
}

// The models' gates, and then sizes on both sides of each limit with any score and groups.
std::vector<Point> gate_sweep(Random& random) {
  std::vector<Point> points{on_rows(0, kDeepSeekV3)};
  for (const Numbers& model : kModels) points.insert(points.end(), {on_rows(5, model), on_rows(4500, model)});
  for (const int64_t cols :
       {1, 2, 7, 8, 9, 30, 32, 33, 64, 96, 127, 128, 130, 255, 256, 264, 512, 513, 768, 1023, 1024}) {
    for (const int64_t rows : {int64_t{1}, random.between(2, 70), cols <= 264 ? int64_t{4300} : 130}) {
      int64_t groups = random.between(0, 1) == 0 ? 1 : random.pick({2, 3, 4, 8, 16, 33, 64, cols});
      while (cols % groups != 0) --groups;
      const int64_t kept = random.between(1, groups);
      const int64_t k = std::min(random.pick({1, 2, 3, 4, 6, 8, 9, 16, 17, 32}), cols / groups * kept);
      Point point{{{"rows", rows}, {"cols", cols}, {"k", k}, {"score", random.between(0, 2)}}};
      if (groups > 1) point.axes.insert({{"groups", groups}, {"groups_kept", kept}});
      random.sometimes(point, 2, "bias");
      random.sometimes(point, 3, "renormalize", 0);
      points.push_back(point);
    }
  }
  for (Point& point : points) {
    point.dtype = random.dtype();
    random.sometimes(point, 2, "values", random.between(kTies, kLarge));
    random.sometimes(point, 3, "scale_pct", 250);
    random.sometimes(point, 6, "offset", random.between(1, 7));
    vary_padding_rows(random, point);
  }
  return points;
}

Point realistic_gate(Random& random) {
  const int64_t cols = 8 * random.on_log_scale(4, 128);
  Point point{{{"cols", cols}, {"k", random.on_log_scale(1, 16)}, {"score", random.between(0, 2)}}, random.dtype()};
  point.axes["rows"] = random.count_for_traffic(cols * size_of(point.dtype) + 8 * point.axes["k"]);
  if (random.between(0, 2) == 0) point.axes.insert({{"groups", 8}, {"groups_kept", 4}});
  random.sometimes(point, 2, "bias");
  random.sometimes(point, 4, "renormalize", 0);
  return point;
}

Point without_selection(Point point) {
  for (const char* axis : {"groups", "groups_kept"}) point.axes.erase(axis);
  return point;
}

Operator shared_description(const std::string& name, const std::string& summary) {
  Operator op{.name = name, .family = "router", .summary = summary, .compare_with_copy = true};
  op.axes = {{"rows", "tokens", 4096}, {"cols", "experts", 256}, {"k", "experts that each token selects", 8}};
  op.flops = [](const Case&) { return 0.0; };
  op.declare_kernels({"tuned", "naive"});
  return op;
}

Operator gate_description(const std::string& name, const std::string& summary, const std::vector<Axis>& own_axes) {
  Operator op = shared_description(name, summary);
  op.parameters = {{.name = "score", .kind = Parameter::Kind::choice, .choices = kScores},
                   {"renormalize", Parameter::Kind::flag},
                   {"scale", Parameter::Kind::real}};
  op.axes.push_back({"score", "what turns logits into scores", {}, kScores});
  op.axes.insert(op.axes.end(), own_axes.begin(), own_axes.end());
  op.axes.insert(op.axes.end(), {{"renormalize", "0 leaves the chosen scores undivided"},
                                 {"scale_pct", "the factor on the weights, in percent"},
                                 logits_axis()});
  declare_padding_rows(op);
  op.check = check_gate;
  return op;
}

Operator forward() {
  Operator op = gate_description("router_fwd", "a mixture-of-experts gate: each token's experts and their weights",
                                 {{"groups", "equal runs that the experts fall into"},
                                  {"groups_kept", "groups that a token may choose from"},
                                  {"bias", "1 adds a bias to the scores, for selection only"}});
  op.inputs = {{"x", kDense}, {"bias", {"cols"}, Element::fp32, true}};
  op.outputs = {{"weights", kChosen, Element::fp32}, {"ids", kChosen, Element::int32}};
  op.parameters.insert(op.parameters.begin(), {{"k", Parameter::Kind::integer, true}, {"groups"}, {"groups_kept"}});
  op.describe = [](Case& problem) {
    describe_gate(problem);
    set_parameters(problem, {"k", "groups", "groups_kept"});
    // Of the scores' own size, and with ties among the logits it has ties too.
    const float size = problem.axis("score") == 0 ? 1 / static_cast<float>(problem.size("cols")) : 0.1F;
    if (problem.axis("bias") != 0)
      problem.generate("bias",
                       problem.axis("values") == kTies ? Fill{Fill::Kind::levels, -2.4F, -0.6F} : Fill{.high = size});
  };
  op.choices = {.ties = true, .order = true};
  op.deciding_outputs = [](const Case&) { return Names{"ids"}; };
  op.reference = router_forward_reference;
  op.bytes = [](const Case& problem) { return bytes_reading(problem, valid_rows(problem) * problem.size("cols")); };
  op.sweep = gate_sweep;
  op.realistic = realistic_gate;
  for (const int64_t rows : {16, 262144}) op.standard_cases.push_back(on_rows(rows, {{"cols", 256}, {"k", 8}}));
  for (const int64_t rows : {16, 4096}) op.standard_cases.push_back(on_rows(rows, kDeepSeekV3));
  for (const Numbers& model : kModels) op.standard_cases.push_back(on_rows(262144, model));
  op.standard_cases.insert(op.standard_cases.end(),
                           {on_rows(16, kKimiK2), on_rows(4096, kKimiK2), on_rows(4096, kQwen3Next),
                            on_rows(4096, kDeepSeekV3, Element::fp32), on_rows(4096, kKimiK2, Element::fp32),
                            on_rows(262144, kKimiK2, Element::fp32)});
  return op;
}

Operator backward() {
  Operator op = gate_description("router_bwd", "the gradient of the gate's weights", index_axes());
  op.inputs = {{"x", kDense}, {"ids", kChosen, Element::int32}, {"dweights", kChosen, Element::fp32}};
  op.outputs = {{"dx", kDense}};
  op.parameters.push_back({"unbiased", Parameter::Kind::flag});
  op.axes.push_back({"bias", "1 says that a bias may have chosen the experts"});
  op.describe = [](Case& problem) {
    describe_gate(problem);
    generate_indices(problem, "ids", false);
    problem.generate("dweights");
    // Random experts are as good as the best, unless some logits are far below the others.
    problem.parameters["unbiased"] = problem.axis("bias") == 0 && problem.axis("values") == kNormal ? 1 : 0;
  };
  op.reference = router_backward_reference;
  op.bytes = [](const Case& problem) {
    const reference::Gate gate = gate_of(problem);
    const bool reads_all =
        gate.score == reference::Score::softmax && (!gate.renormalize || problem.parameter("unbiased", 0) == 0);
    return bytes_reading(problem, valid_rows(problem) * problem.size(reads_all ? "cols" : "k"));
  };
  op.sweep = [](Random& random) {
    std::vector<Point> points = gate_sweep(random);
    for (Point& point : points) vary_indices(random, point = without_selection(point));
    return points;
  };
  op.realistic = [](Random& random) { return without_selection(realistic_gate(random)); };
  for (const int model : {0, 2, 6, 7})
    op.standard_cases.emplace_back(without_selection(on_rows(262144, kModels[model]))).axes.erase("bias");
  op.standard_cases.push_back(on_rows(262144, {{"cols", 128}, {"k", 4}, {"bias", 1}}));
  return op;
}

Operator blocks() {
  Operator op = shared_description("router_blocks", "tokens sorted by expert, in whole blocks for a grouped product");
  op.inputs = {{"ids", kChosen, Element::int32}};
  op.outputs = {{"sorted_ids", {"capacity"}, Element::int32},
                {"block_experts", {"blocks"}, Element::int32},
                {"n_padded", {"one"}, Element::int32}};
  op.parameters = {{"n_cols", Parameter::Kind::integer, true}, {"block", Parameter::Kind::integer, true}};
  op.axes.push_back({"block", "tokens in a block", 64});
  for (const Axis& axis : index_axes()) op.axes.push_back(axis);
  op.describe = [](Case& problem) {
    describe_sizes(problem);
    set_parameters(problem, {"block"});
    problem.parameters["n_cols"] = static_cast<double>(problem.axis("cols"));
    generate_indices(problem, "ids", false);
  };
  op.check = [](Case& problem) {
    check_sort(problem, "ids");
    require_range("block", problem.parameters.at("block"), 1, INT32_MAX);
    const auto block = static_cast<int64_t>(problem.parameters.at("block"));
    const int64_t count = reference::block_count(problem.size("entries"), problem.size("cols"), block);
    require_range("the size of all blocks", static_cast<double>(count * block), 0, INT32_MAX);
    problem.sizes.insert({{"blocks", count}, {"capacity", count * block}, {"one", 1}});
  };
  op.choices = {.order = true};
  op.deciding_outputs = [](const Case& problem) { return problem.allow.order ? Names{"sorted_ids"} : Names{}; };
  op.reference = router_blocks_reference;
  op.realistic = realistic_sort;
  op.sweep = [](Random& random) {
    std::vector<Point> points{{{{"rows", 0}, {"block", 1}}}, {{{"rows", 0}, {"cols", 1500}}}};
    for (const int64_t cols : {1, 8, 60, 256, 257, 1024, 1025, 2100}) {
      for (const int64_t entries : {1, 256, 257, 1024, 1025, 2048, 2049, 40000}) {
        const int64_t k = entries % 8 == 0 ? std::min<int64_t>(cols, 8) : 1;
        Point point{{{"rows", entries / k}, {"cols", cols}, {"k", k}, {"block", random.pick({1, 3, 16, 64, 128})}}};
        random.sometimes(point, 5, "offset", random.between(1, 3));
        vary_indices(random, point);
        points.push_back(point);
      }
    }
    return points;
  };
  for (const int64_t rows : {16, 128, 4096, 262144})
    op.standard_cases.push_back(on_rows(rows, {{"cols", 256}, {"k", 8}, {"block", 64}}));
  return op;
}

}  // namespace

void add_router(Operators& operators) {
  add_operator(operators, forward());
  add_operator(operators, backward());
  add_operator(operators, blocks());
}

}  // namespace warpgauge::operators
