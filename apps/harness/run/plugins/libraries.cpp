// Plug-ins that are shared libraries with the C interface.
#include <dlfcn.h>

#include <algorithm>
#include <deque>
#include <filesystem>

#include "harness/base/errors.h"
#include "harness/base/text.h"
#include "harness/check/buffers.h"
#include "harness/run/plugins/sources.h"
#include "harness/run/worker.h"
#include "warpgauge/plugin.h"

namespace warpgauge::harness {
namespace {

constexpr double kLoadingSeconds = 60;

const WarpgaugePlugin& open_plugin(const std::string& path) {
  void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) refuse("cannot load it: {}", dlerror());
  const auto entry = reinterpret_cast<decltype(&warpgauge_plugin)>(dlsym(library, "warpgauge_plugin"));
  const WarpgaugePlugin* plugin = entry == nullptr ? nullptr : entry();
  if (plugin == nullptr) refuse("it has no function warpgauge_plugin that returns a table");
  if (plugin->version != WARPGAUGE_PLUGIN_VERSION)
    refuse("it uses plug-in interface {}, but this program has {}", plugin->version, WARPGAUGE_PLUGIN_VERSION);
  if (plugin->implementations == nullptr || plugin->implementation_count == 0) refuse("it lists no implementations");
  return *plugin;
}

DLDataType dlpack_type(Element type) {
  return {static_cast<uint8_t>(info_of(type).dlpack_code), static_cast<uint8_t>(8 * size_of(type)), 1};
}

// A call in the plug-in's terms, with the storage that it points to.
class Marshalled {
 public:
  Marshalled(const Call& call, DLDeviceType device) {
    const auto describe = [&](const TensorSpec& spec, const View& source) {
      View& view = views_.emplace_back(source);
      return WarpgaugeTensor{spec.name.c_str(),
                             {view.data, {device, 0}, view.rank, dlpack_type(view.type), view.shape, view.strides, 0}};
    };
    const Case& problem = *call.problem;
    const bool allocated = !call.inputs.empty();
    for (const TensorSpec& spec : problem.inputs)
      inputs_.push_back(describe(spec, allocated ? call.inputs.at(spec.name) : layout_of(spec)));
    for (const TensorSpec& spec : problem.outputs)
      outputs_.push_back(describe(spec, allocated ? call.outputs.at(spec.name).front() : layout_of(spec)));
    for (const auto& [name, value] : problem.parameters) parameters_.push_back({name.c_str(), value});
    call_ = {problem.op->name.c_str(), inputs_.data(),     inputs_.size(), outputs_.data(),      outputs_.size(),
             parameters_.data(),       parameters_.size(), call.workspace, call.workspace_bytes, call.stream};
  }

  const WarpgaugeCall* get() const { return &call_; }

 private:
  std::deque<View> views_;
  std::vector<WarpgaugeTensor> inputs_, outputs_;
  std::vector<WarpgaugeParameter> parameters_;
  WarpgaugeCall call_{};
};

Runner runner_for(const WarpgaugeImplementation& theirs) {
  return {[&theirs, prepared = std::make_shared<bool>(false)](const Call& call) {
    const Marshalled marshalled(call, theirs.device);
    const auto invoke = [&](auto callback) { return callback == nullptr ? nullptr : callback(marshalled.get()); };
    if (!std::exchange(*prepared, true)) {
      if (const char* reason = invoke(theirs.declines)) throw Declined(reason);
      if (const char* error = invoke(theirs.prepare)) throw std::runtime_error(error);
    }
    if (const char* error = invoke(theirs.run)) throw std::runtime_error(error);
    return std::string("plugin");
  }};
}

struct Listed {
  std::string op;
  std::string name;
  bool on_gpu = false;
};

// The worker sends a message of three fields for each implementation, or of one for an error.
std::vector<Listed> list_entries(const std::string& path) {
  std::vector<Listed> entries;
  std::optional<std::string> failure;
  const auto report = [&](const Channel& channel) {
    try {
      const WarpgaugePlugin& plugin = open_plugin(path);
      for (size_t index = 0; index < plugin.implementation_count; ++index) {
        const WarpgaugeImplementation& one = plugin.implementations[index];
        if (one.op == nullptr || one.name == nullptr || one.run == nullptr)
          refuse("implementation {} lacks its op, name or run", index);
        if (one.device != kDLCPU && one.device != kDLCUDA) refuse("{} must run on kDLCPU or kDLCUDA", one.name);
        channel.send({one.op, one.name, one.device == kDLCUDA ? "gpu" : "cpu"});
      }
    } catch (const std::exception& error) {
      channel.send({error.what()});
    }
  };
  const auto death = run_in_worker(report, [&](const Message& message) {
    if (message.size() == 1)
      failure = message[0];
    else
      entries.push_back({message[0], message[1], message[2] == "gpu"});
    return kLoadingSeconds;
  });
  if (death) refuse("loading it {}", *death);
  if (failure) throw InputError(*failure);
  return entries;
}

}  // namespace

void load_library(Operators& operators, const std::string& path) {
  const std::vector<Listed> entries = list_entries(path);
  const std::string hash = hash_of_file(path);
  for (size_t index = 0; index < entries.size(); ++index) {
    const auto entry = [path = std::filesystem::absolute(path).string(), index]() -> const WarpgaugeImplementation& {
      return open_plugin(path).implementations[index];
    };
    const auto workspace = [entry](const Case& problem) {
      const WarpgaugeImplementation& theirs = entry();
      return theirs.workspace == nullptr ? 0 : theirs.workspace(Marshalled({.problem = &problem}, theirs.device).get());
    };
    add_implementation(find_operator(operators, entries[index].op),
                       {.name = entries[index].name,
                        .on_gpu = entries[index].on_gpu,
                        .workspace = workspace,
                        .prepare = [entry](const Case&) { return runner_for(entry()); },
                        .source_hash = hash});
  }
}

}  // namespace warpgauge::harness
