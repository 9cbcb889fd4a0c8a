// The choice of kernel, as a pure function of the arguments and the GPU.
#pragma once

#include "common/planning.h"
#include "rwkv7/chunked/config.h"
#include "warpgauge/rwkv7.h"

namespace warpgauge::rwkv7 {

enum class Kernel { decode, few_tokens, recurrent, chunked };

// Sequences are cut into segments that run at the same time.
struct TimeSplit {
  int tokens = 0;     // Of one segment. Zero if nothing is cut.
  int64_t items = 0;  // Places for segments, over all sequences.

  size_t workspace_bytes(const Rwkv7Inputs& in) const;
};

struct Crew {
  int producers = 0;
  int slots = 0;
};

struct Plan {
  Kernel kernel = Kernel::recurrent;
  // These are for the chunked kernel.
  chunked::Config config;
  TimeSplit split;
  Crew crew, summary_crew;
  const char* variant = nullptr;  // Of the recurrent forward kernel.
};

// The configuration that serves these sizes and types, or one of size 0.
chunked::Config config_for(const Rwkv7Inputs& in);
// What a call would do with a workspace, whatever its pointers' alignment.
TimeSplit forward_split(const Rwkv7Inputs& in, const Device& device);
TimeSplit backward_split(const Rwkv7Inputs& in, const Device& device);
// Whether checkpoints have the chunked kernels' format. Both passes must agree, so only the inputs decide.
bool trains_chunked(const Rwkv7Inputs& in, const Device& device);

Plan recurrent_plan(const Rwkv7Inputs& in, const Device& device);
Plan plan(const Rwkv7Forward& args, const Device& device);
Plan plan(const Rwkv7Backward& args, const Device& device);

}  // namespace warpgauge::rwkv7
