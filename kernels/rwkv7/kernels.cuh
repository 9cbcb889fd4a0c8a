// The launchers that the dispatch chooses among. Arguments are already checked, and `o` may be null.
#pragma once

#include "rwkv7/chunked/rounds.cuh"
#include "rwkv7/plan.h"
#include "rwkv7/problem.cuh"

namespace warpgauge::rwkv7 {

// The recurrent kernels keep an fp32 state every 32 tokens.
inline constexpr int kSegment = 32;
inline constexpr int kSharedOnEveryGpu = kLeastSharedBytes - kStaticShared;

Status launch_decode(const Rwkv7Forward& args, Stream stream);
// If `below` is set, it serves only the sequences shorter than that, beside the previous kernel, which has the others.
Status launch_few_tokens(const Rwkv7Forward& args, int below, Stream stream);

// These follow a call's last launch, and pass its status on.
Status guard_offsets(const Rwkv7Forward& args, Status before, Stream stream);
Status guard_offsets(const Rwkv7Backward& args, Status before, Stream stream);

namespace recurrent {

Status launch_forward(const Rwkv7Forward& args, RecurrentLayout layout, Stream stream);
// Makes the checkpoints unless they are `saved`, and takes as many heads at a time as the scratch has room for.
Status launch_backward(const Rwkv7Backward& args, bool saved, const Plan& plan, Workspace scratch, Stream stream);
size_t scratch_per_head(const Rwkv7Inputs& in);

}  // namespace recurrent

namespace chunked {

Status launch_screening(const Rwkv7Inputs& in, HeadVerdict* verdicts, Stream stream);
Status launch_forward(const Rwkv7Forward& args, const Plan& plan, HeadFilter filter, Stream stream);
// Unless the checkpoints are `saved`, the stream's previous kernel makes them.
Status launch_backward(const Rwkv7Backward& args, bool saved, const Plan& plan, HeadFilter filter, void* scratch,
                       Stream stream);

}  // namespace chunked
}  // namespace warpgauge::rwkv7
