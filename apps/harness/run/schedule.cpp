#include "harness/run/schedule.h"

#include <algorithm>

#include "harness/base/errors.h"
#include "harness/base/files.h"
#include "harness/run/worker.h"

namespace warpgauge::harness {
namespace {

constexpr int64_t kLargestUnaskedReference = 1 << 25;
constexpr double kMostUnaskedFlops = 4e9;
constexpr double kHostBytesPerElement = 40;
constexpr double kLeastLoadingSeconds = 60;

struct Step {
  const Implementation* implementation;
  std::string variant;
};

struct Position {
  size_t job = 0;
  size_t step = 0;
};

bool has(const std::vector<std::string>& names, const std::string& name) { return std::ranges::count(names, name) > 0; }

std::vector<Step> steps_for(const Case& problem, const RunOptions& options) {
  std::vector<Step> steps;
  for (const Implementation& implementation : problem.op->implementations) {
    if (!options.implementations.empty() && !has(options.implementations, implementation.name)) continue;
    // Beside a GPU, the reference is only worth a row when it has stored outputs to check.
    const bool idle_reference = implementation.name == kReference && (options.trial.timed || problem.stored.empty());
    if (options.implementations.empty() && idle_reference && gpu().backend != nullptr) continue;
    if (options.variants.empty() || has(options.variants, "all") || implementation.variants.empty())
      steps.push_back({&implementation, ""});
    for (const std::string& variant : implementation.variants) {
      if (has(options.variants, "all") || has(options.variants, variant)) steps.push_back({&implementation, variant});
    }
  }
  return steps;
}

Backend& backend_for(const Case& problem, const Implementation& implementation, const RunOptions& options, Row& row) {
  if (implementation.on_gpu) {
    if (gpu().backend != nullptr) return *gpu().backend;
    row["no_gpu"] = "1";
    throw Declined(gpu().absence);
  }
  const bool large =
      problem.element_count() > kLargestUnaskedReference || problem.op->flops(problem) > kMostUnaskedFlops;
  if (implementation.name == kReference && options.implementations.empty() && !problem.from_file && large) {
    throw Declined("too large for the CPU reference unless --impl names it");
  }
  require_memory(static_cast<double>(problem.element_count()) * kHostBytesPerElement, "this case");
  return host_backend();
}

// Returns false after a fault, which may have left the process unusable.
bool run_step(const Case& problem, const Step& step, const RunOptions& options, Judge& judge, Row& row) {
  const auto conclude = [&](const char* status, const std::string& detail) {
    row["status"] = status;
    row["detail"] = detail;
  };
  try {
    Backend& backend = backend_for(problem, *step.implementation, options, row);
    row["device"] = backend.name();
    run_trial(backend, problem, *step.implementation, step.variant, options.trial, judge, row);
  } catch (const Declined& declined) {
    conclude(kSkipped, declined.what());
  } catch (const InputError& error) {
    conclude(kBadInput, error.what());
  } catch (const std::bad_alloc&) {
    conclude(kBadInput,
             fmt::format("out of memory: the case's tensors alone take {:.1f} GB", problem.footprint_bytes() / 1e9));
  } catch (const std::exception& fault) {
    conclude(kFail, fault.what());
    return false;
  }
  // A CPU kernel that wrote out of bounds may have damaged the heap.
  return row["status"] != kFail || step.implementation->on_gpu || step.implementation->name == kReference;
}

// Each row is sent twice: without a status as its step begins, and complete as it ends.
void work_from(Position start, const std::vector<Job>& jobs, const RunOptions& options, const Channel& channel) {
  for (size_t job = start.job; job < jobs.size(); ++job) {
    Row loading{{"job", std::to_string(job)}, {"case", jobs[job].title}};
    channel.send(loading);
    Case problem;
    try {
      problem = jobs[job].load();
    } catch (const std::exception& error) {
      loading.insert({{"status", kBadInput}, {"detail", error.what()}});
      channel.send(loading);
      continue;
    }
    Judge judge(options.tolerance);
    const std::vector<Step> steps = steps_for(problem, options);
    if (std::ranges::any_of(steps, [](const Step& step) { return step.implementation->on_gpu; })) gpu();
    for (size_t index = job == start.job ? start.step : 0; index < steps.size(); ++index) {
      const Step& step = steps[index];
      Row row{{"job", std::to_string(job)},
              {"step", std::to_string(index)},
              {"op", problem.op->name},
              {"case", problem.label},
              {"dtype", name_of(problem.dtype)},
              {"source_hash", step.implementation->source_hash},
              {"impl", step.implementation->name + (step.variant.empty() ? "" : ":" + step.variant)}};
      for (const std::string& note : problem.notes) row.append("note", note);
      channel.send(row);
      const bool healthy = run_step(problem, step, options, judge, row);
      if (!healthy) row["restart"] = "1";
      channel.send(row);
      if (!healthy) return;
    }
  }
}

}  // namespace

Rows run_jobs(const std::vector<Job>& jobs, const RunOptions& options, const std::function<void(size_t)>& progress) {
  Rows rows;
  for (Position start; start.job < jobs.size();) {
    Row last{{"job", std::to_string(start.job)}, {"case", jobs[start.job].title}};
    const auto receive = [&](Row row) {
      last = std::move(row);
      if (last.contains("status")) rows.push_back(last);
      progress(std::stoul(last["job"]));
      // Loading may start CUDA, which a short limit meant for kernels would cut off.
      return last.contains("step") ? options.timeout_seconds : std::max(options.timeout_seconds, kLeastLoadingSeconds);
    };
    const auto death =
        run_in_worker([&](const Channel& channel) { work_from(start, jobs, options, channel); }, receive);
    if (!death && !last.contains("restart")) break;
    const bool in_step = last.contains("step");
    if (!last.contains("status")) {
      last.insert(
          {{"status", in_step ? kFail : kBadInput}, {"detail", (in_step ? "" : "reading it ") + death.value_or("")}});
      rows.push_back(last);
    }
    const size_t job = std::stoul(last["job"]);
    start = in_step ? Position{job, std::stoul(last["step"]) + 1} : Position{job + 1, 0};
  }
  for (Row& row : rows) {
    const std::string& replay = jobs[std::stoul(row["job"])].replay;
    if (row["status"] == kFail && !replay.empty()) row["replay"] = replay;
  }
  return rows;
}

std::string gpu_absence() {
  std::string absence;
  const auto death = run_in_worker(
      [](const Channel& channel) {
        channel.send({{"absence", gpu().absence}});
      },
      [&](const Row& row) {
        absence = row.get("absence");
        return kLeastLoadingSeconds;
      });
  return death ? "starting CUDA " + *death : absence;
}

}  // namespace warpgauge::harness
