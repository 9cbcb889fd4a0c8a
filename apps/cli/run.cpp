#include "cli/run.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "build_info.h"
#include "cli/jobs.h"
#include "cli/reports.h"
#include "cli/resume.h"
#include "harness/base/console.h"
#include "harness/base/errors.h"
#include "harness/base/interruption.h"
#include "harness/base/text.h"
#include "harness/run/dump.h"

namespace warpgauge::cli {
namespace {

constexpr std::chrono::seconds kSavingInterval{20};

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
    const std::string line =
        fmt::format("[{}/{}{}] {}", job + 1, jobs_.size(), time_left(job), printable(jobs_[job].title));
    warn("{}", terminal_ ? "\r\033[K" + line.substr(0, 78) : line + "\n");
  }

 private:
  std::string time_left(size_t done) const {
    if (done == 0) return "";
    const double seconds = std::chrono::duration<double>(shown_ - started_).count() *
                           static_cast<double>(jobs_.size() - done) / static_cast<double>(done);
    return seconds < 90 ? fmt::format(", {:.0f} s left", seconds) : fmt::format(", {:.0f} min left", seconds / 60);
  }

  const std::vector<Job>& jobs_;
  bool terminal_ = isatty(STDERR_FILENO) != 0;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now(), shown_ = started_;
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

// Deals the jobs out in turn, since neighbours tend to take equally long.
std::vector<Job> share_of(const std::vector<Job>& jobs, Shard shard) {
  std::vector<Job> share;
  for (size_t at = shard.index - 1; at < jobs.size(); at += shard.count) share.push_back(jobs[at]);
  return share;
}

void add_speedups(Run& run, const std::string& baseline, Figure Result::*speedup) {
  std::map<size_t, double> baseline_times;
  for (const Finished& step : run.steps) {
    if (step.result.impl == baseline && step.result.time_us) baseline_times[step.job] = *step.result.time_us;
  }
  for (Finished& step : run.steps) {
    if (step.result.time_us && baseline_times.contains(step.job))
      step.result.*speedup = baseline_times[step.job] / *step.result.time_us;
  }
}

// Adds what the rows learn from the run as a whole.
Run completed(const RunRequest& request, Run run) {
  add_speedups(run, "naive", &Result::vs_naive);
  add_speedups(run, "cublas", &Result::vs_cublas);
  add_speedups(run, "pytorch", &Result::vs_pytorch);
  std::set<size_t> vacuous_jobs;
  for (const Finished& step : run.steps) {
    if (step.result.flags.has(Flag::vacuous)) vacuous_jobs.insert(step.job);
  }
  for (Finished& step : run.steps) {
    Result& result = step.result;
    result.commit = commit();
    result.shard = request.shard;
    result.flags.set(Flag::partial, run.interrupted);
    result.flags.set(Flag::swept, request.options.trial.timed && request.selection.sweep);
    result.flags.set(Flag::vacuous, result.outcome == Outcome::pass && vacuous_jobs.contains(step.job));
  }
  return run;
}

}  // namespace

Results Run::results() const {
  Results all = resumed;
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
                     colon == std::string::npos ? "" : " --variant " + shell_quoted(impl.substr(colon + 1)));
}

Run run(const Operators& operators, const RunRequest& request) {
  const Selection& selection = request.selection;
  std::vector<Job> jobs = !selection.report.empty() ? reported_jobs(operators, request)
                          : selection.paths.empty() ? generated_jobs(operators, request)
                                                    : file_jobs(operators, selection);
  claim_reports(request, jobs);
  if (!request.options.trial.timed && selection.paths.empty() && !selection.sweep && selection.ops.empty())
    refuse("nothing to validate: give files or folders, --sweep, or --op");
  if (jobs.empty()) refuse("nothing was checked: no operator has all of these axes");
  require_known_names(operators, request);
  if (!request.dump_folder.empty()) std::filesystem::create_directories(request.dump_folder);
  if (request.require_gpu) {
    const std::string absence = gpu_absence();
    if (!absence.empty()) throw GpuRequired(absence);
  }
  if (request.shard) jobs = share_of(jobs, *request.shard);
  std::set<std::string> problems;
  for (const Job& job : jobs) {
    if (job.is_isolated) problems.insert(job.identity.op);
  }
  const Results earlier = request.resume ? leave_out_finished(request, jobs) : Results{};

  catch_interruptions();
  Progress progress(jobs);
  auto saved = std::chrono::steady_clock::now();
  Run finished{run_jobs(jobs, request.options,
                        [&](size_t job, const RunLog& so_far) {
                          progress.show(job);
                          if (!request.resume || so_far.steps.empty() ||
                              std::chrono::steady_clock::now() - saved < kSavingInterval)
                            return;
                          Run partial{so_far, jobs};
                          partial.interrupted = true;
                          save_progress(request, completed(request, partial));
                          saved = std::chrono::steady_clock::now();
                        }),
               jobs, earlier, problems};
  if (!request.dump_folder.empty()) dump_failures(request.dump_folder, jobs, request.options, finished);
  return completed(request, finished);
}

}  // namespace warpgauge::cli
