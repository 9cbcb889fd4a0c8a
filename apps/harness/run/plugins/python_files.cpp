// Finds out what Python files declare, and makes implementations of their kernels.
#include <filesystem>
#include <set>

#include "harness/base/errors.h"
#include "harness/base/text.h"
#include "harness/run/plugins/python_operators.h"
#include "harness/run/plugins/sources.h"
#include "harness/run/worker.h"

namespace warpgauge::harness {
namespace {

using python::Files;
using python::Json;

constexpr double kLoadingSeconds = 120;

// The worker names each file as it begins, and ends with the declarations or an error.
Json declarations_in(const Files& files) {
  std::string current = files.front();
  std::optional<std::string> failure;
  Json declared;
  const auto report = [&](const Channel& channel) {
    try {
      for (auto end = files.begin() + 1; end <= files.end(); ++end) {
        channel.send({"file", *(end - 1)});
        if (!std::filesystem::is_regular_file(*(end - 1))) refuse("there is no such file");
        python::load({files.begin(), end});
      }
      channel.send({"declared", python::ask({{"do", "describe"}}).dump()});
    } catch (const std::exception& error) {
      channel.send({"error", error.what()});
    }
  };
  try {
    python::locate();
  } catch (const InputError& error) {
    refuse("plug-in {}: {}", current, error.what());
  }
  const auto death = run_in_worker(report, [&](const Message& message) {
    if (message[0] == "file") current = message[1];
    if (message[0] == "error") failure = message[1];
    if (message[0] == "declared") declared = Json::parse(message[1]);
    return kLoadingSeconds;
  });
  if (death) refuse("plug-in {}: loading it {}", current, *death);
  if (failure) refuse("plug-in {}: {}", current, *failure);
  return declared;
}

// Python keeps its views of each set of buffers for as long as this lives.
class Bindings {
 public:
  Bindings(const Files& files, size_t kernel) : kernel_(kernel) { python::load(files); }
  Bindings(const Bindings&) = delete;
  Bindings& operator=(const Bindings&) = delete;
  ~Bindings() {
    try {
      python::ask({{"do", "release"}});
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a dead CUDA context has been reported already.
    }
  }

  static uintptr_t key_of(const Call& call) { return reinterpret_cast<uintptr_t>(&call); }

  void stage(const Call& call) const {
    Json request = python::request_about("stage", *call.problem);
    request.update({{"kernel", kernel_}, {"call", key_of(call)}, {"stream", reinterpret_cast<uintptr_t>(call.stream)}});
    for (const auto& [name, view] : call.inputs) request["inputs"][name] = python::buffer_of(view);
    for (const TensorSpec& spec : call.problem->outputs) {
      request["outputs"][spec.name] = python::buffer_of(call.outputs.at(spec.name).front());
      request["output_order"].push_back(spec.name);
    }
    python::ask(request);
  }

 private:
  size_t kernel_;
};

Runner runner_for(const Files& files, size_t kernel) {
  return {.run =
              [](const Call& call) {
                python::run(Bindings::key_of(call));
                return std::string("python");
              },
          .stage_inputs = [bindings =
                               std::make_shared<Bindings>(files, kernel)](const Call& call) { bindings->stage(call); },
          .collect_outputs =
              [](const Call& call) {
                python::ask({{"do", "collect"}, {"call", Bindings::key_of(call)}});
              },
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
  if (is_floating(problem.dtype) && !types.empty() && std::ranges::count(types, name_of(problem.dtype)) == 0)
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

void add_kernel(Operators& operators, const Files& files, size_t index, const Json& kernel) {
  Operator& op = find_operator(operators, kernel["op"]);
  require_known_arguments(op, kernel["arguments"]);
  const std::set<std::string> omitted = kernel["omits"];
  for (const std::string& name : omitted) {
    if (!Operator::declares(op.outputs, name)) refuse("{} has no output named {} to omit", op.name, name);
  }
  add_implementation(op, {.name = kernel["name"],
                          .on_gpu = kernel["on_gpu"],
                          .declines = [kernel](const Case& problem) { return reason_to_decline(kernel, problem); },
                          .load = [files] { python::load(files); },
                          .prepare = [files, index](const Case&) { return runner_for(files, index); },
                          .source_hash = hash_of_file(kernel["place"][0]),
                          .omitted = omitted});
}

template <class Add>
void add_each(const Json& declarations, Add add) {
  for (size_t index = 0; index < declarations.size(); ++index) {
    try {
      add(index, declarations[index]);
    } catch (const InputError& error) {
      refuse("plug-in {}: {}", place_of(declarations[index]), error.what());
    }
  }
}

}  // namespace

void load_python_files(Operators& operators, const std::vector<std::string>& paths) {
  const Json declared = declarations_in(paths);
  add_each(declared["operators"],
           [&](size_t index, const Json& one) { add_python_operator(operators, paths, index, one); });
  add_each(declared["kernels"], [&](size_t index, const Json& one) { add_kernel(operators, paths, index, one); });
}

}  // namespace warpgauge::harness
