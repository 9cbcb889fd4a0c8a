// The launchers that the dispatch chooses among. Arguments are already checked, and `o` may be null.
#pragma once

#include "rwkv7/plan.h"
#include "rwkv7/problem.cuh"

namespace warpgauge::rwkv7 {

// The recurrent kernels keep an fp32 state every 32 tokens.
inline constexpr int kSegment = 32;
// The chunked ones keep a state per chunk as fp16 with a scale per thread: the 11 bits that tf32 products use of it.
inline constexpr int kChunk = 16;
struct PackedState {
  uint4 halves[4][128];
  float scales[128];
};

Status launch_decode(const Rwkv7Forward& args, Stream stream);
Status launch_few_tokens(const Rwkv7Forward& args, Stream stream);
Status launch_recurrent(const Rwkv7Forward& args, Stream stream);
Status launch_chunked(const Rwkv7Forward& args, Stream stream);
Status launch_recurrent(const Rwkv7Backward& args, float* scratch, Stream stream);
Status launch_chunked(const Rwkv7Backward& args, Stream stream);

namespace chunked {
Status launch_forward(const Rwkv7Forward& args, const ForwardPlan& plan, Stream stream);
}

size_t recurrent_backward_scratch(const Rwkv7Inputs& in);
size_t chunked_forward_shared_bytes(int head_size);
size_t chunked_backward_shared_bytes();

}  // namespace warpgauge::rwkv7
