#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/verbs.h"
#include "harness/base/console.h"
#include "harness/base/text.h"
#include "harness/report/table.h"
#include "harness/run/worker.h"

namespace warpgauge::cli {
namespace {

template <class Items, class Describe>
std::string joined(const Items& items, Describe describe) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + describe(item);
  return text;
}

std::string bracketed(const std::string& text, bool optional) { return optional ? "[" + text + "]" : text; }

std::string implementation_names(const Operator& op) {
  return joined(op.implementations, [](const Implementation& one) { return one.name; });
}

// Only a case shows them, and running one is for a worker.
std::string tensors_of_example(const Operator& op) {
  const auto work = [&](const Channel& channel) {
    const auto spec_text = [](const TensorSpec& spec) {
      return fmt::format("{} {} {}{}", spec.name, describe(spec.shape), name_of(spec.type),
                         spec.overwrites.empty() ? "" : " in place");
    };
    try {
      const Case problem = make_case(op, op.checked_cases.front().axes, op.checked_cases.front().dtype, 1);
      channel.send({fmt::format("  inputs: {}\n  outputs: {}\n", joined(problem.inputs, spec_text),
                                joined(problem.outputs, spec_text))});
    } catch (const std::exception& error) {
      channel.send({fmt::format("  its tensors are not known: {}\n", printable_lines(error.what()))});
    }
  };
  std::string text;
  const auto death = run_in_worker(work, [&](const Message& message) {
    text = message.front();
    return kLeastLoadingSeconds;
  });
  return death ? fmt::format("  its tensors are not known: its example {}\n", printable_lines(*death)) : text;
}

void print_details(const Operator& op, const Selection& selection) {
  const auto slot_text = [](const Slot& slot) {
    return bracketed(
        fmt::format("{} ({}){}", slot.name, fmt::join(slot.axes, ", "), slot.type ? " " + name_of(*slot.type) : ""),
        slot.optional);
  };
  say("{}: {}\n", op.name, op.summary);
  if (op.has_example)
    say("{}", tensors_of_example(op));
  else
    say("  inputs: {}\n  outputs: {}\n", joined(op.inputs, slot_text), joined(op.outputs, slot_text));
  if (!op.parameters.empty())
    say("  parameters: {}\n",
        joined(op.parameters, [](const Parameter& one) { return bracketed(one.name, !one.required); }));
  say("  implementations: {}\n", implementation_names(op));
  for (const Implementation& one : op.implementations) {
    if (!one.variants.empty()) say("  variants of {}: {}\n", one.name, fmt::join(one.variants, ", "));
  }
  Table axes{{"axis", "default", "meaning"}, {}};
  for (const Axis& axis : op.axes) {
    axes.rows.push_back({selection.flags.at(axis.name), axis.fallback ? std::to_string(*axis.fallback) : "",
                         axis.help + (axis.choices.empty() ? "" : fmt::format(": {}", fmt::join(axis.choices, ", ")))});
  }
  Table cases{{"standard case", "dtype"}, {}};
  for (const Point& point : op.standard_cases)
    cases.rows.push_back({case_label(op, point.axes),
                          op.has_example && !op.takes_dtype() ? "" : name_of(op.fixed_type().value_or(point.dtype))});
  say("\n{}\n{}\n", format_text(axes), format_text(cases));
}

}  // namespace

int list(const Operators& operators, const Selection& selection) {
  Table overview{{"op", "implementations", "computes"}, {}};
  for (const Operator* op : select_operators(operators, selection.ops)) {
    if (selection.ops.empty() || (op->is_problem && selection.ops.size() > 1))
      overview.rows.push_back({op->name, implementation_names(*op), op->summary});
    else
      print_details(*op, selection);
  }
  say("{}", format_text(overview));
  return kFine;
}

}  // namespace warpgauge::cli
