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
// Importing a solution may compile it.
constexpr double kLoadingTimeouts = 5;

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
  enum class Kind { loading, note, preparing, begun, alive, finished, finished_unhealthy, leaving };
  Kind kind = Kind::loading;
  size_t job = 0;
  std::optional<size_t> step;
  Obstacle obstacle = Obstacle::none;
  bool on_gpu = false;
  bool fell_back = false;
  Draw suspect = Draw::own;

  bool is_finished() const { return kind == Kind::finished || kind == Kind::finished_unhealthy; }
  Finished with(const Result& result) const { return {job, result, obstacle, on_gpu, fell_back, suspect}; }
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
    if (options.implementations.empty() && implementation.only_when_named) continue;
    // Beside a GPU or PyTorch, the reference is only worth a row when it has stored outputs to check.
    const bool idle_reference = implementation.name == kReference && (options.trial.timed || problem.stored.empty());
    if (options.implementations.empty() && idle_reference && (problem.op->has_example || gpu().backend != nullptr))
      continue;
    if (options.variants.empty() || (has(options.variants, "all") && !implementation.defaults_to_first_variant) ||
        implementation.variants.empty())
      steps.push_back({&implementation, ""});
    for (const std::string& variant : implementation.variants) {
      if (has(options.variants, "all") || has(options.variants, variant)) steps.push_back({&implementation, variant});
    }
  }
  return steps;
}

Obstacle obstacle_for(const Case& problem, const Implementation& implementation, const RunOptions& options) {
  if (implementation.on_gpu && !implementation.falls_back_to_cpu)
    return gpu().backend == nullptr ? Obstacle::no_gpu : Obstacle::none;
  if (implementation.name != kReference || !options.implementations.empty() || problem.from_file) return Obstacle::none;
  const bool large =
      problem.element_count() > kLargestUnaskedReference || problem.op->flops(problem) > kMostUnaskedFlops;
  return large ? Obstacle::too_large : Obstacle::none;
}

