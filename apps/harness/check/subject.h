// An implementation that has been made ready for one case.
#pragma once

#include "harness/check/buffers.h"

namespace warpgauge::harness {

class Subject {
 public:
  Subject(Backend& backend, const Case& problem, const Implementation& implementation, std::string variant,
          bool guarded)
      : backend(backend),
        problem(problem),
        name(implementation.name + variant),
        is_reference(implementation.name == kReference),
        omitted(implementation.omitted),
        allow(problem.allow | implementation.allow),
        workspace_bytes(implementation.workspace(problem)),
        runner(implementation.prepare(problem)),
        source(backend, problem),
        variant_(std::move(variant)),
        guarded_(guarded) {}

  std::unique_ptr<BufferSet> make_buffers() const {
    auto buffers = std::make_unique<BufferSet>(backend, problem, source, workspace_bytes, guarded_);
    buffers->call().variant = variant_.empty() ? nullptr : variant_.c_str();
    return buffers;
  }

  // These two enqueue what comes before and after a call, and is never timed.
  void stage(BufferSet& buffers) const {
    buffers.poison_outputs();
    if (runner.stage_inputs) runner.stage_inputs(buffers.call());
  }
  void collect(BufferSet& buffers) const {
    if (runner.collect_outputs) runner.collect_outputs(buffers.call());
  }

  Backend& backend;
  const Case& problem;
  const std::string name;
  const bool is_reference;
  const std::set<std::string> omitted;
  const Allowances allow;
  const size_t workspace_bytes;
  const Runner runner;
  const InputSource source;

 private:
  std::string variant_;
  bool guarded_;
};

}  // namespace warpgauge::harness
