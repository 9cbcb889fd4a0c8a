// Makes an operator of a reference in Python and its symbolic shapes.
#include "harness/run/plugins/python_operators.h"

#include <numeric>

#include "harness/base/errors.h"
#include "harness/base/text.h"
#include "harness/model/symbolic.h"
#include "harness/run/plugins/sources.h"

namespace warpgauge::harness {
namespace {

using python::Json;

Element element_named(const std::string& name) {
  for (const Element type : {Element::int16, Element::int32, Element::int64}) {
    if (name_of(type) == name) return type;
  }
  return parse_floating_type(name).value_or(Element::fp32);
}

std::vector<Slot> slots_of(const Json& tensors) {
  std::vector<Slot> slots;
  for (const Json& tensor : tensors) {
    slots.push_back({.name = tensor["name"], .axes = tensor["axes"]});
    if (const std::string type = tensor["dtype"]; !type.empty()) slots.back().type = element_named(type);
  }
  return slots;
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
  for (const Json& entry : declared["parameters"]) {
    const Json& value = entry[1];
    Parameter parameter{.name = entry[0]};
    if (value.is_boolean()) parameter.kind = Parameter::Kind::flag;
    if (value.is_number_float()) parameter.kind = Parameter::Kind::real;
    if (value.is_array()) parameter = {.name = entry[0], .kind = Parameter::Kind::choice, .choices = value};
    signature.settings.push_back({parameter, value.is_number() ? value.get<double>() : value == true ? 1 : 0});
  }
  for (const Json& type : declared["dtypes"]) signature.types.push_back(element_named(type));
  return signature;
}

Point point_of(const Operator& op, const Json& words) {
  Point point{.dtype = element_named(words["dtype"])};
  for (const Axis& axis : op.axes) {
    if (!words.contains(axis.name)) continue;
    const Json& value = words[axis.name];
    point.axes[axis.name] = axis.parse(value.is_string() ? value.get<std::string>() : value.dump(), op.name);
  }
  return point;
}

// The functions that the user wrote. A fault in one is the declaration's, and no kernel's.
struct Functions {
  python::Files files;
  size_t index;

  Json ask(Json request, const char* function) const {
    try {
      python::load(files);
      request["op"] = index;
      return python::ask(request);
    } catch (const std::runtime_error& error) {
      refuse("the operator's {} failed: {}", function, error.what());
    }
  }

  void generate(Case& problem) const {
    Json request = python::request_about("generate", problem);
    request["seed"] = problem.seed;
    std::map<std::string, Packed> room;
    for (const TensorSpec& spec : problem.inputs) {
      room[spec.name] = Packed(is_floating(spec.type) ? Element::fp32 : spec.type, spec.shape);
      request["inputs"][spec.name] = python::buffer_of(room[spec.name].view);
    }
    for (const Json& name : ask(request, "input generator")) problem.given[name] = room.at(name);
  }

  double flops(const Case& problem) const { return ask(python::request_about("flops", problem), "count of FLOPs"); }

  Expectations solve(const Part& part) const {
    const auto buffer_of = [](const Tensor& tensor) {
      return python::buffer_of(dense_view(const_cast<double*>(tensor.values.data()), Element::fp64, tensor.shape));
    };
    Json request = python::request_about("solve", part);
    for (const auto& [name, tensor] : part.values) request["inputs"][name] = buffer_of(tensor);
    Expectations expected;
    for (const TensorSpec& spec : part.outputs) {
      Expectation& rule = expected[spec.name] = {.want = Tensor(spec.shape), .scale_is_rms = true};
      rule.slice_axes.resize(spec.shape.size() - 1);
      std::iota(rule.slice_axes.begin(), rule.slice_axes.end(), 0);
      rule.precision = spec.type;  // The narrowest floating type comes first.
      for (const TensorSpec& input : part.inputs) rule.precision = std::min(*rule.precision, input.type);
      request["outputs"][spec.name] = buffer_of(rule.want);
    }
    ask(request, "reference");
    return expected;
  }
};

}  // namespace

std::string place_of(const Json& declaration) {
  return fmt::format("{}:{}", declaration["place"][0].get<std::string>(), declaration["place"][1].get<int>());
}

void add_python_operator(Operators& operators, const python::Files& files, size_t index, const Json& declared) {
  const std::string name = normalised_name(declared["name"]);
  for (const Operator& other : operators) {
    if (other.name == name || other.family == name) refuse("there is already an operator or family named {}", name);
  }
  Operator op{.name = name,
              .family = name,
              .summary = printable(declared["summary"]),
              .inputs = slots_of(declared["inputs"]),
              .outputs = slots_of(declared["outputs"]),
              .independent = declared["independent"],
              .declared_at = place_of(declared)};
  const Symbolic signature = signature_of(declared);
  describe_symbolically(op, signature);
  for (const Json& words : declared["cases"]) op.standard_cases.push_back(point_of(op, words));
  add_symbolic_sweeps(op, signature);

  const Functions functions{files, index};
  op.reference = [functions](const Part& part, const Tensors&) { return functions.solve(part); };
  op.flops = [](const Case&) { return 0.0; };
  if (declared["counts_flops"].get<bool>())
    op.flops = [functions](const Case& problem) { return functions.flops(problem); };
  // Python starts here, so that its imports count towards no kernel's time limit.
  op.arrange = [functions, flops = op.flops, generates = declared["generates"].get<bool>()](Case& problem) {
    python::load(functions.files);
    flops(problem);
    if (generates && !problem.from_file) functions.generate(problem);
  };
  add_operator(operators, std::move(op));
  operators.back().implementation(kReference).source_hash = hash_of_file(declared["place"][0]);
}

}  // namespace warpgauge::harness
