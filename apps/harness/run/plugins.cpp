#include "harness/run/plugins.h"

#include <fstream>
#include <iterator>

#include "harness/base/errors.h"
#include "harness/base/files.h"
#include "harness/run/plugins/sources.h"

namespace warpgauge::harness {

void add_implementation(Operator& op, Implementation implementation) {
  const std::string& name = implementation.name;
  if (name.empty() ||
      !std::ranges::all_of(name, [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; })) {
    refuse("the name '{}' must be letters, digits and underscores", name);
  }
  if (Operator::declares(op.implementations, name)) refuse("{} already has an implementation named {}", op.name, name);
  implementation.declines = [own = implementation.declines](const Case& problem) {
    return problem.outputs.front().copies > 1 ? "plug-ins take no cases with several ranks" : own(problem);
  };
  op.implementations.push_back(std::move(implementation));
}

std::string hash_of_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  uint64_t hash = 0;
  for (uint64_t word = 0; file.read(reinterpret_cast<char*>(&word), sizeof word).gcount() > 0; word = 0)
    hash = scramble(hash ^ word);
  return fmt::format("{:012x}", hash >> 16);
}

void load_plugins(Operators& operators, const Sources& sources, const PythonHost& host) {
  Sources in_python{{}, sources.problems, sources.solutions};
  std::vector<std::string> libraries;
  for (const std::string& path : sources.plugins)
    (extension_of(path) == ".py" ? in_python.plugins : libraries).push_back(path);
  if (host.serve != nullptr) load_python_files(operators, in_python, host);
  for (const std::string& path : libraries) {
    try {
      load_library(operators, path);
    } catch (const InputError& error) {
      refuse("plug-in {}: {}", path, error.what());
    }
  }
}

}  // namespace warpgauge::harness
