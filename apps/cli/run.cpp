#include "cli/run.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "build_info.h"
#include "cli/jobs.h"
#include "harness/base/console.h"
#include "harness/base/errors.h"
#include "harness/base/interruption.h"
#include "harness/base/text.h"
#include "harness/report/destinations.h"
#include "harness/report/merge.h"

namespace warpgauge::cli {
namespace {

// Rewrites one line on a terminal, and adds a line now and then in a log.
class Progress {
 public:
  explicit Progress(const std::vector<Job>& jobs) : jobs_(jobs) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (terminal_) std::fputs("\r\033[K", stderr);
  }

  void show(size_t job) {
    const auto now = std::chrono::steady_clock::now();
    if (now - shown_ < std::chrono::milliseconds(terminal_ ? 200 : 10'000)) return;
    shown_ = now;
    const std::string line = fmt::format("[{}/{}] {}", job + 1, jobs_.size(), printable(jobs_[job].title));
    warn("{}", terminal_ ? "\r\033[K" + line.substr(0, 78) : line + "\n");
  }

 private:
  const std::vector<Job>& jobs_;
  bool terminal_ = isatty(STDERR_FILENO) != 0;
  std::chrono::steady_clock::time_point shown_ = std::chrono::steady_clock::now();
};

void require_known_names(const Operators& operators, const RunRequest& request) {
  std::set<std::string> implementations;
  std::set<std::string> variants{"all"};
  for (const Operator* op : select_operators(
           operators, request.selection.paths.empty() ? request.selection.ops : std::vector<std::string>{})) {
    for (const Implementation& implementation : op->implementations) {
      implementations.insert(implementation.name);
      variants.insert(implementation.variants.begin(), implementation.variants.end());
    }
  }
  const auto require = [](const char* kind, const std::vector<std::string>& names, const std::set<std::string>& known) {
    for (const std::string& name : names) {
      if (!known.contains(name)) refuse("unknown {} '{}'{}", kind, name, suggest(name, {known.begin(), known.end()}));
    }
  };
  require("implementation", request.options.implementations, implementations);
  require("implementation", request.options.sampled_implementations, implementations);
  require("variant", request.options.variants, variants);
}

void claim_outputs(const RunRequest& request, const std::vector<Job>& jobs) {
  std::vector<std::string> inputs = request.plugins;
  if (!request.selection.report.empty() && !request.merge) inputs.push_back(request.selection.report);
  for (const Job& job : jobs) inputs.push_back(job.title);
  claim_destinations(
      {{"--csv", request.csv, Destination::Holds::report}, {"--json", request.json}, {"--junit", request.junit}},
      inputs);
}

// Deals the jobs out in turn, since neighbours tend to take equally long.
std::vector<Job> share_of(const std::vector<Job>& jobs, Shard shard) {
  std::vector<Job> share;
  for (size_t at = shard.index - 1; at < jobs.size(); at += shard.count) share.push_back(jobs[at]);
  return share;
}

}  // namespace

Results Run::results() const {
  Results all;
  for (const Finished& step : steps) all.push_back(step.result);
  return all;
}

Results Run::results_that_ran() const {
  Results ran = results();
  std::erase_if(ran, [](const Result& result) { return !result.ran(); });
  return ran;
}

std::string Run::replay(const Finished& step) const {
  if (jobs[step.job].replay.empty()) return "";
  const std::string& impl = step.result.impl;
  const size_t colon = impl.find(':');
  return fmt::format("{} --impl {}{}", jobs[step.job].replay, shell_quoted(impl.substr(0, colon)),
                     colon == std::string::npos ? "" : " --variant " + impl.substr(colon + 1));
}

Run run(const Operators& operators, const RunRequest& request) {
  const Selection& selection = request.selection;
  std::vector<Job> jobs = !selection.report.empty() ? reported_jobs(operators, request)
                          : selection.paths.empty() ? generated_jobs(operators, request)
                                                    : file_jobs(operators, selection);
  claim_outputs(request, jobs);
  if (!request.options.trial.timed && selection.paths.empty() && !selection.sweep && selection.ops.empty())
    refuse("nothing to validate: give files or folders, --sweep, or --op");
  if (jobs.empty()) refuse("nothing was checked: no operator has all of these axes");
  require_known_names(operators, request);
  if (request.merge) report_to_merge_into(request.csv);
  if (!request.options.trial.dump_folder.empty())
    std::filesystem::create_directories(request.options.trial.dump_folder);
  if (request.require_gpu) {
    const std::string absence = gpu_absence();
    if (!absence.empty()) throw GpuRequired(absence);
  }
  if (request.shard) jobs = share_of(jobs, *request.shard);

  catch_interruptions();
  Progress progress(jobs);
  Run finished{run_jobs(jobs, request.options, [&](size_t job) { progress.show(job); }), jobs};
  for (Finished& step : finished.steps) {
    step.result.commit = commit();
    step.result.shard = request.shard;
    step.result.flags.set(Flag::partial, finished.interrupted);
  }
  return finished;
}

}  // namespace warpgauge::cli
