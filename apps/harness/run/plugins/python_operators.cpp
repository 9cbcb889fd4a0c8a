// Makes an operator of a reference in Python, which has symbolic shapes or an example.
#include "harness/run/plugins/python_operators.h"

#include <deque>

#include "harness/base/errors.h"
#include "harness/base/text.h"
#include "harness/model/symbolic.h"
#include "harness/run/plugins/python_oracle.h"
#include "harness/run/plugins/sources.h"

namespace warpgauge::harness {
namespace {

using python::Json;

std::vector<Slot> slots_of(const Json& tensors) {
  std::vector<Slot> slots;
  for (const Json& tensor : tensors) {
    slots.push_back({.name = tensor["name"], .axes = tensor["axes"]});
    if (const std::string type = tensor["dtype"]; !type.empty()) slots.back().type = element_named(type);
  }
  return slots;
}

// From a name and a default, or a list of choices.
Symbolic::Setting setting_of(const Json& entry) {
  const Json& value = entry[1];
  Parameter parameter{.name = entry[0]};
  if (value.is_boolean()) parameter.kind = Parameter::Kind::flag;
  if (value.is_number_float()) parameter.kind = Parameter::Kind::real;
  if (value.is_array()) parameter = {.name = entry[0], .kind = Parameter::Kind::choice, .choices = value};
  return {parameter, value.is_number() ? value.get<double>() : value == true ? 1 : 0};
}

Symbolic signature_of(const Json& declared) {
  Symbolic signature;
  for (const auto& [axis, term] : declared["terms"].items()) signature.terms[axis] = {term[0], term[1]};
  for (const Json& symbol : declared["symbols"]) {
    Symbol& added = signature.symbols.emplace_back(Symbol{.name = symbol["name"], .usual = symbol["default"]});
    if (symbol.contains("list"))
      added.listed = symbol["list"].get<std::vector<int64_t>>();
    else
      std::tie(added.least, added.most, added.step) = symbol["range"].get<std::tuple<int64_t, int64_t, int64_t>>();
  }
  for (const Json& entry : declared["parameters"]) signature.settings.push_back(setting_of(entry));
  return signature;
}

std::vector<Point> points_of(const std::vector<Axis>& axes, const std::string& op, const Json& cases) {
  std::vector<Point> points;
  for (const Json& words : cases) {
    Point& point = points.emplace_back(Point{.dtype = element_named(words["dtype"])});
    for (const Axis& axis : axes) {
      if (!words.contains(axis.name)) continue;
      const Json& value = words[axis.name];
      const Json plain = value.is_boolean() ? Json(value.get<bool>() ? 1 : 0) : value;
      point.axes[axis.name] = axis.parse(plain.is_string() ? plain.get<std::string>() : plain.dump(), op);
    }
  }
  return points;
}

void add_symbolic_side(Operator& op, size_t index, const Json& declared) {
  op.inputs = slots_of(declared["inputs"]);
  op.outputs = slots_of(declared["outputs"]);
  describe_symbolically(op, signature_of(declared));
  op.arrange = [index](Case& problem) {
    const Json opened = open_in_python(problem, index);
    if (problem.from_file) return;
    for (TensorSpec& spec : problem.inputs) {
      const Json& spread = opened["spreads"][spec.name];
      spec.fill.low = spread[0];
      spec.fill.high = spread[1];
    }
    for (const auto& [name, type] : opened["generated"].items())
      problem.given[name] = Packed(element_named(type), problem.input(name).shape);
    python::ask(
        {{"do", "hand_over"}, {"case", python_id(problem)}, {"inputs", python::buffers_of(views_of(problem.given))}});
  };
}

TensorSpec spec_of(const Json& tensor) {
  TensorSpec spec{.name = tensor["name"], .type = element_named(tensor["dtype"]), .shape = tensor["shape"]};
  for (size_t axis = 0; axis < spec.shape.size(); ++axis)
    spec.axes.push_back(fmt::format("{}.shape[{}]", spec.name, axis));
  spec.strides = tensor["strides"].get<Shape>();
  spec.may_change = tensor.value("may_change", false);
  if (tensor.value("in_place", false)) spec.overwrites = spec.name;
  return spec;
}

// Gives the case the tensors that Python has found, and an operator that declares them.
void take_tensors(Case& problem, const Json& opened) {
  const auto own = std::make_shared<Operator>(*problem.op);
  problem.dtype = element_named(opened["dtype"]);
  own->parameters.clear();
  problem.parameters.clear();
  for (const Json& entry : opened["parameters"]) {
    const auto [parameter, value] = setting_of(entry);
    own->parameters.push_back(parameter);
    problem.parameters[parameter.name] = value;
  }
  for (const auto& [side, specs, slots] :
       {std::tuple("inputs", &problem.inputs, &own->inputs), std::tuple("outputs", &problem.outputs, &own->outputs)}) {
    specs->clear();
    slots->clear();
    for (const Json& tensor : opened[side]) {
      const TensorSpec& spec = specs->emplace_back(spec_of(tensor));
      const bool follows_dtype = own->example_takes_dtype && is_floating(spec.type) && spec.type == problem.dtype;
      slots->push_back({.name = spec.name, .axes = spec.axes, .may_be_fp32 = follows_dtype});
      if (!follows_dtype) slots->back().type = spec.type;
    }
  }
  // A fixture's first input gives the case its type.
  std::ranges::stable_partition(own->inputs, [](const Slot& slot) { return !slot.type; });
  problem.op = own.get();
  problem.own_op = own;
}

void add_example_side(Operator& op, size_t index, const Json& declared) {
  op.has_example = true;
  op.example_takes_dtype = declared["takes_dtype"];
  op.is_problem = declared["is_problem"];
  for (const auto& entry : declared["sizes"]) op.axes.push_back({entry[0], "a size", entry[1].get<int64_t>()});
  for (const Json& entry : declared["parameters"]) op.axes.push_back(axis_for(setting_of(entry)));
  op.describe = [](Case&) {};
  op.arrange = [index](Case& problem) {
    // The operator that holds this very function may be the one that is being replaced.
    const std::shared_ptr<const Operator> keep = problem.own_op;
    take_tensors(problem, open_in_python(problem, index));
  };
}

void add_cases(Operator& op, size_t index, const Json& declared) {
  op.standard_cases = points_of(op.axes, op.name, declared["cases"]);
  op.checked_cases = points_of(op.axes, op.name, declared["checked_cases"]);
  const auto propose = [index, axes = op.axes, name = op.name](const char* kind, int64_t seed) {
    return points_of(axes, name,
                     python::ask_in_worker({{"do", "propose"}, {"op", index}, {"kind", kind}, {"seed", seed}}));
  };
  op.sweep = [propose](Random& random) { return propose("edges", random.between(0, INT32_MAX)); };
  op.realistic = [propose, drawn = std::make_shared<std::deque<Point>>()](Random& random) {
    if (drawn->empty())
      std::ranges::copy(propose("realistic", random.between(0, INT32_MAX)), std::back_inserter(*drawn));
    Point point = drawn->front();
    drawn->pop_front();
    return point;
  };
  if (op.is_problem) op.shrunk = [propose] { return propose("small", 0).front(); };
}

}  // namespace

void add_python_operator(Operators& operators, size_t index, const Json& declared) {
  const std::string name = normalised_name(declared["name"]);
  for (const Operator& other : operators) {
    if (other.name == name || other.family == name) refuse("there is already an operator or family named {}", name);
  }
  Operator op{.name = name,
              .family = name,
              .summary = printable(declared["summary"]),
              .declared_at = python::place_of(declared),
              .declares_bytes = declared["declares_bytes"],
              .declares_flops = declared["declares_flops"],
              .bytes = [](const Case& problem) { return problem.oracle->work().bytes; },
              .flops = [](const Case& problem) { return problem.oracle->work().flops; }};
  (declared["has_example"].get<bool>() ? add_example_side : add_symbolic_side)(op, index, declared);
  if (!declared["values"].empty()) op.axes.push_back({"values", "the kind of input", {}, declared["values"]});
  add_operator(operators, std::move(op));
  add_cases(operators.back(), index, declared);
  operators.back().implementation(kReference).source_hash = hash_of_file(declared["place"][0]);
}

}  // namespace warpgauge::harness
