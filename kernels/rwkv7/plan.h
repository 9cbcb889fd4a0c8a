// The choice of kernel, as a pure function of the arguments and the GPU.
#pragma once

#include "common/device.h"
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

struct ForwardPlan {
  Kernel kernel = Kernel::recurrent;
  // The rest is for the chunked kernel.
  chunked::Config config;
  TimeSplit split;
  int slots = 0;
  int summary_slots = 0;
};

// The configuration that serves these sizes and types, or one of size 0.
chunked::Config config_for(const Rwkv7Inputs& in);
// What a forward call would do with a workspace, whatever its pointers' alignment.
TimeSplit forward_split(const Rwkv7Inputs& in, const Device& device);
ForwardPlan plan(const Rwkv7Forward& args, const Device& device);

}  // namespace warpgauge::rwkv7
