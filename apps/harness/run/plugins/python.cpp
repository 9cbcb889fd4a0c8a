#include "harness/run/plugins/python.h"

#include <dlfcn.h>

#include <array>
#include <filesystem>
#include <mutex>
#include <sstream>

#include "harness/base/errors.h"
#include "harness/base/machine.h"
#include "harness/base/text.h"
#include "harness/model/operator.h"
#include "harness/run/worker.h"

namespace warpgauge::harness::python {
namespace {

using Reply = void (*)(void* context, const char* answer);
using Serve = void (*)(const char* request, uintptr_t call, Reply reply, void* context);

struct Installation {
  std::string program;
  std::string library;
  std::vector<std::filesystem::path> cuda_libraries;
};

Installation find_installation() {
  const std::string command = "python3 -c " + shell_quoted(source_of("probe")) + " 2>/dev/null </dev/null";
  std::string output;
  if (FILE* probe = popen(command.c_str(), "r")) {  // NOLINT(bugprone-command-processor): our own text.
    std::array<char, 4096> line{};
    // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): other loaders must wait for this answer.
    while (std::fgets(line.data(), line.size(), probe) != nullptr) output += line.data();
    pclose(probe);
  }
  Installation found;
  std::istringstream lines(output);
  if (!std::getline(lines, found.program)) refuse("there is no working python3 on the path");
  if (!std::getline(lines, found.library)) throw InputError(found.program);
  for (std::string line; std::getline(lines, line);) found.cuda_libraries.emplace_back(line);
  return found;
}

const Installation& installation() {
  static const Installation found = find_installation();
  return found;
}

std::string text_of(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

// Uses only functions of Python's stable ABI.
Serve start() {
  // Global, since extension modules expect to find the interpreter's symbols.
  void* library = dlopen(installation().library.c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) refuse("cannot load Python: {}", dlerror());
  const auto call = [library]<class Returned, class... Arguments>(Returned* /*type*/, const char* name,
                                                                  Arguments... arguments) {
    void* function = dlsym(library, name);
    if (function == nullptr) refuse("{} has no {}", installation().library, name);
    return reinterpret_cast<Returned (*)(Arguments...)>(function)(arguments...);
  };
  constexpr void* kNothing = nullptr;
  constexpr void** kPointer = nullptr;
  constexpr int* kStatus = nullptr;

  // From its program's place Python finds its virtual environment.
  call(kNothing, "Py_SetProgramName", call(kPointer, "Py_DecodeLocale", installation().program.c_str(), kNothing));
  call(kNothing, "Py_InitializeEx", 0);
  Serve serve = nullptr;
  nlohmann::ordered_json sources;
  for (const char* module : {"plugin", "memory", "calling", "kernels", "operators", "server"})
    sources[module] = source_of(module);
  const std::string script = fmt::format("{}\ninstall({}, {}, {})\n", source_of("bootstrap"), sources.dump(),
                                         reinterpret_cast<uintptr_t>(&serve), last_words_descriptor());
  if (call(kStatus, "PyRun_SimpleStringFlags", script.c_str(), kNothing) != 0 || serve == nullptr)
    refuse("{} could not start the host of plug-ins", installation().program);
  call(kPointer, "PyEval_SaveThread");
  return serve;
}

Json exchange(const char* request, uintptr_t call) {
  static const Serve serve = start();
  std::string text;
  serve(
      request, call, [](void* context, const char* answer) { *static_cast<std::string*>(context) = answer; }, &text);
  if (request == nullptr && text.empty()) return {};
  const Json answer = Json::parse(text);
  if (answer.contains("skip")) throw Declined(answer["skip"].get<std::string>());
  if (answer.contains("error")) throw std::runtime_error(answer["error"].get<std::string>());
  return answer.at("result");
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

// A process has one library of each name. PyTorch needs the very cuBLAS and NCCL that it came with, and we take any.
void locate() {
  constexpr const char* kSearchPath = "LD_LIBRARY_PATH";
  constexpr const char* kUsersSearchPath = "WARPGAUGE_RESTARTED_FROM";
  if (const char* users = std::getenv(kUsersSearchPath)) {
    *users == '\0' ? unsetenv(kSearchPath) : setenv(kSearchPath, users, 1);
    unsetenv(kUsersSearchPath);
    installation();
    return;
  }
  std::string folders;
  for (const std::filesystem::path& library : installation().cuda_libraries) {
    if (dlopen(library.filename().c_str(), RTLD_LAZY | RTLD_NOLOAD) != nullptr)
      folders += (folders.empty() ? "" : ":") + library.parent_path().string();
  }
  if (folders.empty()) return;
  const char* inherited = std::getenv(kSearchPath);
  const std::string users = inherited == nullptr ? "" : inherited;
  setenv(kUsersSearchPath, users.c_str(), 1);
  setenv(kSearchPath, (users.empty() ? folders : folders + ":" + users).c_str(), 1);
  restart_program();
}

Json ask(const Json& request) { return exchange(text_of(request).c_str(), 0); }

void run(uintptr_t call) { exchange(nullptr, call); }

void load(const Files& files) {
  static std::mutex loading;
  static size_t loaded = 0;
  for (const std::lock_guard lock(loading); loaded < files.size(); ++loaded)
    ask({{"do", "load"}, {"path", files[loaded]}});
}

Json buffer_of(const View& view) {
  return {{"data", reinterpret_cast<uintptr_t>(view.data)},
          {"dtype", name_of(view.type)},
          {"shape", shape_of(view)},
          {"strides", Shape(view.strides, view.strides + view.rank)}};
}

Json request_about(const char* action, const Case& problem) {
  Json request{{"do", action}, {"sizes", Json::object()}, {"parameters", Json::object()}};
  for (const auto& [symbol, size] : problem.sizes) {
    if (std::isalpha(static_cast<unsigned char>(symbol.front())) != 0) request["sizes"][symbol] = size;
  }
  for (const Parameter& parameter : problem.op->parameters) {
    if (problem.parameters.contains(parameter.name))
      request["parameters"][parameter.name] = value_of(parameter, problem.parameters.at(parameter.name));
  }
  return request;
}

}  // namespace warpgauge::harness::python