bool context_survived() {
  try {
    gpu().backend->finish();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

// The steps of one case, in a worker.
struct CaseRun {
  const Case& problem;
  const RunOptions& options;
  const Channel& channel;
  const std::function<void()>& progress;
  Judge judge{problem, options.tolerance, progress};

  // Returns false after a fault, which may have left the process unusable.
  bool run(const Step& step, Event event) {
    const Implementation& implementation = *step.implementation;
    Result result{.op = problem.op->name,
                  .label = problem.label,
                  .dtype = name_of(problem.dtype),
                  .impl = implementation.name + (step.variant.empty() ? "" : ":" + step.variant),
                  .source_hash = implementation.source_hash};
    const auto conclude = [&](Outcome outcome, const std::string& detail) {
      result.outcome = outcome;
      result.detail = detail;
    };
    bool healthy = true;
    try {
      healthy = attempt(step, event, result);
    } catch (const Declined& declined) {
      conclude(Outcome::skipped, declined.what());
    } catch (const InputError& error) {
      conclude(Outcome::refused, error.what());
    } catch (const WrongResult& wrong) {
      conclude(Outcome::fail, wrong.what());
    } catch (const std::bad_alloc&) {
      conclude(Outcome::refused,
               fmt::format("out of memory: the case's tensors alone take {:.1f} GB", problem.footprint_bytes() / 1e9));
    } catch (const std::exception& fault) {
      conclude(Outcome::fail, fault.what());
      healthy = false;
    }
    healthy = healthy && (!event.on_gpu || result.outcome == Outcome::pass || context_survived());
    event.kind = healthy ? Event::Kind::finished : Event::Kind::finished_unhealthy;
    send(channel, event, result);
    return healthy;
  }

  bool attempt(const Step& step, Event& event, Result& result) {
    const Implementation& implementation = *step.implementation;
    event.kind = Event::Kind::preparing;
    send(channel, event, result);
    event.obstacle = obstacle_for(problem, implementation, options);
    if (event.obstacle == Obstacle::no_gpu) throw Declined(gpu().absence);
    if (event.obstacle == Obstacle::too_large) throw Declined("too large for the CPU reference unless --impl names it");
    event.on_gpu = implementation.on_gpu && gpu().backend != nullptr;
    event.fell_back = implementation.on_gpu && !event.on_gpu;
    if (!event.on_gpu) require_memory(kHostCopies * problem.footprint_bytes(), "this case");
    Backend& backend = event.on_gpu ? *gpu().backend : host_backend();
    result.device = backend.name();
    if (event.on_gpu && !options.as_device.empty()) result.device += " planning as " + options.as_device;
    implementation.load();
    event.kind = Event::Kind::begun;
    send(channel, event, result);
    TrialOptions trial = options.trial;
    trial.sampled = trial.sampled || has(options.sampled_implementations, implementation.name);
    const Aftermath aftermath =
        Trial{backend, problem, implementation, step.variant, trial, judge, progress}.run(result);
    event.suspect = aftermath.suspect;
    // A CPU kernel that went wrong may have damaged the heap.
    return result.outcome != Outcome::fail || event.on_gpu || implementation.name == kReference ||
           (implementation.is_interpreted && !aftermath.broke_a_guard);
  }
};

std::optional<Case> load_case(const Job& job, Event event, const RunOptions& options, const Channel& channel) {
  send(channel, event, {.label = job.title});
  Result failure{.label = job.title, .outcome = Outcome::refused};
  try {
    Case problem = job.load();
    problem.allow = problem.allow | options.allow;
    problem.is_timed = options.trial.timed;
    if (problem.is_timed) problem.op->flops(problem);  // Counting them may take imports, which are no kernel's time.
    for (const std::string& note : problem.notes)
      send(channel, {Event::Kind::note, event.job}, {.label = problem.label, .detail = note});
    return problem;
  } catch (const Declined& declined) {
    if (!job.identity.op.empty()) failure = job.identity;
    failure.outcome = Outcome::skipped;
    failure.detail = declined.what();
  } catch (const std::exception& error) {
    failure.detail = error.what();
  }
  event.kind = Event::Kind::finished;
  send(channel, event, failure);
  return std::nullopt;
}

void work_from(Position start, const std::vector<Job>& jobs, const RunOptions& options, const Channel& channel) {
  // The reference allocates and frees the same few megabytes for every part. Fresh pages would cost more than its work.
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  auto last_sign = std::chrono::steady_clock::now();
  const std::function<void()> progress = [&] {
    const auto now = std::chrono::steady_clock::now();
    if (now - last_sign < std::chrono::milliseconds(20)) return;
    last_sign = now;
    send(channel, {Event::Kind::alive}, {});
  };
  for (size_t job = start.job; job < jobs.size(); ++job) {
    const bool changes_op = job > start.job && jobs[job].identity.op != jobs[job - 1].identity.op;
    if (changes_op && (jobs[job].is_isolated || jobs[job - 1].is_isolated))
      return send(channel, {Event::Kind::leaving, job - 1}, {});
    const std::optional<Case> problem = load_case(jobs[job], {Event::Kind::loading, job}, options, channel);
    // A reference that faults on the GPU takes the context with it.
    if (!problem && jobs[job].runs_an_example && gpu().backend != nullptr && !context_survived())
      return send(channel, {Event::Kind::leaving, job}, {});
    if (!problem) continue;
    const std::vector<Step> steps = steps_for(*problem, options);
    CaseRun run{*problem, options, channel, progress};
    for (size_t index = job == start.job ? start.step : 0; index < steps.size(); ++index) {
      const bool is_last = index + 1 == steps.size();
      if (run.run(steps[index], {.job = job, .step = index})) continue;
      if (is_last) send(channel, {Event::Kind::leaving, job}, {});
      return;
    }
  }
}

}  // namespace

RunLog run_jobs(const std::vector<Job>& jobs, const RunOptions& options,
                const std::function<void(size_t, const RunLog&)>& progress) {
  RunLog log;
  for (Position start; start.job < jobs.size();) {
    Event last{.job = start.job};
    Result current{.label = jobs[start.job].title};
    const auto receive = [&](const Message& message) {
      const Event event = event_of(message);
      if (event.kind == Event::Kind::note) {
        const Result note = decode_result(message.back());
        log.notes.insert(note.label + ": " + note.detail);
      } else if (event.kind != Event::Kind::alive) {
        last = event;
        current = decode_result(message.back());
        if (last.is_finished()) log.steps.push_back(last.with(current));
      }
      progress(last.job, log);
      if (last.kind == Event::Kind::begun) return options.timeout_seconds;
      return std::max((last.kind == Event::Kind::preparing ? kLoadingTimeouts : 1) * options.timeout_seconds,
                      kLeastLoadingSeconds);
    };
    const auto death =
        run_in_worker([&](const Channel& channel) { work_from(start, jobs, options, channel); }, receive);
    const bool left = last.kind == Event::Kind::leaving;
    if (!death && !left && last.kind != Event::Kind::finished_unhealthy) break;
    log.interrupted = interruption() != 0;
    if (log.interrupted) break;
    if (!left && !last.is_finished()) {
      current.outcome = last.step ? Outcome::fail : Outcome::refused;
      current.detail = (last.step ? "" : "reading it ") + death.value_or("");
      log.steps.push_back(last.with(current));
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
