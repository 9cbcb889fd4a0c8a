// Finds out what Python files declare, and makes implementations of their kernels.
#include <set>

#include "harness/base/errors.h"
#include "harness/base/text.h"
#include "harness/run/plugins/python_operators.h"
#include "harness/run/plugins/python_oracle.h"
#include "harness/run/plugins/sources.h"

namespace warpgauge::harness {
namespace {

using python::Json;

// Python keeps its views of each set of buffers for as long as this lives.
class Bindings {
 public:
  explicit Bindings(size_t kernel) : kernel_(kernel) {}
  Bindings(const Bindings&) = delete;
  Bindings& operator=(const Bindings&) = delete;
  ~Bindings() {
    try {
      python::ask({{"do", "release"}});
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a dead CUDA context has been reported already.
    }
  }

  static uintptr_t key_of(const Call& call) { return reinterpret_cast<uintptr_t>(&call); }

  void stage(const Call& call) {
    Json request{{"do", "stage"}, {"call", key_of(call)}};
    if (bound_.insert(&call).second) request["binding"] = binding_of(call);
    python::ask(request);
  }

 private:
  Json binding_of(const Call& call) const {
    const Case& problem = *call.problem;
    Views outputs;
    std::vector<std::string> order;
    for (const TensorSpec& spec : problem.outputs) {
      outputs[spec.name] = call.outputs.at(spec.name).front();
      order.push_back(spec.name);
    }
    return {{"kernel", kernel_},
            {"variant", call.variant == nullptr ? "" : call.variant},
            {"case", python_id(problem)},
            {"is_timed", problem.is_timed},
            {"stream", reinterpret_cast<uintptr_t>(call.stream)},
            {"sizes", python::sizes_of(problem)},
            {"parameters", python::parameters_of(problem)},
            {"inputs", python::buffers_of(call.inputs, call.stream)},
            {"outputs", python::buffers_of(outputs, call.stream)},
            {"output_order", order}};
  }

  size_t kernel_;
  std::set<const Call*> bound_;
};

Runner runner_for(size_t kernel, bool is_backward) {
  return {.run =
              [](const Call& call) {
                python::run(Bindings::key_of(call));
                return std::string("python");
              },
          .capturable = !is_backward,
          .stage_inputs = [bindings = std::make_shared<Bindings>(kernel)](const Call& call) { bindings->stage(call); },
          .collect_outputs =
              [](const Call& call) {
                python::ask({{"do", "collect"}, {"call", Bindings::key_of(call)}});
              },
          .around_capture =
              [](bool begins) {
                python::ask({{"do", "capture"}, {"begins", begins}});
              },
          .is_queued = is_backward,
          .compiles = true};
}

void require_known_arguments(const Operator& op, const Json& arguments) {
  std::set<std::string> known;
  for (const auto* slots : {&op.inputs, &op.outputs}) {
    for (const Slot& slot : *slots) {
      known.insert(slot.name);
      for (const std::string& symbol : slot.axes) {
        if (std::isalpha(static_cast<unsigned char>(symbol.front())) != 0) known.insert(symbol);
      }
    }
  }
  for (const Parameter& parameter : op.parameters) known.insert(parameter.name);
  for (const auto& [name, required] : arguments.items()) {
    if (required.get<bool>() && !known.contains(name))
      refuse("{} has no tensor, size or parameter named {}{}", op.name, name,
             suggest(name, {known.begin(), known.end()}));
  }
}

std::string reason_to_decline(const Json& kernel, const Case& problem) {
  const std::vector<std::string> types = kernel["dtypes"];
  if (is_floating(problem.dtype) && !types.empty() && std::ranges::count(types, problem.dtype, element_named) == 0)
    return "its dtypes leave out " + name_of(problem.dtype);
  const std::set<std::string> omitted = kernel["omits"];
  if (std::ranges::all_of(problem.outputs, [&](const TensorSpec& spec) { return omitted.contains(spec.name); }))
    return "it omits every output";
  const Json& arguments = kernel["arguments"];
  for (const Slot& slot : problem.op->inputs) {
    const bool taken = (arguments.contains(slot.name) || arguments.contains("**")) &&
                       !Operator::declares(problem.op->outputs, slot.name);
    if (slot.optional && !taken && problem.find_input(slot.name) != nullptr) return "it takes no input " + slot.name;
  }
  return "";
}

void add_kernel(Operators& operators, size_t index, const Json& kernel) {
  Operator& op = find_operator(operators, kernel["op"]);
  const std::set<std::string> omitted = kernel["omits"];
  if (!op.has_example) {  // Otherwise only a case shows which names there are.
    require_known_arguments(op, kernel["arguments"]);
    for (const std::string& name : omitted) {
      if (!Operator::declares(op.outputs, name)) refuse("{} has no output named {} to omit", op.name, name);
    }
  }
  const std::string role = kernel["role"];
  add_implementation(op, {.name = kernel["name"],
                          .on_gpu = kernel["device"] != "cpu",
                          .is_baseline = role == "baseline",
                          .falls_back_to_cpu = kernel["device"] == "any",
                          .only_when_named = role == "on request",
                          .is_interpreted = true,
                          .allow = {.nondeterminism = role != "kernel"},
                          .declines = [kernel](const Case& problem) { return reason_to_decline(kernel, problem); },
                          .load =
                              [index] {
                                python::ask({{"do", "prepare"}, {"kernel", index}});
                              },
                          .prepare = [index, is_backward = kernel["is_backward"].get<bool>()](
                                         const Case&) { return runner_for(index, is_backward); },
                          .variants = kernel["variants"],
                          .defaults_to_first_variant = true,
                          .source_hash = hash_of_file(kernel["place"][0]),
                          .omitted = omitted});
}

template <class Add>
void add_each(const Json& declarations, Add add) {
  for (size_t index = 0; index < declarations.size(); ++index) {
    try {
      add(index, declarations[index]);
    } catch (const InputError& error) {
      refuse("plug-in {}: {}", python::place_of(declarations[index]), error.what());
    }
  }
}

}  // namespace

void load_python_files(Operators& operators, const Sources& sources, const PythonHost& host) {
  std::vector<std::string> names;
  for (const Operator& op : operators) names.insert(names.end(), {op.name, op.family});
  python::use(host, sources, names);
  python::preload();
  const Json declared = python::ask_in_worker({{"do", "describe"}});
  add_each(declared["operators"], [&](size_t index, const Json& one) { add_python_operator(operators, index, one); });
  add_each(declared["kernels"], [&](size_t index, const Json& one) { add_kernel(operators, index, one); });
}

}  // namespace warpgauge::harness
