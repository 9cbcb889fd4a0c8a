#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/verbs.h"
#include "harness/base/console.h"
#include "harness/report/table.h"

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

void print_details(const Operator& op) {
  const auto slot_text = [](const Slot& slot) {
    return bracketed(
        fmt::format("{} ({}){}", slot.name, fmt::join(slot.axes, ", "), slot.type ? " " + name_of(*slot.type) : ""),
        slot.optional);
  };
  say("{}: {}\n  inputs: {}\n  outputs: {}\n", op.name, op.summary, joined(op.inputs, slot_text),
      joined(op.outputs, slot_text));
  if (!op.parameters.empty())
    say("  parameters: {}\n",
        joined(op.parameters, [](const Parameter& one) { return bracketed(one.name, !one.required); }));
  say("  implementations: {}\n", implementation_names(op));
  for (const Implementation& one : op.implementations) {
    if (!one.variants.empty()) say("  variants of {}: {}\n", one.name, fmt::join(one.variants, ", "));
  }
  Table axes{{"axis", "default", "meaning"}, {}};
  for (const Axis& axis : op.axes) {
    axes.rows.push_back({"--" + axis.name, axis.fallback ? std::to_string(*axis.fallback) : "",
                         axis.help + (axis.choices.empty() ? "" : fmt::format(": {}", fmt::join(axis.choices, ", ")))});
  }
  Table cases{{"standard case", "dtype"}, {}};
  for (const Point& point : op.standard_cases)
    cases.rows.push_back({case_label(op, point.axes), name_of(op.inputs.front().type.value_or(point.dtype))});
  say("\n{}\n{}\n", format_text(axes), format_text(cases));
}

}  // namespace

int list(const Operators& operators, const std::vector<std::string>& names) {
  Table overview{{"op", "implementations", "computes"}, {}};
  for (const Operator* op : select_operators(operators, names)) {
    if (names.empty())
      overview.rows.push_back({op->name, implementation_names(*op), op->summary});
    else
      print_details(*op);
  }
  say("{}", format_text(overview));
  return kFine;
}

}  // namespace warpgauge::cli
