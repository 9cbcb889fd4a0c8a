#include "harness/model/case.h"

#include <algorithm>
#include <sstream>

#include "harness/base/errors.h"
#include "harness/model/operator.h"

namespace warpgauge::harness {
namespace {

template <class Items>
auto& named(Items& items, const std::string& name) {
  const auto found = std::ranges::find_if(items, [&](const auto& item) { return item.name == name; });
  if (found == items.end()) throw std::logic_error("no tensor is named " + name);
  return *found;
}

TensorSpec spec_for(const Case& problem, const Slot& slot) {
  TensorSpec spec{.name = slot.name, .type = slot.type.value_or(problem.dtype), .axes = slot.axes};
  if (slot.type_in) spec.type = slot.type_in(problem);
  // An output that follows an absent input has its own declared type.
  if (!slot.type_of.empty() && problem.find_input(slot.type_of) != nullptr)
    spec.type = problem.find_input(slot.type_of)->type;
  for (const std::string& symbol : slot.axes) spec.shape.push_back(problem.size(symbol));
  count_of(spec.shape);
  return spec;
}

}  // namespace

int64_t Case::axis(const std::string& name, int64_t fallback) const {
  return has_axis(name) ? axes.at(name) : fallback;
}

bool Case::has_axis(const std::string& name) const {
  op->require_declared(op->axes, "axis", name);
  return axes.contains(name);
}

double Case::parameter(const std::string& name, double fallback) const {
  op->require_declared(op->parameters, "parameter", name);
  return parameters.contains(name) ? parameters.at(name) : fallback;
}

const TensorSpec* Case::find_input(const std::string& name) const {
  op->require_declared(op->inputs, "input", name);
  const auto found = std::ranges::find(inputs, name, &TensorSpec::name);
  return found == inputs.end() ? nullptr : &*found;
}

TensorSpec& Case::input(const std::string& name) { return named(inputs, name); }

TensorSpec& Case::output(const std::string& name) { return named(outputs, name); }

TensorSpec& Case::generate(const std::string& name, Fill fill) {
  if (fill.stream == 0) fill.stream = scramble(inputs.size());
  inputs.push_back(spec_for(*this, named(op->inputs, name)));
  inputs.back().fill = fill;
  return inputs.back();
}

void Case::derive(const std::string& symbol, int64_t value, const std::string& reason) {
  for (const TensorSpec& spec : inputs) {
    const size_t at = std::ranges::find(spec.axes, symbol) - spec.axes.begin();
    if (at == spec.axes.size() || spec.shape[at] == value) continue;
    const bool swapped = at > 0 && spec.shape[at - 1] == value;
    refuse("{} has shape {}, but its axis {} must be {}: {}{}", spec.name, describe(spec.shape), symbol, value, reason,
           swapped ? fmt::format("; swapping its {} and {} axes would fit", spec.axes[at - 1], symbol) : "");
  }
  sizes[symbol] = value;
}

void Case::complete() {
  for (const auto& [name, value] : parameters) op->require_declared(op->parameters, "parameter", name);
  op->check(*this);
  if (!op->has_example) {
    for (const Slot& slot : op->outputs) outputs.push_back(spec_for(*this, slot));
  }
  op->arrange(*this);
  for (auto* specs : {&inputs, &outputs}) {
    for (TensorSpec& spec : *specs) spec.offset = op->owns_offset ? 0 : axis("offset");
  }
}

int64_t Case::element_count() const {
  int64_t total = 0;
  for (const auto* specs : {&inputs, &outputs}) {
    for (const TensorSpec& spec : *specs) total += count_of(spec.shape);
  }
  return total;
}

double Case::footprint_bytes() const {
  double total = 0;
  for (const auto* specs : {&inputs, &outputs}) {
    for (const TensorSpec& spec : *specs) {
      if (spec.overwrites.empty())
        total += static_cast<double>(count_of(spec.shape) * size_of(spec.type)) * spec.copies;
    }
  }
  return total;
}

double every_tensor_once(const Case& problem) {
  double total = problem.footprint_bytes();
  for (const TensorSpec& spec : problem.outputs) {
    if (!spec.overwrites.empty()) total += static_cast<double>(count_of(spec.shape) * size_of(spec.type));
  }
  return total;
}

std::string case_label(const Operator& op, const Numbers& axes) {
  std::string label;
  for (const Axis& axis : op.axes) {
    if (const std::optional<int64_t> value = axes.contains(axis.name) ? axes.at(axis.name) : axis.fallback)
      label += fmt::format("{}{}={}", label.empty() ? "" : " ", axis.name, axis.text(*value));
  }
  return label;
}

Numbers parse_label(const Operator& op, const std::string& label) {
  Numbers axes;
  std::istringstream words(label);
  for (std::string word; words >> word;) {
    const size_t equals = word.find('=');
    const auto axis = std::ranges::find(op.axes, word.substr(0, equals), &Axis::name);
    if (equals == std::string::npos || axis == op.axes.end())
      refuse("'{}' is not a generated case of {}", label, op.name);
    if (!axes.emplace(axis->name, axis->parse(word.substr(equals + 1), op.name)).second)
      refuse("'{}' sets {} twice", label, axis->name);
  }
  if (axes.empty() && !case_label(op, {}).empty()) refuse("the case is empty");
  return axes;
}

Case make_case(const Operator& op, const Numbers& axes, Element dtype, uint64_t seed, bool is_swept) {
  for (const auto& [name, value] : axes) op.require_declared(op.axes, "axis", name);
  Case problem{.op = &op, .dtype = op.fixed_type().value_or(dtype), .axes = axes, .seed = seed, .is_swept = is_swept};
  for (const Axis& axis : op.axes) {
    if (axis.fallback) problem.axes.emplace(axis.name, *axis.fallback);
  }
  problem.label = case_label(op, problem.axes);
  op.describe(problem);
  problem.complete();
  return problem;
}

}  // namespace warpgauge::harness
