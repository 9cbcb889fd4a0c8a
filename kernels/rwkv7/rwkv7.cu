#include <algorithm>

#include "rwkv7/kernels.cuh"

namespace warpgauge {
namespace rwkv7 {
namespace {

Status check_sizes(const Rwkv7Inputs& in) {
  if (std::min(in.key_dim, in.value_dim) < 1 || std::max(in.key_dim, in.value_dim) > kRwkv7LargestHead)
    return invalid("key_dim and value_dim must be from 1 to 256");
  if (in.tokens < 0 || in.tokens > INT32_MAX - 1024) return invalid("tokens must be from 0 to 2^31 - 1025");
  if (in.sequences < 0 || in.sequences > INT32_MAX || in.heads < 0 || in.sequences * in.heads > INT32_MAX)
    return invalid("sequences * heads must be from 0 to 2^31 - 1");
  return {};
}

Status check(const Rwkv7Inputs& in) {
  if (const Status status = check_sizes(in); !status.ok()) return status;
  if (in.tokens == 0 || in.heads == 0) return {};
  if (in.sequences == 0 || (in.cu_seqlens == nullptr && in.tokens % in.sequences != 0))
    return invalid("the tokens do not divide into the sequences");
  if ((in.kk == nullptr) == (in.b == nullptr)) return invalid("give either kk or b");
  return all_present(in.r, in.w, in.k, in.v, in.a) ? Status{} : invalid("an input is null");
}

bool fits_chunks(const Rwkv7Inputs& in, int head_size) {
  return in.algorithm != Rwkv7Algorithm::recurrent && in.dtype == DType::bf16 && in.key_dim == head_size &&
         in.value_dim == head_size && in.heads <= 1 << 16;
}

bool can_chunk(const Rwkv7Inputs& in, int head_size, size_t shared_bytes) {
  return fits_chunks(in, head_size) && aligned_to(16, in.r, in.w, in.k, in.v, in.kk, in.a, in.b) &&
         shared_bytes + 1024 <= static_cast<size_t>(current_device().shared_bytes);
}

// Decides the checkpoints' format, so it may depend on nothing but the inputs.
bool trains_chunked(const Rwkv7Inputs& in) {
  return can_chunk(in, 64, std::max(chunked_forward_shared_bytes(64), chunked_backward_shared_bytes()));
}

Status cannot_chunk() {
  return unsupported(
      "the chunked kernels take bf16 aligned to 16 bytes, with K = V = 64 (or 128 without gradients), on a GPU with "
      "enough shared memory");
}

Status misaligned_for_checkpoints() {
  return invalid("with checkpoints, outputs and gradients must be aligned to 16 bytes if the inputs are");
}

}  // namespace
}  // namespace rwkv7

size_t rwkv7_forward_workspace(const Rwkv7Inputs& in) {
  return rwkv7::check_sizes(in).ok() ? rwkv7::forward_split(in, current_device()).workspace_bytes(in) : 0;
}

size_t rwkv7_checkpoint_bytes(const Rwkv7Inputs& in) {
  using namespace rwkv7;
  if (!check_sizes(in).ok()) return 0;
  const size_t plain = round_up(checkpoint_slots(in, kSegment) * in.key_dim * in.value_dim * sizeof(float), 16);
  return fits_chunks(in, 64) ? std::max(plain, checkpoint_slots(in, kChunk) * sizeof(PackedState)) : plain;
}

size_t rwkv7_backward_workspace(const Rwkv7Backward& args) {
  if (!rwkv7::check_sizes(args.in).ok()) return 0;
  return rwkv7::recurrent_backward_scratch(args.in) +
         (args.checkpoints.data == nullptr ? rwkv7_checkpoint_bytes(args.in) : 0);
}

Status rwkv7_forward(const Rwkv7Forward& args, Stream stream) {
  using namespace rwkv7;
  const Rwkv7Inputs& in = args.in;
  if (const Status status = check(in); !status.ok()) return status;
  if (in.sequences == 0 || in.heads == 0) return nothing_to_do();
  if (in.tokens > 0 && args.o == nullptr) return invalid("o is null");
  const bool must_chunk = in.algorithm == Rwkv7Algorithm::chunked;

  if (args.checkpoints.data != nullptr) {
    if (const Status status = check_workspace(args.checkpoints, rwkv7_checkpoint_bytes(in)); !status.ok())
      return status;
    if (trains_chunked(in)) return aligned_to(16, args.o) ? launch_chunked(args, stream) : misaligned_for_checkpoints();
    return must_chunk ? cannot_chunk() : launch_recurrent(args, stream);
  }
  const ForwardPlan chosen = plan(args, current_device());
  if (must_chunk && chosen.kernel != Kernel::chunked) return cannot_chunk();
  if (args.variant != nullptr && std::strcmp(args.variant, "k64_v32") == 0 && in.algorithm == Rwkv7Algorithm::automatic)
    return launch_few_tokens(args, stream);
  if (args.variant != nullptr && !must_chunk) return launch_recurrent(args, stream);
  if (const Status status = check_workspace(args.workspace, chosen.split.workspace_bytes(in)); !status.ok())
    return status;
  switch (chosen.kernel) {
    case Kernel::decode:
      return launch_decode(args, stream);
    case Kernel::few_tokens:
      return launch_few_tokens(args, stream);
    case Kernel::chunked:
      return chunked::launch_forward(args, chosen, stream);
    default:
      return launch_recurrent(args, stream);
  }
}

Status rwkv7_backward(const Rwkv7Backward& args, Workspace workspace, Stream stream) {
  using namespace rwkv7;
  const Rwkv7Inputs& in = args.in;
  if (const Status status = check(in); !status.ok()) return status;
  if (in.sequences == 0 || in.heads == 0) return nothing_to_do();
  if (in.tokens > 0 &&
      !all_present(args.d_o, args.dr, args.dw, args.dk, args.dv, a_source_gradient(args), b_source_gradient(args)))
    return invalid("a gradient is null");
  if (const Status status = check_workspace(workspace, rwkv7_backward_workspace(args)); !status.ok()) return status;

  const bool saved = args.checkpoints.data != nullptr;
  const bool chunked =
      trains_chunked(in) && aligned_to(16, args.d_o, args.dr, args.dw, args.dk, args.dv, args.dkk, args.da, args.db);
  if (saved && trains_chunked(in) && !chunked) return misaligned_for_checkpoints();
  if (in.algorithm == Rwkv7Algorithm::chunked && !chunked) return cannot_chunk();

  Rwkv7Backward p = args;
  if (!saved)
    p.checkpoints = {static_cast<char*>(workspace.data) + recurrent_backward_scratch(in), rwkv7_checkpoint_bytes(in)};
  Status status = check_workspace(p.checkpoints, rwkv7_checkpoint_bytes(in));
  if (status.ok() && !saved) {
    Rwkv7Forward rebuild{.in = in, .checkpoints = p.checkpoints};
    rebuild.in.r = in.k;  // States do not depend on r, so this pass need not fetch it from memory.
    status = chunked ? launch_chunked(rebuild, stream) : launch_recurrent(rebuild, stream);
  }
  if (!status.ok()) return status;
  return chunked ? launch_chunked(p, stream) : launch_recurrent(p, static_cast<float*>(workspace.data), stream);
}

}  // namespace warpgauge
