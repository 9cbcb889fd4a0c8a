// The one interface of built-in kernels, baselines, the reference and plug-ins.
#pragma once

#include <functional>
#include <set>

#include "harness/model/case.h"

namespace warpgauge::harness {

struct Call {
  const Case* problem = nullptr;
  Views inputs;
  std::map<std::string, std::vector<View>> outputs;  // One view per copy.
  void* workspace = nullptr;
  size_t workspace_bytes = 0;
  void* stream = nullptr;
  const char* variant = nullptr;

  // Null for a tensor that the case does not have. One that its operator does not declare is a logic error.
  void* input_data(const std::string& name) const;
  void* output_data(const std::string& name, int copy) const;
  template <class T = void>
  const T* in(const std::string& name) const {
    return static_cast<const T*>(input_data(name));
  }
  template <class T = void>
  T* out(const std::string& name, int copy = 0) const {
    return static_cast<T*>(output_data(name, copy));
  }
};

struct Runner {
  // Enqueues the work and returns the name of the kernel it chose. May throw Declined.
  std::function<std::string(const Call&)> run;
  bool capturable = true;
  // For runners that keep their tensors elsewhere: these move them in and out, outside the timed region.
  std::function<void(const Call&)> stage_inputs;
  std::function<void(const Call&)> collect_outputs;
  std::function<void(bool begins)> around_capture = [](bool) {};
  bool is_queued = false;  // No graph can hold it, but the host may enqueue it ahead of the GPU.
  bool compiles = false;   // Its first call may compile and tune, running the kernel many times over.
};

struct Implementation {
  std::string name;
  bool on_gpu = true;
  bool is_baseline = false;
  bool falls_back_to_cpu = false;
  bool only_when_named = false;
  bool is_interpreted = false;  // Short of a crash or a broken guard, its failures leave the process sound.
  Allowances allow;
  // Why the case is not served, or nothing.
  std::function<std::string(const Case&)> declines = [](const Case&) { return std::string(); };
  std::function<size_t(const Case&)> workspace = [](const Case&) { return size_t{0}; };
  std::function<void()> load = [] {};  // Slow work that a process does once, outside the kernel's time limit.
  std::function<Runner(const Case&)> prepare;
  std::vector<std::string> variants;
  bool defaults_to_first_variant = false;
  std::string source_hash;
  std::set<std::string> omitted;  // Outputs that it does not compute.

  // For implementations with nothing to prepare.
  Implementation& runs(const std::function<std::string(const Call&)>& run) {
    prepare = [run](const Case&) { return Runner{.run = run}; };
    return *this;
  }
};

inline constexpr const char* kReference = "reference";

}  // namespace warpgauge::harness
