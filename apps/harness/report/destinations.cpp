#include "harness/report/destinations.h"

#include <set>

#include "harness/base/console.h"
#include "harness/base/errors.h"
#include "harness/base/files.h"
#include "harness/report/csv.h"

namespace warpgauge::harness {
namespace {

// What an existing file holds that this destination's flag never writes, or null.
const char* foreign_contents(const Destination& destination) {
  const std::string start = is_stream(destination.path) ? "" : first_bytes(destination.path, 1 << 16);
  if (start.empty()) return nullptr;
  const std::string extension = extension_of(destination.path);
  if (destination.holds != Destination::Holds::report && looks_like_report(start)) return "a CSV report";
  const bool is_hdf5 =
      std::set<std::string>{".h5", ".hdf5", ".hdf"}.contains(extension) || start.starts_with("\x89HDF");
  if (is_hdf5) return destination.holds == Destination::Holds::fixture ? nullptr : "a fixture";
  if (start.find('\0') != std::string::npos) return "binary data";
  return extension == ".csv" && destination.holds != Destination::Holds::report && destination.flag == "-o" ? "CSV data"
                                                                                                            : nullptr;
}

}  // namespace

void claim_destinations(const std::vector<Destination>& destinations, const std::vector<std::string>& inputs) {
  for (const Destination& destination : destinations) {
    const std::string& path = destination.path;
    if (path.empty()) continue;
    require_writable(path);
    for (const std::string& input : inputs) {
      std::error_code ignored;
      if (std::filesystem::equivalent(path, input, ignored)) refuse("cannot write {}: it is also an input", path);
    }
    for (const Destination& other : destinations) {
      if (&other != &destination && !other.path.empty() && same_file(path, other.path))
        refuse("cannot write {}: {} and {} name the same file", path, destination.flag, other.flag);
    }
    if (const char* contents = foreign_contents(destination)) {
      refuse(
          "cannot write {}: it holds {}, which {} would replace. Name the file to write straight after {}, or remove "
          "this one",
          path, contents, destination.flag, destination.flag);
    }
    if (is_standard_output(path)) leave_stdout_to_a_report();
  }
}

}  // namespace warpgauge::harness
