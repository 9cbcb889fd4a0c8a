// Runs every chosen implementation on every job, in workers that are restarted after a fault.
#pragma once

#include "harness/run/trial.h"

namespace warpgauge::harness {

// Loading may start CUDA, which a short limit meant for kernels would cut off.
inline constexpr double kLeastLoadingSeconds = 60;

struct Job {
  std::string title;           // Names the job if it cannot be loaded.
  std::function<Case()> load;  // Runs in the worker, where a damaged file can do no harm.
  std::string replay;          // The command that repeats a failure.
  Result identity;             // The op, label and type of a generated case.
  bool runs_an_example = false;
  bool is_isolated = false;  // It shares no worker with other operators.
};

struct RunOptions {
  TrialOptions trial;
  std::vector<std::string> implementations;  // Empty for all.
  bool without_baselines = false;            // Unless they are named.
  std::string as_device;  // The architecture that the built-in kernels plan for, if not the GPU's own.
  std::vector<std::string> variants;
  std::optional<double> tolerance;
  std::vector<std::string> sampled_implementations;
  Allowances allow;
  double timeout_seconds = 120;
};

// Why an implementation was not even asked to run a case.
enum class Obstacle { none, no_gpu, too_large };

struct Finished {
  size_t job = 0;
  Result result;
  Obstacle obstacle = Obstacle::none;
  bool on_gpu = false;
  bool fell_back = false;  // It ran on the CPU for want of a GPU.
  Draw suspect = Draw::own;
};

struct RunLog {
  std::vector<Finished> steps;
  std::set<std::string> notes;
  bool interrupted = false;
};

RunLog run_jobs(const std::vector<Job>& jobs, const RunOptions& options,
                const std::function<void(size_t job, const RunLog& so_far)>& progress);

// Why no GPU can be used, or nothing. Asks in a worker.
std::string gpu_absence();

}  // namespace warpgauge::harness
