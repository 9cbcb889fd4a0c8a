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

Status check_pool(const Rwkv7Forward& args) {
  const Rwkv7Pool& pool = args.pool;
  if (pool.states == nullptr && pool.slots == nullptr) return {};
  if (pool.slots == nullptr || pool.entries < 0 || (pool.states == nullptr && pool.entries > 0))
    return invalid("a pool needs states, their number of entries, and slots");
  if (args.in.initial_state != nullptr || args.final_state != nullptr || args.checkpoints.data != nullptr)
    return invalid("a pool takes the place of initial_state and final_state, and has no checkpoints");
  if (pool.stride != 0 && pool.stride < state_elements(args.in)) return invalid("the pool's entries overlap");
  return check_type(pool.dtype);
}

Status cannot_chunk() {
  return unsupported(
      "the chunked kernels take bf16 or fp16 aligned to 16 bytes, with K and V multiples of 8, unless one is above 128 "
      "and the other small, on a GPU with "
      "enough shared memory");
}

Status misaligned_for_checkpoints() {
  return invalid("with checkpoints, outputs and gradients must be aligned to 16 bytes if the inputs are");
}

// Room for either format, since alignment decides between them.
size_t needed_checkpoint_bytes(const Rwkv7Inputs& in) {
  const size_t plain =
      round_up(checkpoint_slots(in, kSegment) * in.key_dim * in.value_dim * sizeof(float) * in.heads, 16);
  const chunked::Config config = config_for(in);
  return config.size == 0 || config.is_wide()
             ? plain
             : std::max<size_t>(plain, checkpoint_slots(in, chunked::kChunk) * in.heads *
                                           config.checkpoint_bytes(in.key_dim, in.value_dim));
}

// A model keeps every layer's saved checkpoints at once, so they may take little more than two bytes of each state
// element for every 16 tokens. Larger ones live only during the backward call. So do those of wide heads, whose traces
// need a pass anyway.
bool can_save_checkpoints(const Rwkv7Inputs& in) {
  const chunked::Config config = config_for(in);
  return config.size == 0 ||
         (!config.is_wide() && 8 * config.checkpoint_bytes(in.key_dim, in.value_dim) <= 17 * in.key_dim * in.value_dim);
}

// The parts of a backward call's workspace, in their order. The two rounds use the first two in turn.
struct BackwardMemory {
  size_t scratch, checkpoints, verdicts = 0;
  size_t traces;  // Of the recurrent kernels or of wide heads. They are the start of the scratch.

  BackwardMemory(const Rwkv7Inputs& in, bool saved, const Device& device)
      : scratch(split_bytes(in, device)),
        checkpoints(saved ? 0 : needed_checkpoint_bytes(in)),
        traces(round_up(recurrent_heads_at_once(in, device) * Traces::bytes_per_head(in), 256)) {
    if (has_second_round(in, device)) {
      for (int first = 0; first < in.heads; first += second_round_heads(in, device)) {
        scratch = std::max(scratch, split_bytes(as_second_round(in, first, device), device));
        checkpoints = std::max(checkpoints, needed_checkpoint_bytes(as_second_round(in, first, device)));
      }
      verdicts =
          chunked::HeadFilter::kCounterBytes + round_up(in.sequences * in.heads * sizeof(chunked::HeadVerdict), 16);
    }
    scratch = round_up(config_for(in).is_wide() ? traces + scratch : std::max(traces, scratch), 256);
  }

  static size_t split_bytes(const Rwkv7Inputs& in, const Device& device) {
    return forward_split(in, device).workspace_bytes(in) + backward_split(in, device).workspace_bytes(in);
  }
};

Status launch_variant(const Rwkv7Forward& args, Stream stream) {
  const RecurrentVariant* variant = find_variant(kRecurrentVariants, args.variant);
  if (variant == nullptr) return unknown_variant();
  return recurrent::launch_forward(args, static_cast<RecurrentLayout>(variant - kRecurrentVariants), stream);
}

Status launch_planned(const Rwkv7Forward& args, const Plan& chosen, Stream stream) {
  switch (chosen.kernel) {
    case Kernel::decode:
      return launch_decode(args, stream);
    case Kernel::few_tokens:
      return launch_few_tokens(args, 0, stream);
    case Kernel::chunked: {
      const Status status = chunked::launch_forward(args, chosen, {}, {}, stream);
      if (!status.ok() || chosen.split.shortest == 0) return status;
      const Status rest = launch_few_tokens(args, chosen.split.shortest, stream);
      return rest.ok() ? launched("chunked_mixed") : rest;
    }
    default:
      return args.variant != nullptr ? launch_variant(args, stream)
                                     : recurrent::launch_forward(args, chosen.layout, stream);
  }
}

// For those heads from `first_head` on that the filter takes.
Status launch_round(const Rwkv7Backward& p, bool saved, chunked::HeadFilter filter, int first_head,
                    const Traces& traces, Workspace scratch, Stream stream) {
  const Device& device = current_device();
  Rwkv7Backward planned = p;
  if (filter.is_second_round) planned.in = as_second_round(p.in, first_head, device);
  Plan chosen = plan(planned, device);
  chosen.split.first_head = first_head;
  if (!saved) {
    const size_t taken = chosen.split.workspace_bytes(p.in);
    Rwkv7Forward rebuild{.in = planned.in,
                         .checkpoints = p.checkpoints,
                         .workspace = {static_cast<char*>(scratch.data) + taken, scratch.bytes - taken}};
    // The second round's kernels cannot overlap.
    Plan ahead = filter.is_second_round ? plan(rebuild, device) : plan_rebuild(rebuild, chosen.split, device);
    ahead.split.first_head = first_head;
    if (!filter.is_second_round) chosen = beside_rebuild(chosen, ahead.split);
    rebuild.in = p.in;
    if (const Status status = chunked::launch_forward(rebuild, ahead, filter, traces, stream); !status.ok())
      return status;
  }
  return chunked::launch_backward(p, saved, chosen, filter, traces, scratch.data, stream);
}

