// Loads the program's library, or hands over to python3, which loads it as it would any extension.
#include <dlfcn.h>
#include <strings.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>
#include <vector>

#include "cli/command.h"

namespace {

namespace fs = std::filesystem;

constexpr int kBadUsage = 2;

bool needs_python(const std::vector<std::string>& words) {
  for (size_t at = 0; at < words.size() && words[at] != "--"; ++at) {
    const size_t equals = words[at].find('=');
    const std::string flag = words[at].substr(0, equals);
    const std::string next = at + 1 < words.size() ? words[at + 1] : "";
    const fs::path value = equals == std::string::npos ? next : words[at].substr(equals + 1);
    if (flag == "--problem" || (flag == "--plugin" && strcasecmp(value.extension().c_str(), ".py") == 0)) return true;
  }
  return false;
}

// Google Benchmark reads these as it is loaded, and they would change or crash a run. V is its verbosity.
void* open_unseen_by_benchmark(const fs::path& library) {
  std::vector<std::pair<std::string, std::string>> hidden;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry, name = text.substr(0, text.find('='));
    if (name == "V" || name.starts_with("BENCHMARK_"))
      hidden.emplace_back(name, text.substr(std::min(name.size() + 1, text.size())));
  }
  for (const auto& [name, value] : hidden) unsetenv(name.c_str());
  void* handle = dlopen(library.c_str(), RTLD_LAZY);
  for (const auto& [name, value] : hidden) setenv(name.c_str(), value.c_str(), 1);
  return handle;
}

// A build folder has it beside the program, and an installation one level up.
fs::path private_folder() {
  std::error_code ignored;
  const fs::path here = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  const fs::path beside = here / "libexec";
  return fs::exists(beside / WARPGAUGE_LIBRARY, ignored) ? beside : here.parent_path() / "libexec";
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only a lack of memory throws.
  const fs::path folder = private_folder(), library = folder / WARPGAUGE_LIBRARY;
  if (needs_python({argv, argv + argc})) {
    std::string python = "python3", script = folder / "warpgauge/plugin/start.py", path = library;
    std::vector<char*> words{python.data(), script.data(), path.data()};
    words.insert(words.end(), argv, argv + argc + 1);
    execvp(python.c_str(), words.data());
    std::fprintf(stderr, "error: there is no working python3 on the path: %s\n", std::strerror(errno));
    return kBadUsage;
  }
  void* handle = open_unseen_by_benchmark(library);
  void* entry = handle == nullptr ? nullptr : dlsym(handle, "warpgauge_main");
  if (entry != nullptr) return reinterpret_cast<decltype(&warpgauge_main)>(entry)(argc, argv, nullptr);
  std::fprintf(stderr, "error: cannot load the program: %s\n", dlerror());
  return kBadUsage;
}
