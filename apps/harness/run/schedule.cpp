#include "harness/run/schedule.h"

#include <malloc.h>

#include <algorithm>
#include <chrono>

#include "harness/base/errors.h"
#include "harness/base/interruption.h"
#include "harness/base/machine.h"
#include "harness/report/json.h"
#include "harness/run/worker.h"

namespace warpgauge::harness {
namespace {

constexpr int64_t kLargestUnaskedReference = 1 << 25;
constexpr double kMostUnaskedFlops = 4e9;
constexpr double kHostCopies = 3;
constexpr double kLeastLoadingSeconds = 60;

struct Step {
  const Implementation* implementation;
  std::string variant;
};

struct Position {
  size_t job = 0;
  size_t step = 0;
};

// What a worker tells its parent. A step is announced as it begins, so that a crash can be laid at its door.
struct Event {
  enum class Kind { loading, note, begun, alive, finished, finished_unhealthy };
  Kind kind = Kind::loading;
  size_t job = 0;
  std::optional<size_t> step;
  Obstacle obstacle = Obstacle::none;
};

void send(const Channel& channel, const Event& event, const Result& result) {
  channel.send({std::string(reinterpret_cast<const char*>(&event), sizeof event), encode_result(result)});
}

Event event_of(const Message& message) {
  Event event;
  message.front().copy(reinterpret_cast<char*>(&event), sizeof event);
  return event;
}

bool has(const std::vector<std::string>& names, const std::string& name) { return std::ranges::count(names, name) > 0; }

std::vector<Step> steps_for(const Case& problem, const RunOptions& options) {
  std::vector<Step> steps;
  for (const Implementation& implementation : problem.op->implementations) {
    if (!options.implementations.empty() && !has(options.implementations, implementation.name)) continue;
    if (options.implementations.empty() && options.without_baselines && implementation.is_baseline) continue;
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

Obstacle obstacle_for(const Case& problem, const Implementation& implementation, const RunOptions& options) {
  if (implementation.on_gpu) return gpu().backend == nullptr ? Obstacle::no_gpu : Obstacle::none;
  const bool large =
      problem.element_count() > kLargestUnaskedReference || problem.op->flops(problem) > kMostUnaskedFlops;
  const bool unasked = implementation.name == kReference && options.implementations.empty() && !problem.from_file;
  return large && unasked ? Obstacle::too_large : Obstacle::none;
}

// Returns false after a fault, which may have left the process unusable.
bool run_step(const Case& problem, const Step& step, Obstacle obstacle, const RunOptions& options, Judge& judge,
              const std::function<void()>& progress, Result& result) {
  const Implementation& implementation = *step.implementation;
  const auto conclude = [&](Outcome outcome, const std::string& detail) {
    result.outcome = outcome;
    result.detail = detail;
  };
  try {
    if (obstacle == Obstacle::no_gpu) throw Declined(gpu().absence);
    if (obstacle == Obstacle::too_large) throw Declined("too large for the CPU reference unless --impl names it");
    if (!implementation.on_gpu) require_memory(kHostCopies * problem.footprint_bytes(), "this case");
    Backend& backend = implementation.on_gpu ? *gpu().backend : host_backend();
    result.device = backend.name();
    if (implementation.on_gpu && !options.as_device.empty()) result.device += " planning as " + options.as_device;
    TrialOptions trial = options.trial;
    trial.sampled = trial.sampled || has(options.sampled_implementations, implementation.name);
    Trial{backend, problem, implementation, step.variant, trial, judge, progress}.run(result);
  } catch (const Declined& declined) {
    conclude(Outcome::skipped, declined.what());
  } catch (const InputError& error) {
    conclude(Outcome::refused, error.what());
  } catch (const std::bad_alloc&) {
    conclude(Outcome::refused,
             fmt::format("out of memory: the case's tensors alone take {:.1f} GB", problem.footprint_bytes() / 1e9));
  } catch (const std::exception& fault) {
    conclude(Outcome::fail, fault.what());
    return false;
  }
  // A CPU kernel that wrote out of bounds may have damaged the heap.
  return result.outcome != Outcome::fail || implementation.on_gpu || implementation.name == kReference;
}

void work_from(Position start, const std::vector<Job>& jobs, const RunOptions& options, const Channel& channel) {
  // The reference allocates and frees the same few megabytes for every part. Fresh pages would cost more than its work.
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  auto last_sign = std::chrono::steady_clock::now();
  const auto progress = [&] {
    const auto now = std::chrono::steady_clock::now();
    if (now - last_sign < std::chrono::milliseconds(20)) return;
    last_sign = now;
    send(channel, {Event::Kind::alive}, {});
  };
  for (size_t job = start.job; job < jobs.size(); ++job) {
    send(channel, {Event::Kind::loading, job}, {.label = jobs[job].title});
    Case problem;
    std::vector<Step> steps;
    try {
      problem = jobs[job].load();
      steps = steps_for(problem, options);
      for (const Step& step : steps) {
        if (!step.implementation->on_gpu || gpu().backend != nullptr) step.implementation->load();
      }
    } catch (const std::exception& error) {
      send(channel, {Event::Kind::finished, job},
           {.label = jobs[job].title, .outcome = Outcome::refused, .detail = error.what()});
      continue;
    }
    for (const std::string& note : problem.notes)
      send(channel, {Event::Kind::note, job}, {.label = problem.label, .detail = note});
    problem.allow = problem.allow | options.allow;
    Judge judge(problem, options.tolerance, progress);
    for (size_t index = job == start.job ? start.step : 0; index < steps.size(); ++index) {
      const Step& step = steps[index];
      Result result{.op = problem.op->name,
                    .label = problem.label,
                    .dtype = name_of(problem.dtype),
                    .impl = step.implementation->name + (step.variant.empty() ? "" : ":" + step.variant),
                    .source_hash = step.implementation->source_hash};
      send(channel, {Event::Kind::begun, job, index}, result);
      const Obstacle obstacle = obstacle_for(problem, *step.implementation, options);
      const bool healthy = run_step(problem, step, obstacle, options, judge, progress, result);
      send(channel, {healthy ? Event::Kind::finished : Event::Kind::finished_unhealthy, job, index, obstacle}, result);
      if (!healthy) return;
    }
  }
}

}  // namespace

RunLog run_jobs(const std::vector<Job>& jobs, const RunOptions& options, const std::function<void(size_t)>& progress) {
  RunLog log;
  for (Position start; start.job < jobs.size();) {
    Event last{.job = start.job};
    Result current{.label = jobs[start.job].title};
    const auto has_finished = [&] { return last.kind >= Event::Kind::finished; };
    const auto receive = [&](const Message& message) {
      const Event event = event_of(message);
      if (event.kind == Event::Kind::note) {
        const Result note = decode_result(message.back());
        log.notes.insert(note.label + ": " + note.detail);
      } else if (event.kind != Event::Kind::alive) {
        last = event;
        current = decode_result(message.back());
        if (has_finished()) log.steps.push_back({last.job, current, last.obstacle});
      }
      progress(last.job);
      // Loading may start CUDA, which a short limit meant for kernels would cut off.
      return last.step ? options.timeout_seconds : std::max(options.timeout_seconds, kLeastLoadingSeconds);
    };
    const auto death =
        run_in_worker([&](const Channel& channel) { work_from(start, jobs, options, channel); }, receive);
    if (!death && last.kind != Event::Kind::finished_unhealthy) break;
    log.interrupted = interruption() != 0;
    if (log.interrupted) break;
    if (!has_finished()) {
      current.outcome = last.step ? Outcome::fail : Outcome::refused;
      current.detail = (last.step ? "" : "reading it ") + death.value_or("");
      log.steps.push_back({last.job, current});
    }
    start = last.step ? Position{last.job, *last.step + 1} : Position{last.job + 1, 0};
  }
  return log;
}

std::string gpu_absence() {
  std::string absence;
  const auto death = run_in_worker([](const Channel& channel) { channel.send({gpu().absence}); },
                                   [&](const Message& message) {
                                     absence = message.front();
                                     return kLeastLoadingSeconds;
                                   });
  return death ? "starting CUDA " + *death : absence;
}

}  // namespace warpgauge::harness