Status launch_chunked(Rwkv7Backward p, bool saved, const BackwardMemory& memory, uint8_t* workspace, Stream stream) {
  const bool is_wide = config_for(p.in).is_wide();
  const Traces traces = is_wide ? Traces::at(workspace, p.in, 0, p.in.heads) : Traces{};
  const size_t taken = is_wide ? memory.traces : 0;
  const Workspace scratch{workspace + taken, memory.scratch - taken};
  auto* verdicts = memory.verdicts == 0
                       ? nullptr
                       : reinterpret_cast<chunked::HeadVerdict*>(workspace + memory.scratch + memory.checkpoints +
                                                                 chunked::HeadFilter::kCounterBytes);
  Status status = verdicts != nullptr ? chunked::launch_screening(p, verdicts, stream) : Status{};
  if (status.ok()) status = launch_round(p, saved, {verdicts}, 0, traces, scratch, stream);
  const auto follow = [&](auto launch_next) {
    if (const Status next = status.ok() ? launch_next() : status; !next.ok()) status = next;
  };
  p.checkpoints = {workspace + memory.scratch, memory.checkpoints};
  for (int first = 0; verdicts != nullptr && first < p.in.heads; first += second_round_heads(p.in, current_device()))
    follow([&] { return launch_round(p, false, {verdicts, true}, first, traces, scratch, stream); });
  if (is_wide) follow([&] { return recurrent::launch_rows(p, traces, verdicts, stream); });
  return status;
}

}  // namespace
}  // namespace rwkv7

size_t rwkv7_forward_workspace(const Rwkv7Inputs& in) {
  return rwkv7::check_sizes(in).ok() ? rwkv7::forward_split(in, current_device()).workspace_bytes(in) : 0;
}

size_t rwkv7_checkpoint_bytes(const Rwkv7Inputs& in) {
  using namespace rwkv7;
  return check_sizes(in).ok() && can_save_checkpoints(in) ? needed_checkpoint_bytes(in) : 0;
}

size_t rwkv7_backward_workspace(const Rwkv7Backward& args) {
  using namespace rwkv7;
  if (!check_sizes(args.in).ok()) return 0;
  const bool saved = args.checkpoints.data != nullptr && can_save_checkpoints(args.in);
  const BackwardMemory memory(args.in, saved, current_device());
  return memory.scratch + memory.checkpoints + memory.verdicts;
}

Status rwkv7_forward(const Rwkv7Forward& args, Stream stream) {
  using namespace rwkv7;
  const Rwkv7Inputs& in = args.in;
  if (const Status status = check(in); !status.ok()) return status;
  if (in.sequences == 0 || in.heads == 0) return nothing_to_do();
  if (const Status status = check_pool(args); !status.ok()) return status;
  if (in.tokens > 0 && args.o == nullptr) return invalid("o is null");

  Rwkv7Forward p = args;
  const Device device = current_device();
  if (p.pool.stride == 0) p.pool.stride = state_elements(in);
  if (p.variant != nullptr && p.checkpoints.data == nullptr && in.algorithm != Rwkv7Algorithm::chunked)
    return guard_offsets(p, launch_variant(p, stream), stream);
  if (!can_save_checkpoints(in)) p.checkpoints = {};
  const Plan chosen = plan(p, device);
  const bool chunked = chosen.kernel == Kernel::chunked;
  if (p.checkpoints.data != nullptr) {
    if (const Status status = check_workspace(p.checkpoints, needed_checkpoint_bytes(in)); !status.ok()) return status;
    if (!chunked && trains_chunked(in, device)) return misaligned_for_checkpoints();
  }
  if (!chunked && in.algorithm == Rwkv7Algorithm::chunked) return cannot_chunk();
  if (const Status status = check_workspace(p.workspace, chosen.split.workspace_bytes(in)); !status.ok()) return status;
  return guard_offsets(p, launch_planned(p, chosen, stream), stream);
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

  const Device device = current_device();
  const Plan chosen = plan(args, device);
  const bool chunked = chosen.kernel == Kernel::chunked;
  const bool saved = args.checkpoints.data != nullptr && can_save_checkpoints(in);
  if (saved && !chunked && trains_chunked(in, device)) return misaligned_for_checkpoints();
  if (!chunked && in.algorithm == Rwkv7Algorithm::chunked) return cannot_chunk();

  Rwkv7Backward p = args;
  const BackwardMemory memory(in, saved, device);
  auto* const start = static_cast<uint8_t*>(workspace.data);
  if (!saved) p.checkpoints = {start + memory.scratch, memory.checkpoints};
  Status status = check_workspace(p.checkpoints, needed_checkpoint_bytes(in));
  if (!status.ok()) return status;
  status = chunked ? launch_chunked(p, saved, memory, start, stream)
                   : recurrent::launch_backward(p, saved, chosen, {start, memory.scratch}, stream);
  return guard_offsets(p, status, stream);
}

const char* rwkv7_variant(int index) { return variant_name(rwkv7::kRecurrentVariants, index); }

}  // namespace warpgauge
