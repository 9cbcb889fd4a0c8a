#include "harness/model/symbolic.h"

#include <fmt/ranges.h>

#include "harness/base/errors.h"

namespace warpgauge::harness {
namespace {

bool sizes_an_input(const Operator& op, const Symbolic& signature, const std::string& symbol) {
  return std::ranges::any_of(op.inputs, [&](const Slot& slot) {
    return std::ranges::any_of(slot.axes, [&](const auto& axis) { return signature.terms.at(axis).symbol == symbol; });
  });
}

void require_allowed(const Symbol& symbol, int64_t size) {
  if (symbol.at_least(size) == size) return;
  if (!symbol.listed.empty()) refuse("{} must be one of {}, not {}", symbol.name, fmt::join(symbol.listed, ", "), size);
  refuse("{} must be from {} to {} in steps of {}, not {}", symbol.name, symbol.least, symbol.most, symbol.step, size);
}

// Completes the sizes from those that the axes, or a file's inputs and attributes, have given.
void solve_sizes(const Symbolic& signature, Case& problem) {
  for (const auto& [axis, term] : signature.terms) {
    if (term.symbol.empty()) continue;
    if (problem.sizes.contains(axis)) problem.sizes.emplace(term.symbol, problem.size(axis) / term.factor);
    if (problem.parameters.contains(term.symbol))
      problem.sizes.emplace(term.symbol, static_cast<int64_t>(problem.parameters.at(term.symbol)));
  }
  for (const Symbol& symbol : signature.symbols) require_allowed(symbol, problem.size(symbol.name));
  for (const auto& [axis, term] : signature.terms) {
    const int64_t size = count_of({term.factor, term.symbol.empty() ? 1 : problem.size(term.symbol)});
    problem.derive(axis, size, "the operator declares it so");
  }
}

void set_parameters(const Symbolic& signature, Case& problem) {
  for (const auto& [parameter, usual] : signature.settings) {
    double value = problem.parameter(parameter.name, usual);
    if (problem.has_axis(parameter.name)) {
      const int64_t given = problem.axis(parameter.name);
      value = parameter.choices.empty() ? std::bit_cast<double>(given) : static_cast<double>(given);
    }
    if (parameter.kind == Parameter::Kind::flag && value != 0 && value != 1)
      refuse("{} must be 0 or 1, not {}", parameter.name, value);
    if (parameter.kind == Parameter::Kind::integer && (value != std::floor(value) || std::abs(value) > 0x1p53))
      refuse("{} must be a whole number below 2^53, not {}", parameter.name, value);
    problem.parameters[parameter.name] = value;
  }
}

}  // namespace

int64_t Symbol::at_least(int64_t size) const {
  if (listed.empty()) return std::min(most, least + (std::max(size, least) - least + step - 1) / step * step);
  return *std::lower_bound(listed.begin(), listed.end() - 1, size);
}

Axis axis_for(const Symbolic::Setting& setting) {
  const Parameter& parameter = setting.parameter;
  const std::string usual = parameter.choices.empty() ? fmt::format("{}", setting.usual) : parameter.choices.front();
  return {.name = parameter.name,
          .help = "a parameter, by default " + usual,
          .choices = parameter.choices,
          .is_real = parameter.kind != Parameter::Kind::choice};
}

void describe_symbolically(Operator& op, const Symbolic& signature) {
  for (const Symbol& symbol : signature.symbols) {
    op.axes.push_back({symbol.name, "a size", symbol.usual});
    // No input shows such a size, so a fixture has to state it.
    if (!sizes_an_input(op, signature, symbol.name)) op.parameters.push_back({.name = symbol.name, .required = true});
  }
  for (const Symbolic::Setting& setting : signature.settings) {
    op.axes.push_back(axis_for(setting));
    op.parameters.push_back(setting.parameter);
  }
  op.describe = [signature](Case& problem) {
    for (const Symbol& symbol : signature.symbols) {
      const int64_t size = problem.sizes[symbol.name] = problem.axis(symbol.name);
      if (Operator::declares(problem.op->parameters, symbol.name))
        problem.parameters[symbol.name] = static_cast<double>(size);
    }
    solve_sizes(signature, problem);
    for (const Slot& slot : problem.op->inputs) problem.generate(slot.name);
  };
  op.check = [signature](Case& problem) {
    solve_sizes(signature, problem);
    set_parameters(signature, problem);
  };
}

}  // namespace warpgauge::harness
