#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/verbs.h"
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
  fmt::print("{}: {}\n  inputs: {}\n  outputs: {}\n", op.name, op.summary, joined(op.inputs, slot_text),
             joined(op.outputs, slot_text));
  if (!op.parameters.empty())
    fmt::print("  parameters: {}\n",
               joined(op.parameters, [](const Parameter& one) { return bracketed(one.name, !one.required); }));
  fmt::print("  implementations: {}\n", implementation_names(op));
  for (const Implementation& one : op.implementations) {
    if (!one.variants.empty()) fmt::print("  variants of {}: {}\n", one.name, fmt::join(one.variants, ", "));
  }
  Rows axes;
  for (const Axis& axis : op.axes) {
    axes.push_back(
        {{"axis", "--" + axis.name},
         {"default", axis.fallback ? std::to_string(*axis.fallback) : ""},
         {"meaning", axis.help + (axis.choices.empty() ? "" : fmt::format(": {}", fmt::join(axis.choices, ", ")))}});
  }
  Rows cases;
  for (const Point& point : op.standard_cases) {
    cases.push_back({{"standard case", case_label(op, point.axes)},
                     {"dtype", name_of(op.inputs.front().type.value_or(point.dtype))}});
  }
  fmt::print("\n{}\n{}\n", format_table({"axis", "default", "meaning"}, axes),
             format_table({"standard case", "dtype"}, cases));
}

}  // namespace

int list(const Operators& operators, const std::vector<std::string>& names) {
  Rows overview;
  for (const Operator* op : select_operators(operators, names)) {
    if (names.empty())
      overview.push_back({{"op", op->name}, {"implementations", implementation_names(*op)}, {"computes", op->summary}});
    else
      print_details(*op);
  }
  fmt::print("{}", format_table({"op", "implementations", "computes"}, overview));
  return kFine;
}

}  // namespace warpgauge::cli
