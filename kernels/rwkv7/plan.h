// The choice of kernel, as a pure function of the arguments and the GPU.
#pragma once

#include "common/planning.h"
#include "rwkv7/chunked/config.h"
#include "warpgauge/rwkv7.h"

namespace warpgauge::rwkv7 {

enum class Kernel { decode, few_tokens, recurrent, chunked };

// Named by the padded K and the columns of a block.
enum class RecurrentLayout { k64_v64, k64_v32_helped, k64_v32, k128_v64, k128_v16, k256_v32 };
struct RecurrentVariant {
  const char* name;
};
inline constexpr RecurrentVariant kRecurrentVariants[] = {{"k64_v64"},  {"k64_v32_helped"}, {"k64_v32"},
                                                          {"k128_v64"}, {"k128_v16"},       {"k256_v32"}};

// With few heads, sequences are cut into segments that run at the same time. With a few more heads than whole waves of
// blocks, they are cut into segments that run in series, so that the waves are short and the last wastes little.
struct TimeSplit {
  int first_head = 0, heads = 0;  // Of each sequence, those that the launches serve.
  int tokens = 0;                 // Of one segment. Zero if nothing is cut.
  int64_t items = 0;              // Room for segments, over all sequences that are cut.
  int64_t places = 0;             // Room for the others.
  int shortest = 0;               // Packed sequences below this length are left to the kernel for few tokens.
  // In series, the blocks of one launch: whole waves, and no more than all heads, so that none waits for another.
  int launch_blocks = 0;

  WARPGAUGE_HOST_DEVICE bool in_series() const { return launch_blocks > 0; }
  bool side_by_side() const { return tokens > 0 && !in_series(); }
  size_t workspace_bytes(const Rwkv7Inputs& in) const;
};

struct Crew {
  int producers = 0;
  int slots = 0;
  int two_part_slots = 0;  // Of the forward kernel, for a block that finds that it needs two parts.
  bool relay = false;
};

struct Plan {
  Kernel kernel = Kernel::recurrent;
  // These are for the chunked kernel.
  chunked::Config config;
  TimeSplit split;
  Crew crew, summary_crew;
  RecurrentLayout layout = RecurrentLayout::k256_v32;
};

// The configuration that serves these sizes and types, or one of size 0.
chunked::Config config_for(const Rwkv7Inputs& in);
// What a call would do with a workspace, whatever its pointers' alignment.
TimeSplit forward_split(const Rwkv7Inputs& in, const Device& device);
TimeSplit backward_split(const Rwkv7Inputs& in, const Device& device);
// Whether checkpoints have the chunked kernels' format. Both passes must agree, so only the inputs decide.
bool trains_chunked(const Rwkv7Inputs& in, const Device& device);
// Whether some heads may need a second round with two parts.
bool has_second_round(const Rwkv7Inputs& in, const Device& device);
// It takes so many heads of each sequence at a time.
int second_round_heads(const Rwkv7Inputs& in, const Device& device);
// Inputs that are planned as its turn from `first_head` on is.
Rwkv7Inputs as_second_round(Rwkv7Inputs in, int first_head, const Device& device);
// What the backward call's workspace is sized for, whatever its pointers' alignment.
int recurrent_heads_at_once(const Rwkv7Inputs& in, const Device& device);

Plan plan(const Rwkv7Forward& args, const Device& device);
Plan plan(const Rwkv7Backward& args, const Device& device);
// For the forward pass with which a chunked backward call makes its own checkpoints.
Plan plan_rebuild(Rwkv7Forward args, const TimeSplit& backward, const Device& device);
// The backward plan, for a carry that starts while that pass runs.
Plan beside_rebuild(Plan backward, const TimeSplit& rebuild);

}  // namespace warpgauge::rwkv7
