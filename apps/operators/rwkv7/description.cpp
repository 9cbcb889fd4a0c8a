#include <algorithm>

#include "operators/operators.h"
#include "operators/rwkv7/heads.h"

namespace warpgauge::operators {
namespace {

constexpr int64_t kLargestHead = 256;
constexpr int64_t kMostTokens = INT32_MAX - 1024;
constexpr float kStrongestTrainedDecay = -0.6065F;
const std::vector<std::string> kKeys{"B", "T", "H", "K"};
const std::vector<std::string> kValues{"B", "T", "H", "V"};
const std::vector<std::string> kStates{"sequences", "H", "K", "V"};

enum Values { kTrained, kSlowDecay, kStrongDecay, kMixedDecay, kMinusInfDecay, kRepeatedKeys, kFastDecay };

Fill decay_fill(int64_t values) {
  switch (values) {
    case kSlowDecay:
      return {Fill::Kind::sigmoid, 0, -1e-4F};
    case kStrongDecay:
      return {Fill::Kind::uniform, -30, -5};
    case kMixedDecay:
      return {Fill::Kind::sigmoid, 0, kStrongestTrainedDecay, 0.005F, -30};
    case kMinusInfDecay:
      return {Fill::Kind::sigmoid, 0, kStrongestTrainedDecay, 0.0005F, kMinusInfinity};
    case kFastDecay:
      return {Fill::Kind::uniform, -3.5F, -2};
    default:
      return {Fill::Kind::sigmoid, 0, kStrongestTrainedDecay};
  }
}

// Cuts crowd towards the start, so lengths are very uneven, and some may be 0.
Tensor uneven_bounds(int64_t sequences, int64_t tokens) {
  require_range("sequences", static_cast<double>(sequences), 1, 1 << 24);
  Tensor bounds({sequences + 1});
  for (int64_t at = 1; at < sequences; ++at)
    bounds.values[at] = std::floor(std::pow(unit_interval(scramble(at)), 3) * static_cast<double>(tokens));
  bounds.values.back() = static_cast<double>(tokens);
  std::ranges::sort(bounds.values);
  return bounds;
}

void describe(Case& problem, bool gated, bool backward) {
  problem.sizes = {{"B", problem.axis("batch")},
                   {"T", problem.axis("tokens")},
                   {"H", problem.axis("heads")},
                   {"K", problem.axis("head_dim")},
                   {"V", problem.axis("value_dim", problem.axis("head_dim"))},
                   {"sequences", problem.axis("sequences", problem.axis("batch"))}};
  if (problem.axis("reverse") != 0) problem.parameters["reverse"] = 1;
  if (problem.has_axis("scale_pct")) problem.parameters["scale"] = static_cast<double>(problem.axis("scale_pct")) / 100;
  const int64_t period = problem.axis("values") == kRepeatedKeys ? problem.size("H") * problem.size("K") : 0;
  const auto unit_keys = [&](float low, float high) {
    return Fill{.kind = Fill::Kind::unit_lines, .low = low, .high = high, .period = period, .stream = 1};
  };
  problem.generate("r");
  problem.generate("w", decay_fill(problem.axis("values"))).type =
      problem.axis("fp32_w") != 0 ? Element::fp32 : problem.dtype;
  problem.generate("k", {.high = 0.5F, .period = period});
  problem.generate("v");
  problem.generate(gated ? "kk" : "a", gated ? unit_keys(1, 1) : unit_keys(-1, -1));
  problem.generate(gated ? "a" : "b", gated ? Fill{.kind = Fill::Kind::sigmoid, .period = period} : unit_keys(0, 1));
  if (backward) problem.generate("do");
  if (problem.axis("stateless") == 0) problem.generate("initial_state");
  if (problem.axis("stateless") == 0 && backward) problem.generate("dfinal_state");
  if (problem.has_axis("sequences")) {
    problem.sizes["sequences+1"] = problem.size("sequences") + 1;
    problem.generate("cu_seqlens");
    problem.given["cu_seqlens"] = {Element::int64, uneven_bounds(problem.size("sequences"), problem.size("T"))};
  }
}

void check(Case& problem) {
  require_range("the head size K", static_cast<double>(problem.size("K")), 1, kLargestHead);
  require_range("the head size V", static_cast<double>(problem.size("V")), 1, kLargestHead);
  require_range("the number of tokens", static_cast<double>(problem.size("B") * problem.size("T")), 0, kMostTokens);
  if (!is_backward(problem) && problem.has_axis("pieces") &&
      (problem.size("B") != 1 || problem.axis("pieces") < 1 || problem.has_axis("sequences") ||
       problem.axis("stateless") != 0 || problem.axis("reverse") != 0)) {
    refuse("pieces must be 1 or more, and needs one sequence that runs forwards with a state");
  }
  if (!problem.given.contains("cu_seqlens")) {
    problem.derive("sequences", problem.size("B"), "there is one state for each of the B sequences");
  } else {
    const std::vector<int64_t> bounds = sequence_bounds(problem);
    if (problem.size("B") != 1) refuse("cu_seqlens packs sequences into B = 1, but B is {}", problem.size("B"));
    if (bounds.empty() || bounds.front() != 0) refuse("cu_seqlens must start at 0");
    const auto drop = std::ranges::is_sorted_until(bounds);
    if (drop != bounds.end())
      refuse("cu_seqlens decreases from {} to {} at position {}", *(drop - 1), *drop, drop - bounds.begin());
    if (bounds.back() != problem.size("T"))
      refuse("cu_seqlens ends at {}, but must end at T = {}", bounds.back(), problem.size("T"));
    problem.derive("sequences", std::ssize(bounds) - 1, "there is one state for each sequence of cu_seqlens");
  }
  require_range("sequences times heads", static_cast<double>(count_of({problem.size("sequences"), problem.size("H")})),
                0, INT32_MAX);
}

void arrange(Case& problem) {
  if (problem.axis("stateless") != 0)
    problem.outputs.pop_back();
  else if (!is_backward(problem) && problem.axis("in_place") != 0)
    problem.output("final_state").overwrites = "initial_state";
  if (problem.given.contains("cu_seqlens")) return;
  // Unpacked states are cut into parts along with their sequences.
  for (auto* specs : {&problem.inputs, &problem.outputs}) {
    for (TensorSpec& spec : *specs) std::ranges::replace(spec.axes, std::string("sequences"), std::string("B"));
  }
}

Point shape(int64_t batch, int64_t tokens, int64_t heads, int64_t head_dim, Numbers extra = {},
            Element dtype = Element::bf16) {
  extra.insert({{"batch", batch}, {"tokens", tokens}, {"heads", heads}, {"head_dim", head_dim}});
  return {extra, dtype};
}

void vary(Random& random, Point& point, bool backward) {
  if (point.axes.at("batch") == 1) random.sometimes(point, 2, "sequences", random.pick({1, 3, 7}));
  random.sometimes(point, 3, "reverse");
  random.sometimes(point, 3, "fp32_w");
  random.sometimes(point, 4, "scale_pct", 37);
  random.sometimes(point, 4, "stateless");
  random.sometimes(point, 3, backward ? "saved_checkpoints" : "in_place");
}

std::vector<Point> sweep(Random& random, bool backward) {
  std::vector<Point> points;
  for (const int64_t tokens : {0, 1, 2, 3, 4, 15, 16, 17, 31, 32, 33, 48, 49, 64, 65, 129}) {
    for (const int64_t head_dim : {64, 128})
      points.push_back(shape(random.between(1, 2), tokens, random.between(1, 3), head_dim));
  }
  for (int64_t values = kTrained; values <= kFastDecay; ++values) {
    for (const int64_t head_dim : {64, 64, 128})
      points.push_back(shape(1, random.between(90, 200), 2, head_dim, {{"values", values}}));
    points.push_back(shape(1, 70, 2, 64, {{"values", values}}, static_cast<Element>(random.between(1, 2))));
  }
  for (const int64_t keys : {1, 3, 8, 40, 60, 64, 65, 100, 128, 129, 256}) {
    for (const int64_t tokens : {int64_t{1}, random.between(2, 70)}) {
      points.push_back(shape(random.between(1, 2), tokens, 3, keys,
                             {{"value_dim", random.pick({1, 7, 24, 32, 64, 68, 129, 256})}}, random.dtype()));
      random.sometimes(points.back(), 4, "offset", random.between(1, 7));
    }
  }
  points.push_back(shape(1, 40, 2, 64, {{"offset", 1}}));
  for (const int64_t head_dim : {64, 128}) points.push_back(shape(3, 9, 50, head_dim, {}, Element::fp16));
  // With more heads than multiprocessors, the chunked kernels divide their work differently.
  for (const int64_t values : {kTrained, kMinusInfDecay}) points.push_back(shape(2, 150, 70, 64, {{"values", values}}));
  for (Point& point : points) vary(random, point, backward);

  points.push_back(shape(2100, 1, 32, 8));
  points.push_back(shape(2100, 5, 32, 8));
  points.push_back(shape(1, backward ? 4096 : 16384, 1, 64, {{"values", kSlowDecay}}));
  if (!backward) points.push_back(shape(1, 1000, 2, 64, {{"pieces", 7}}));
  if (!backward) points.push_back(shape(1, 40, 2, 64, {{"pieces", 40}}, Element::fp32));
  return points;
}

std::vector<Point> standard_cases(bool gated, bool backward) {
  if (!gated) return {shape(8, backward ? 512 : 1024, 64, 64)};
  std::vector<Point> points{shape(8, 4096, 64, 64), shape(1, 16384, 64, 64)};
  const int64_t tokens = backward ? 512 : 2048;  // The per-token baselines would take minutes on more.
  points.insert(points.end(), {shape(8, tokens, 32, 64), shape(8, tokens, 32, 128),
                               shape(1, 2 * tokens, 64, 64, {{"sequences", 24}})});
  if (backward) return points;
  for (const int64_t batch : {1, 32, 256}) points.push_back(shape(batch, 1, 64, 64));
  return points;
}

Operator make(bool gated, bool backward) {
  Operator op{.name = fmt::format("rwkv7_{}{}", gated ? "" : "dplr_", backward ? "bwd" : "fwd"),
              .family = "rwkv7",
              .summary = fmt::format("{} RWKV-7 recurrence, from {}", backward ? "the gradients of the" : "the",
                                     gated ? "kk and a" : "a and b"),
              .independent = {"B", "H"},
              .check = check,
              .arrange = arrange,
              .reference = rwkv7_reference,
              .standard_cases = standard_cases(gated, backward)};
  const std::string first = gated ? "kk" : "a";
  const std::string second = gated ? "a" : "b";
  op.inputs = {{"r", kKeys},
               {.name = "w", .axes = kKeys, .may_be_fp32 = true},
               {"k", kKeys},
               {"v", kValues},
               {first, kKeys},
               {second, kKeys},
               {"initial_state", kStates, Element::fp32, true},
               {"cu_seqlens", {"sequences+1"}, Element::int64, true}};
  op.parameters = {{"scale", Parameter::Kind::real}, {"reverse", Parameter::Kind::flag}};
  op.axes = {
      {"batch", "sequences in the batch", 1},
      {"tokens", "tokens of each sequence", 256},
      {"heads", "heads", 8},
      {"head_dim", "the width K of a head", 64},
      {"value_dim", "the width V of a head, if not K"},
      {"sequences", "pack the tokens into this many sequences of uneven length"},
      {"reverse", "1 runs from the last token to the first"},
      {"scale_pct", "the scale, in hundredths"},
      {"fp32_w", "1 keeps w in fp32"},
      {"stateless", "1 leaves out the initial and final states"},
      {"values",
       "the kind of input",
       {},
       {"trained", "slow_decay", "strong_decay", "mixed_decay", "minus_inf_decay", "repeated_keys", "fast_decay"}}};
  if (backward) {
    op.inputs.insert(op.inputs.end(), {{"do", kValues}, {"dfinal_state", kStates, Element::fp32, true}});
    op.outputs = {{"dr", kKeys},
                  {.name = "dw", .axes = kKeys, .type_of = "w"},
                  {"dk", kKeys},
                  {"dv", kValues},
                  {"d" + first, kKeys},
                  {"d" + second, kKeys},
                  {"dinitial_state", kStates, Element::fp32, true}};
    op.axes.push_back({"saved_checkpoints", "1 takes checkpoints from a forward call, which is not timed"});
  } else {
    op.outputs = {{"o", kValues}, {"final_state", kStates, Element::fp32, true}};
    op.axes.insert(op.axes.end(), {{"in_place", "1 writes the final state over the initial one"},
                                   {"pieces", "run the sequence as this many calls, through the state"}});
  }
  op.describe = [=](Case& problem) { describe(problem, gated, backward); };
  op.flops = [=](const Case& problem) {
    return (backward ? 27.0 : 9.0) * static_cast<double>(problem.size("B") * problem.size("T") * problem.size("H")) *
           static_cast<double>(problem.size("K") * problem.size("V"));
  };
  op.sweep = [=](Random& random) {
    if (!gated) random.between(0, 1);  // The two forms get different cases.
    return sweep(random, backward);
  };
  op.declare_kernels({"tuned", "recurrent", "chunked", "naive", "cublas"});
  return op;
}

}  // namespace

void add_rwkv7(Operators& operators) {
  for (const bool backward : {false, true}) {
    for (const bool gated : {true, false}) add_operator(operators, make(gated, backward));
  }
}

}  // namespace warpgauge::operators
