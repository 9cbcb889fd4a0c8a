#include "harness/model/operator.h"

#include <algorithm>
#include <bit>

#include "harness/base/errors.h"
#include "harness/base/text.h"
#include "harness/device/backend.h"

namespace warpgauge::harness {
namespace {

constexpr double kLargestAxis = 0x1p40;

[[noreturn]] void refuse_unknown(const Operators& operators, const std::string& name) {
  std::vector<std::string> known;
  for (const Operator& op : operators) known.push_back(op.name);
  refuse("unknown op '{}'{}", name, suggest(normalised_name(name), known));
}

std::string run_reference(const Call& call) {
  Views outputs;
  for (const auto& [name, copies] : call.outputs) outputs[name] = copies.front();
  solve(*call.problem, call.inputs, outputs);
  for (const auto& [name, copies] : call.outputs) {
    for (size_t copy = 1; copy < copies.size(); ++copy) host_backend().convert(copies.front(), copies[copy], {});
  }
  if (call.problem->op->has_example) return "pytorch";
  return call.problem->oracle ? "numpy" : "eigen";
}

}  // namespace

std::string Axis::text(int64_t value) const {
  if (is_real) return fmt::format("{}", std::bit_cast<double>(value));
  return choices.empty() ? std::to_string(value) : choices.at(value);
}

int64_t Axis::parse(const std::string& text, const std::string& op) const {
  if (!choices.empty()) {
    const auto found = std::ranges::find(choices, text);
    if (found == choices.end()) refuse("{} has no --{} '{}'{}", op, name, text, suggest(text, choices));
    return found - choices.begin();
  }
  const double value = parse_number(text).value_or(NAN);
  if (is_real) {
    if (!std::isfinite(value)) refuse("--{} must be a number, not '{}'", name, text);
    return std::bit_cast<int64_t>(value);
  }
  if (value < 0 || value > kLargestAxis || value != std::floor(value))
    refuse("--{} must be a whole number from 0 to 2^40, not '{}'", name, text);
  return static_cast<int64_t>(value);
}

void* Call::input_data(const std::string& name) const {
  problem->op->require_declared(problem->op->inputs, "input", name);
  return inputs.contains(name) ? inputs.at(name).data : nullptr;
}

void* Call::output_data(const std::string& name, int copy) const {
  problem->op->require_declared(problem->op->outputs, "output", name);
  return outputs.contains(name) ? outputs.at(name).at(copy).data : nullptr;
}

void Operator::declare_kernels(const std::vector<std::string>& names) {
  for (const std::string& kernel : names)
    implementations.push_back({.name = kernel, .is_baseline = kernel != names.front()});
}

Implementation& Operator::implementation(const std::string& wanted) {
  const auto found = std::ranges::find(implementations, wanted, &Implementation::name);
  if (found == implementations.end()) throw std::logic_error(name + " does not declare " + wanted);
  return *found;
}

const Operator& find_operator(const Operators& operators, const std::string& name) {
  const auto found = std::ranges::find(operators, normalised_name(name), &Operator::name);
  if (found == operators.end()) refuse_unknown(operators, name);
  return *found;
}

Operator& find_operator(Operators& operators, const std::string& name) {
  return operators[&find_operator(static_cast<const Operators&>(operators), name) - operators.data()];
}

std::vector<const Operator*> select_operators(const Operators& operators, const std::vector<std::string>& names) {
  const auto answers_to = [](const Operator& op, const std::string& name) {
    return op.name == normalised_name(name) || op.family == normalised_name(name);
  };
  for (const std::string& name : names) {
    if (std::ranges::none_of(operators, [&](const Operator& op) { return answers_to(op, name); }))
      refuse_unknown(operators, name);
  }
  std::vector<const Operator*> selected;
  for (const Operator& op : operators) {
    if (names.empty() || std::ranges::any_of(names, [&](const auto& name) { return answers_to(op, name); }))
      selected.push_back(&op);
  }
  return selected;
}

void solve(const Case& problem, const Views& inputs, const Views& outputs) {
  if (problem.oracle) return problem.oracle->solve(inputs, outputs);
  const Partition partition(problem);
  for (int64_t index = 0; index < partition.count(); ++index) {
    Part part = partition.at(index);
    part.read_inputs(host_backend(), inputs);
    const Expectations expected = part.op->reference(part, {});
    for (const TensorSpec& spec : part.outputs)
      write_view(part.window_of(spec, outputs.at(spec.name)), expected.at(spec.name).want);
  }
}

void add_operator(Operators& operators, Operator op) {
  op.owns_offset = Operator::declares(op.axes, "offset");
  if (!op.owns_offset) op.axes.push_back({"offset", "elements by which every pointer is moved off alignment"});
  Implementation reference{.name = kReference, .on_gpu = false};
  op.implementations.insert(op.implementations.begin(), reference.runs(run_reference));
  operators.push_back(std::move(op));
}

}  // namespace warpgauge::harness
