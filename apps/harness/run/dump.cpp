#include "harness/run/dump.h"

#include <fmt/format.h>

#include "harness/base/interruption.h"
#include "harness/base/machine.h"
#include "harness/fixture/fixture.h"
#include "harness/run/worker.h"

namespace warpgauge::harness {
namespace {

constexpr size_t kLongestStem = 180;
// The tensors, the file's image in HDF5, and a copy of that.
constexpr double kCopiesInMemory = 3;
// The reference solves a whole case on one core.
constexpr double kSavingTimeouts = 10;

// The hash tells apart what the readable part does not.
std::string file_name(const Result& result, const Case& problem, Draw draw) {
  std::string stem = fmt::format("{}.{}.{}.{}", result.op, result.dtype, result.impl, result.label);
  const std::string place = problem.from_file ? std::filesystem::absolute(result.label).string() : "";
  const size_t hash =
      std::hash<std::string>{}(fmt::format("{} {} {} {}", stem, place, problem.seed, static_cast<uint64_t>(draw)));
  std::ranges::replace_if(
      stem, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '.' && letter != '='; }, '_');
  return fmt::format("{}.{:012x}.h5", stem.substr(0, kLongestStem), hash >> 16);
}

Message dump(const std::filesystem::path& folder, const Job& job, const RunOptions& options, const Finished& step) {
  try {
    Case problem = job.load();
    problem.allow = problem.allow | options.allow;
    const std::string name = file_name(step.result, problem, step.suspect);
    save_case(folder / name, step.on_gpu ? *gpu().backend : host_backend(), problem, step.suspect,
              "warpgauge --dump: a failing case's inputs with the reference's outputs", true);
    return {"saved", name};
  } catch (const std::exception& error) {
    return {"failed", error.what()};
  }
}

}  // namespace

void save_case(const std::filesystem::path& path, Backend& backend, const Case& problem, Draw draw,
               const std::string& source, bool records_axes) {
  require_memory(kCopiesInMemory * every_tensor_once(problem), "this case");
  const std::map<std::string, Packed> inputs = drawn_inputs(backend, problem, draw);
  std::map<std::string, Packed> outputs;
  for (const TensorSpec& spec : problem.outputs) outputs[spec.name] = Packed(spec.type, spec.shape);
  solve(problem, views_of(inputs), views_of(outputs));
  write_fixture(
      path, problem,
      {views_of(inputs), views_of(outputs), source, records_axes && (!problem.from_file || !problem.axes.empty())});
}

void dump_failures(const std::string& folder, const std::vector<Job>& jobs, const RunOptions& options, RunLog& log) {
  std::vector<Finished*> failures;
  for (Finished& step : log.steps) {
    if (step.result.outcome == Outcome::fail) failures.push_back(&step);
  }
  const std::filesystem::path place = std::filesystem::absolute(folder);
  for (size_t next = 0; next < failures.size() && interruption() == 0;) {
    const auto work = [&](const Channel& channel) {
      channel.send({"begun"});
      for (size_t at = next; at < failures.size(); ++at)
        channel.send(dump(place, jobs[failures[at]->job], options, *failures[at]));
    };
    const auto death = run_in_worker(work, [&](const Message& message) {
      if (message.front() == "saved")
        failures[next++]->result.add_detail("saved as " + (std::filesystem::path(folder) / message.back()).string());
      if (message.front() == "failed") failures[next++]->result.add_detail("not saved: " + message.back());
      return std::max(kSavingTimeouts * options.timeout_seconds, kLeastLoadingSeconds);
    });
    if (death && next < failures.size()) failures[next++]->result.add_detail("not saved: saving it " + *death);
  }
}

}  // namespace warpgauge::harness
