#include "rwkv7/plan.h"

#include <algorithm>

namespace warpgauge::rwkv7 {
namespace {

using chunked::Config;
using chunked::kChunk;

constexpr int kReservedShared = 1024;  // The driver's share of each block.
constexpr int kStaticShared = 1024;
constexpr int kMostFewTokens = 8;
constexpr int kShortestSegment = 8 * kChunk;

// Costs are in the time that one multiprocessor takes for one chunk.
constexpr double kBlockCost = 8;
constexpr double kSummaryShare = 0.85;
constexpr double kScanStepCost = 1.2;

int64_t divided_up(int64_t count, int64_t step) { return (count + step - 1) / step; }

template <class... Pointers>
bool are_aligned(Pointers... pointers) {
  return (reinterpret_cast<uintptr_t>(pointers) | ...) % 16 == 0;
}

// A multiprocessor with one block gives it all the slots that fit. With more blocks, two of them hide each other's
// waits.
int slots_for(Config config, int64_t blocks, const Device& device) {
  const int alone = std::min({chunked::kMostSlots, config.most_warps() - config.consumers(),
                              (device.shared_bytes - kStaticShared) / config.slot_bytes()});
  const int shared = std::min(config.most_warps() / 2 - config.consumers(),
                              ((device.shared_bytes - kReservedShared) / 2 - kStaticShared) / config.slot_bytes());
  return blocks > device.multiprocessors && shared >= 3 ? shared : alone;
}

int64_t summary_blocks(int64_t heads, int64_t segments) { return heads * std::max<int64_t>(2 * segments - 3, 0); }

double cost_of(int64_t heads, int64_t chunks, int64_t segments, const Device& device) {
  const auto waves = [&](int64_t blocks) { return static_cast<double>(divided_up(blocks, device.multiprocessors)); };
  const auto each = static_cast<double>(divided_up(chunks, segments));
  return waves(heads * segments) * (each + kBlockCost) +
         waves(summary_blocks(heads, segments)) * (kSummaryShare * each + kBlockCost) +
         (segments > 2 ? kBlockCost + kScanStepCost * static_cast<double>(segments) : 0);
}

TimeSplit split_for(const Rwkv7Inputs& in, const Device& device) {
  const TimeSplit whole{0, in.sequences};
  if (in.sequences == 0 || in.heads == 0) return whole;
  // Packed lengths are on the device. They are planned as one sequence, and only those longer than a segment are cut.
  const bool packed = in.cu_seqlens != nullptr;
  const int64_t heads = packed ? in.heads : in.sequences * in.heads;
  const int64_t length = packed ? in.tokens : in.tokens / in.sequences;
  const int64_t chunks = divided_up(length, kChunk);
  if (heads >= device.multiprocessors) return whole;
  int64_t best = 1;
  double least = 0.9 * cost_of(heads, chunks, 1, device);
  for (int64_t segments = 2;
       segments <= std::min<int64_t>(length / kShortestSegment, 4 * device.multiprocessors / heads); ++segments) {
    const double cost = cost_of(heads, chunks, segments, device);
    if (cost >= least) continue;
    least = cost;
    best = segments;
  }
  if (best == 1) return whole;
  const int64_t tokens = divided_up(chunks, best) * kChunk;
  return {static_cast<int>(tokens),
          packed ? in.tokens / tokens + in.sequences : in.sequences * divided_up(length, tokens)};
}

bool is_short(const Rwkv7Inputs& in) { return in.tokens <= kMostFewTokens * in.sequences; }

}  // namespace

size_t TimeSplit::workspace_bytes(const Rwkv7Inputs& in) const {
  return tokens == 0 ? 0 : items * in.heads * in.key_dim * (in.key_dim + in.value_dim) * sizeof(float);
}

Config config_for(const Rwkv7Inputs& in) {
  const int widest = std::max(in.key_dim, in.value_dim);
  // Offsets within a chunk are 32-bit.
  if (in.algorithm == Rwkv7Algorithm::recurrent || in.dtype == DType::fp32 || widest > 128 ||
      (in.key_dim | in.value_dim) % 8 != 0 || in.heads > 1 << 16)
    return {};
  return {widest <= 64 ? 64 : 128, in.dtype == DType::bf16 ? 1 : 2};
}

TimeSplit forward_split(const Rwkv7Inputs& in, const Device& device) {
  return config_for(in).size == 0 ? TimeSplit{0, in.sequences} : split_for(in, device);
}

ForwardPlan plan(const Rwkv7Forward& args, const Device& device) {
  const Rwkv7Inputs& in = args.in;
  const bool narrow_state = args.pool.slots != nullptr && args.pool.dtype != DType::fp32;
  if (in.algorithm == Rwkv7Algorithm::automatic && args.checkpoints.data == nullptr && is_short(in) &&
      in.value_dim % 4 == 0 && are_aligned(in.initial_state, args.final_state, args.pool.states)) {
    const bool one_token =
        in.cu_seqlens == nullptr && in.tokens == in.sequences && in.value_dim % (narrow_state ? 8 : 4) == 0;
    return {one_token ? Kernel::decode : Kernel::few_tokens};
  }
  const Config config = config_for(in);
  if (config.size == 0 || !are_aligned(in.r, in.w, in.k, in.v, in.kk, in.a, in.b, args.o) ||
      slots_for(config, 1, device) < 1)
    return {};
  const TimeSplit split = args.workspace.data == nullptr ? TimeSplit{0, in.sequences} : split_for(in, device);
  const int64_t sequences = in.cu_seqlens == nullptr ? in.sequences : 1;
  const int64_t segments = split.tokens == 0 ? 1 : divided_up(in.tokens / sequences, split.tokens);
  return {Kernel::chunked, config, split,
          slots_for(config, std::max(sequences * segments, in.sequences) * in.heads, device),
          slots_for(config, summary_blocks(sequences * in.heads, segments), device)};
}

}  // namespace warpgauge::rwkv7
