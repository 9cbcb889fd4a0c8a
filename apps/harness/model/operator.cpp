#include "harness/model/operator.h"

#include <algorithm>

#include "harness/base/errors.h"
#include "harness/base/text.h"
#include "harness/device/backend.h"

namespace warpgauge::harness {
namespace {

[[noreturn]] void refuse_unknown(const Operators& operators, const std::string& name) {
  std::vector<std::string> known;
  for (const Operator& op : operators) known.push_back(op.name);
  refuse("unknown op '{}'{}", name, suggest(normalised_name(name), known));
}

std::string run_reference(const Call& call) {
  const Partition partition(*call.problem);
  for (int64_t index = 0; index < partition.count(); ++index) {
    Part part = partition.at(index);
    part.read_inputs(host_backend(), call.inputs);
    const Expectations expected = part.op->reference(part, {});
    for (const TensorSpec& spec : part.outputs) {
      for (const View& view : call.outputs.at(spec.name))
        write_view(part.window_of(spec, view), expected.at(spec.name).want);
    }
  }
  return "eigen";
}

}  // namespace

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

void add_operator(Operators& operators, Operator op) {
  op.axes.push_back({"offset", "elements by which every pointer is moved off alignment"});
  Implementation reference{.name = kReference, .on_gpu = false};
  op.implementations.insert(op.implementations.begin(), reference.runs(run_reference));
  operators.push_back(std::move(op));
}

}  // namespace warpgauge::harness
