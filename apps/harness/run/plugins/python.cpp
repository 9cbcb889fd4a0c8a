#include "harness/run/plugins/python.h"

#include <filesystem>

#include "harness/base/errors.h"
#include "harness/base/machine.h"
#include "harness/model/operator.h"
#include "harness/run/worker.h"

namespace warpgauge::harness::python {
namespace {

constexpr double kAnsweringSeconds = 120;

PythonHost host;
Json files;  // With absolute paths, as a kernel may change the working folder.
bool is_loaded = false;

// What Python has said during one request.
struct Conversation {
  const std::function<void()>& progress;
  std::string answer;
};

// No text is a sign of life.
void hear(void* context, const char* text) {
  Conversation& conversation = *static_cast<Conversation*>(context);
  if (text == nullptr)
    conversation.progress();
  else
    conversation.answer = text;
}

Json exchange(const char* request, uintptr_t call, const std::function<void()>& progress) {
  Conversation conversation{progress};
  host.serve(request, call, hear, &conversation);
  if (request == nullptr && conversation.answer.empty()) return {};
  const Json answer = Json::parse(conversation.answer);
  if (answer.contains("skip")) throw Declined(answer["skip"].get<std::string>());
  if (answer.contains("refusal")) throw InputError(answer["refusal"].get<std::string>());
  if (answer.contains("fault")) throw WrongResult(answer["fault"].get<std::string>());
  return answer.at("result");
}

Json send(
    const Json& request, const std::function<void()>& progress = [] {}) {
  return exchange(request.dump(-1, ' ', false, Json::error_handler_t::replace).c_str(), 0, progress);
}

Json element_table() {
  Json table;
  for (const ElementInfo& info : kElements) {
    table.push_back({{"name", info.name},
                     {"long_name", info.long_name},
                     {"bytes", info.bytes},
                     {"is_floating", is_floating(info.type)},
                     {"tolerance", info.tolerance},
                     {"step", info.smallest_step},
                     {"largest", info.largest}});
  }
  return table;
}

void load_files(const std::function<void(const std::string& plugin)>& announce) {
  if (is_loaded) return;
  send({{"do", "enter"},
        {"last_words", last_words_descriptor()},
        {"elements", element_table()},
        {"tf32_tolerance", kTf32Tolerance},
        {"memory", usable_memory()}});
  for (const Json& plugin : files["plugins"]) {
    announce(plugin["name"]);
    send({{"do", "load"}, {"path", plugin["path"]}});
  }
  announce("");
  send({{"do", "complete"},
        {"problems", files["problems"]},
        {"solutions", files["solutions"]},
        {"taken", files["taken"]}});
  is_loaded = true;
}

Json value_of(const Parameter& parameter, double value) {
  switch (parameter.kind) {
    case Parameter::Kind::integer:
      return static_cast<int64_t>(value);
    case Parameter::Kind::flag:
      return value != 0;
    case Parameter::Kind::choice:
      return parameter.choices.at(static_cast<size_t>(value));
    default:
      return value;
  }
}

}  // namespace

void use(const PythonHost& python, const Sources& sources, const std::vector<std::string>& built_in_names) {
  host = python;
  fork_workers_with(host.fork);
  const auto located = [](const std::vector<std::string>& names) {
    Json list = Json::array();
    for (const std::string& name : names) list.push_back({{"name", name}, {"path", std::filesystem::absolute(name)}});
    return list;
  };
  files = {{"plugins", located(sources.plugins)},
           {"problems", located(sources.problems)},
           {"solutions", located(sources.solutions)},
           {"taken", built_in_names}};
}

void load() {
  load_files([](const std::string&) {});
}

Json ask(const Json& request, const std::function<void()>& progress) {
  load();
  return send(request, progress);
}

void run(uintptr_t call) {
  static const std::function<void()> nothing = [] {};
  exchange(nullptr, call, nothing);
}

Json ask_in_worker(const Json& request) {
  const auto work = [&](const Channel& channel) {
    try {
      load_files([&](const std::string& plugin) { channel.send({"plugin", plugin}); });
      channel.send({"answer", send(request, [&] { channel.send({"alive"}); }).dump()});
    } catch (const std::exception& error) {
      channel.send({"error", error.what()});
    }
  };
  std::map<std::string, std::string> heard;
  const auto death = run_in_worker(work, [&](const Message& message) {
    heard[message.front()] = message.back();
    return kAnsweringSeconds;
  });
  const std::string place = heard["plugin"].empty() ? "" : fmt::format("plug-in {}: ", heard["plugin"]);
  if (death) refuse("{}{} {}", place, place.empty() ? "Python" : "loading it", *death);
  if (heard.contains("error")) refuse("{}{}", place, heard["error"]);
  return Json::parse(heard["answer"]);
}

void preload() { send({{"do", "preload"}, {"files", files}}); }

Json buffers_of(const Views& views, void* stream) {
  Json buffers = Json::object();
  for (const auto& [name, view] : views) {
    buffers[name] = {{"data", reinterpret_cast<uintptr_t>(view.data)},
                     {"dtype", name_of(view.type)},
                     {"shape", shape_of(view)},
                     {"strides", Shape(view.strides, view.strides + view.rank)},
                     {"on_gpu", stream != nullptr}};
  }
  return buffers;
}

Json sizes_of(const Case& problem) {
  Json sizes = Json::object();
  if (problem.op->has_example) return sizes;
  for (const auto& [symbol, size] : problem.sizes) {
    if (std::isalpha(static_cast<unsigned char>(symbol.front())) != 0) sizes[symbol] = size;
  }
  return sizes;
}

Json parameters_of(const Case& problem) {
  Json parameters = Json::object();
  for (const Parameter& parameter : problem.op->parameters) {
    if (problem.parameters.contains(parameter.name))
      parameters[parameter.name] = value_of(parameter, problem.parameters.at(parameter.name));
  }
  return parameters;
}

std::string place_of(const Json& declaration) {
  return fmt::format("{}:{}", declaration["place"][0].get<std::string>(), declaration["place"][1].get<int>());
}

}  // namespace warpgauge::harness::python
