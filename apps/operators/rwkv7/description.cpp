#include <algorithm>
#include <set>

#include "operators/operators.h"
#include "operators/rwkv7/cases.h"
#include "operators/rwkv7/heads.h"

namespace warpgauge::operators {
namespace {

constexpr int64_t kLargestHead = 256;
constexpr int64_t kMostTokens = INT32_MAX - 1024;
const std::vector<std::string> kKeys{"B", "T", "H", "K"};
const std::vector<std::string> kValues{"B", "T", "H", "V"};
const std::vector<std::string> kStates{"states", "H", "K", "V"};

void check_states(Case& problem) {
  const TensorSpec* initial = problem.find_input("initial_state");
  if (!has_pool(problem)) {
    problem.derive("states", problem.size("sequences"), "there is one state for each sequence");
    if (initial != nullptr) problem.input("initial_state").type = Element::fp32;
    return;
  }
  if (initial == nullptr) refuse("slots needs initial_state, which is the pool");
  const Packed& slots = problem.given.at("slots");
  std::set<double> used;
  for (int64_t at = 0; at < slots.count(); ++at) {
    require_range(fmt::format("slots[{}]", at), slots[at], -1, problem.size("states") - 1);
    if (slots[at] >= 0 && !used.insert(slots[at]).second) refuse("slots names the entry {} twice", slots[at]);
  }
}

// Padding and skipped sequences are not read, and of a pool only the entries in use.
double bytes_moved(const Case& problem) {
  const std::vector<int64_t> bounds = sequence_bounds(problem);
  int64_t idle_tokens = problem.size("B") * problem.size("T"), idle_states = problem.size("states");
  for (int64_t sequence = 0; sequence + 1 < std::ssize(bounds); ++sequence) {
    if (entry_of(problem, sequence) < 0) continue;
    idle_tokens -= bounds[sequence + 1] - bounds[sequence];
    --idle_states;
  }
  double bytes = every_tensor_once(problem);
  for (const TensorSpec& spec : problem.inputs) {
    if (spec.shape.size() != 4) continue;
    const int64_t idle = spec.name.ends_with("_state") ? 2 * idle_states * spec.shape[1] : idle_tokens;
    bytes -= static_cast<double>(idle * spec.shape[2] * spec.shape[3] * size_of(spec.type));
  }
  return bytes;
}

void check(Case& problem) {
  require_range("the head size K", static_cast<double>(problem.size("K")), 1, kLargestHead);
  require_range("the head size V", static_cast<double>(problem.size("V")), 1, kLargestHead);
  require_range("the number of tokens", static_cast<double>(problem.size("B") * problem.size("T")), 0, kMostTokens);
  if (!is_backward(problem) && problem.has_axis("pieces") &&
      (problem.size("B") != 1 || problem.axis("pieces") < 1 || problem.has_axis("sequences") ||
       problem.axis("stateless") != 0 || problem.axis("reverse") != 0 || has_pool(problem))) {
    refuse("pieces must be 1 or more, and needs one sequence that runs forwards with a state");
  }
  if (!problem.given.contains("cu_seqlens")) {
    problem.derive("sequences", problem.size("B"), "there is one slot for each of the B sequences");
  } else {
    const std::vector<int64_t> bounds = sequence_bounds(problem);
    if (problem.size("B") != 1) refuse("cu_seqlens packs sequences into B = 1, but B is {}", problem.size("B"));
    if (bounds.empty() || bounds.front() != 0) refuse("cu_seqlens must start at 0");
    const auto drop = std::ranges::is_sorted_until(bounds);
    if (drop != bounds.end())
      refuse("cu_seqlens decreases from {} to {} at position {}", *(drop - 1), *drop, drop - bounds.begin());
    if (bounds.back() > problem.size("T"))
      refuse("cu_seqlens ends at {}, but must end at or before T = {}", bounds.back(), problem.size("T"));
    problem.derive("sequences", std::ssize(bounds) - 1, "there is one slot for each sequence of cu_seqlens");
  }
  check_states(problem);
  require_range("sequences times heads", static_cast<double>(count_of({problem.size("sequences"), problem.size("H")})),
                0, INT32_MAX);
}

void arrange(Case& problem) {
  if (problem.axis("stateless") != 0)
    problem.outputs.pop_back();
  else if (!is_backward(problem) && (problem.axis("in_place") != 0 || has_pool(problem)))
    problem.output("final_state").overwrites = "initial_state";
  if (has_pool(problem)) problem.indivisible = "B";
  if (problem.given.contains("cu_seqlens") || has_pool(problem)) return;
  // Unpacked states are cut into parts along with their sequences.
  for (auto* specs : {&problem.inputs, &problem.outputs}) {
    for (TensorSpec& spec : *specs) std::ranges::replace(spec.axes, std::string("states"), std::string("B"));
  }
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
              .bytes = bytes_moved,
              .standard_cases = rwkv7_standard_cases(gated, backward)};
  const std::string first = gated ? "kk" : "a";
  const std::string second = gated ? "a" : "b";
  op.inputs = {{"r", kKeys},
               {.name = "w", .axes = kKeys, .may_be_fp32 = true},
               {"k", kKeys},
               {"v", kValues},
               {first, kKeys},
               {second, kKeys},
               {.name = "initial_state", .axes = kStates, .optional = true, .has_own_type = true},
               {"cu_seqlens", {"sequences+1"}, Element::int64, true}};
  op.parameters = {{"scale", Parameter::Kind::real}, {"reverse", Parameter::Kind::flag}};
  op.axes = {{"batch", "sequences in the batch", 1},
             {"tokens", "tokens of each sequence", 256},
             {"heads", "heads", 8},
             {"head_dim", "the width K of a head", 64},
             {"value_dim", "the width V of a head, if not K"},
             {"sequences", "pack the tokens into this many sequences of uneven length"},
             {"decoding", "of the packed sequences, this many have one token"},
             {"tail", "tokens of padding after the last packed sequence"},
             {"reverse", "1 runs from the last token to the first"},
             {"scale_pct", "the scale, in hundredths"},
             {"fp32_w", "1 keeps w in fp32"},
             {"stateless", "1 leaves out the initial and final states"},
             {"values", "the kind of input", {}, rwkv7_value_kinds()}};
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
    op.outputs = {
        {"o", kValues},
        {.name = "final_state", .axes = kStates, .type = Element::fp32, .optional = true, .type_of = "initial_state"}};
    op.inputs.push_back({"slots", {"sequences"}, Element::int32, true});
    op.axes.insert(op.axes.end(), {{"in_place", "1 writes the final state over the initial one"},
                                   {"pieces", "run the sequence as this many calls, through the state"},
                                   state_type_axis(),
                                   {"skipped_pct", "share of a pool's sequences whose slot is -1"}});
  }
  op.axes.push_back({"no_workspace", "1 gives the forward call no workspace"});
  op.describe = [](Case& problem) { generate_rwkv7_inputs(problem); };
  op.flops = [=](const Case& problem) {
    return (backward ? 27.0 : 9.0) * static_cast<double>(problem.size("B") * problem.size("T") * problem.size("H")) *
           static_cast<double>(problem.size("K") * problem.size("V"));
  };
  op.sweep = [=](Random& random) {
    if (!gated) random.between(0, 1);  // The two forms get different cases.
    return rwkv7_sweep(random, backward);
  };
  op.realistic = [=](Random& random) { return rwkv7_realistic(random, backward); };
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
