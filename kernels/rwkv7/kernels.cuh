// The launchers that the dispatch chooses among. Arguments are already checked, and `o` may be null.
#pragma once

#include "rwkv7/chunked/rounds.cuh"
#include "rwkv7/plan.h"
#include "rwkv7/traces.cuh"

namespace warpgauge::rwkv7 {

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
// Its two launches. With `saved`, the states' checkpoints are there already.
Status launch_sweeps(const Rwkv7Backward& args, bool saved, const Traces& traces, RecurrentLayout layout,
                     Stream stream);
// A head whose verdict finds nothing gets products of 11 bits. Without verdicts, none does.
Status launch_rows(const Rwkv7Backward& args, const Traces& traces, const chunked::HeadVerdict* verdicts,
                   Stream stream);

}  // namespace recurrent

namespace chunked {

Status launch_screening(const Rwkv7Backward& args, HeadVerdict* verdicts, Stream stream);
// Wide heads fill the traces, if there are any.
Status launch_forward(const Rwkv7Forward& args, const Plan& plan, HeadFilter filter, const Traces& traces,
                      Stream stream);
// Unless the checkpoints are `saved`, the stream's previous kernel makes them. Wide heads get only dv, the initial
// state's gradient and the traces.
Status launch_backward(const Rwkv7Backward& args, bool saved, const Plan& plan, HeadFilter filter, const Traces& traces,
                       void* scratch, Stream stream);

}  // namespace chunked
}  // namespace warpgauge::rwkv7
