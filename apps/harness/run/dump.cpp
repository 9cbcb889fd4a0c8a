#include "harness/run/dump.h"

#include <fmt/format.h>

#include "harness/fixture/fixture.h"

namespace warpgauge::harness {
namespace {

std::string file_name(const Result& result) {
  std::string name = fmt::format("{}.{}.{}.{}.h5", result.op, result.dtype, result.impl, result.label);
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '.' && letter != '='; }, '_');
  return name.size() > 200 ? fmt::format("{}.{:x}.h5", name.substr(0, 180), std::hash<std::string>{}(name)) : name;
}

}  // namespace

std::string dump(const std::string& folder, const Subject& subject, const Judge& judge, Examiner& examiner,
                 const Result& result) {
  Part part = judge.is_small() ? Part{subject.problem} : judge.partition().at(examiner.worst().worst_part);
  examiner.buffers().load_inputs(examiner.suspect(), Poison::first);
  part.read_inputs(subject.backend, examiner.buffers().original_inputs());
  const std::filesystem::path path = std::filesystem::path(folder) / file_name(result);
  write_fixture(path, part, "warpgauge --dump: a failing case's inputs with the reference's outputs");
  return path.string();
}

}  // namespace warpgauge::harness
