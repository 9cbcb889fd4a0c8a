#include "rwkv7/plan.h"

#include <algorithm>

#include "rwkv7/tuning.h"

namespace warpgauge::rwkv7 {
namespace {

using chunked::Config;
using chunked::kChunk;

constexpr int kReservedShared = 1024;  // The driver's share of each block.

struct Room {
  int slot_bytes;
  int other_bytes = 0;
  int most_producers = kMostProducers;
  int fewest_paired = kFewestPairedProducers;
  bool suits_three = false;  // Blocks on a multiprocessor, with one producer each.
};

Room backward_room(Config config) {
  if (config.is_wide()) return {config.carry_slot_bytes()};
  return {config.backward_slot_bytes(), config.exchange_bytes(), chunked::kBackwardProducers,
          kFewestPairedBackwardProducers};
}

// A multiprocessor with one block gives it all its warps and memory. With more blocks, two of them hide each other's
// waits.
Crew crew_for(Config config, Room room, int64_t blocks, const Device& device) {
  const auto sharing = [&](int neighbours) {
    const int bytes =
        std::min((device.shared_bytes + kReservedShared) / neighbours - kReservedShared - chunked::kSharedArguments,
                 device.shared_bytes - kStaticShared);
    const int slots = std::min(chunked::kMostSlots, (bytes - room.other_bytes) / room.slot_bytes);
    const int producers = std::min({slots, room.most_producers, config.most_warps() / neighbours - config.consumers()});
    const int wide_slots =
        config.parts == 2 ? slots : std::min(producers + 1, bytes / config.in_two_parts().slot_bytes());
    return Crew{.producers = producers, .slots = slots, .two_part_slots = wide_slots};
  };
  // Which chunks go the steep way depends on the number of producers.
  const bool is_crowded = blocks > device.multiprocessors || device.batch_invariant;
  if (room.suits_three && blocks > 2 * device.multiprocessors) return sharing(3);
  return sharing(is_crowded && sharing(2).producers >= room.fewest_paired ? 2 : 1);
}

// Has no slots if a relay does not suit the configuration or the GPU.
Crew relay_crew(Config config, const Device& device) {
  const int slots = (device.shared_bytes - kStaticShared - config.exchanges_bytes(true)) / config.backward_slot_bytes();
  if (config != chunked::kRelayConfig || slots < kFewestRelaySlots) return {};
  return {.producers = config.most_warps() - config.backward_consumers(true), .slots = slots, .relay = true};
}

// The last segment needs no summary, and the first no map.
int64_t summary_blocks(int64_t heads, int64_t segments) { return heads * std::max<int64_t>(2 * segments - 3, 0); }

// In cycles.
struct CostModel {
  ChunkCost main, summary;
  bool pairs;
  int multiprocessors;
  double bytes_per_cycle;

  double pass(ChunkCost cost, int64_t blocks, int64_t chunks) const {
    const int64_t each = ceil_div(blocks, multiprocessors);
    const int64_t paired = pairs ? each / 2 : 0;
    const double busiest =
        static_cast<double>(paired) * cost.paired + static_cast<double>(each - 2 * paired) * cost.alone;
    return std::max(busiest * (static_cast<double>(chunks) + kChunksToStartABlock),
                    static_cast<double>(blocks * chunks) * cost.tiles * kTileBytes / bytes_per_cycle);
  }

  double of(int64_t heads, int64_t chunks, int64_t segments) const {
    const int64_t each = ceil_div(chunks, segments);
    return pass(main, heads * segments, each) + pass(summary, summary_blocks(heads, segments), each) +
           (segments > 1 ? kLaunchCycles : 0) +
           (segments > 2 ? kLaunchCycles + kScanStepCycles * static_cast<double>(segments) : 0);
  }

  int64_t whole_waves(int64_t heads) const { return heads / multiprocessors * multiprocessors; }

  double in_series(int64_t heads, int64_t chunks, int64_t segments) const {
    const int64_t each = ceil_div(chunks, segments), blocks = heads * segments, at_once = whole_waves(heads);
    const int64_t launches = blocks / at_once;
    return static_cast<double>(launches) * (pass(main, at_once, each) + kSeriesLaunchCycles) +
           pass(main, blocks % at_once, each);
  }
};

// The number from 2 to `most` whose cost is least and below `limit`, or else 1.
template <class CostOf>
int64_t cheapest(int64_t most, double limit, CostOf cost_of) {
  int64_t best = 1;
  for (int64_t segments = 2; segments <= most; ++segments) {
    const double cost = cost_of(segments);
    if (cost < limit) limit = cost, best = segments;
  }
  return best;
}

// Packed lengths are on the device. They are planned as one sequence, and only those longer than a segment are cut.
struct Work {
  bool packed;
  int64_t heads, length, chunks;

  explicit Work(const Rwkv7Inputs& in)
      : packed(in.cu_seqlens != nullptr),
        heads(packed ? in.heads : in.sequences * in.heads),
        length(packed ? in.tokens : in.tokens / in.sequences),
        chunks(ceil_div(length, kChunk)) {}

  int64_t segments(const TimeSplit& split) const { return split.tokens == 0 ? 1 : ceil_div(length, split.tokens); }
};

CostModel model_for(const Rwkv7Inputs& in, ChunkCost main, ChunkCost summary, const Device& device) {
  const Config config = config_for(in);
  return {main, summary, config.size == 64, std::max(device.multiprocessors / config.slices(), 1),
          static_cast<double>(device.memory_bytes_per_cycle)};
}

TimeSplit uncut(const Rwkv7Inputs& in) { return {.heads = in.heads, .places = in.sequences}; }

TimeSplit split_for(const Rwkv7Inputs& in, ChunkCost main, ChunkCost summary, double series_below,
                    const Device& device) {
  const CostModel model = model_for(in, main, summary, device);
  const TimeSplit whole = uncut(in);
  if (in.sequences == 0 || in.heads == 0 || config_for(in).size == 0 || device.batch_invariant) return whole;
  const Work work(in);
  const bool packed = work.packed;
  const int64_t heads = work.heads, length = work.length, chunks = work.chunks;
  const bool few = heads <= model.multiprocessors;
  if (!few && (packed || config_for(in).is_wide() || heads > kMostInSeries * device.multiprocessors)) return whole;
  if (packed && in.sequences * heads > device.multiprocessors && length < kShortestCutPacking) return whole;
  const int64_t most = std::min<int64_t>(length / kShortestSegment,
                                         few ? kMostSplitBlocksEach * model.multiprocessors / heads : kMostInSeries);
  const int64_t best =
      cheapest(most, (few ? kSplitBelow : series_below) * model.of(heads, chunks, 1), [&](int64_t segments) {
        return few ? model.of(heads, chunks, segments) : model.in_series(heads, chunks, segments);
      });
  if (best == 1) return whole;
  const int64_t tokens = ceil_div(chunks, best) * kChunk;
  return {.heads = in.heads,
          .tokens = static_cast<int>(tokens),
          .items = (packed ? 2 : in.sequences) * ceil_div(length, tokens),
          .places = packed ? in.sequences : 0,
          .launch_blocks = few ? 0 : static_cast<int>(model.whole_waves(heads))};
}

Plan chunked_plan(const Rwkv7Inputs& in, TimeSplit split, Room main, Room summary, const Device& device) {
  const Config config = config_for(in);
  const Work work(in);
  const int64_t segments = work.segments(split);
  const int64_t blocks =
      split.in_series() ? split.launch_blocks : std::max(work.heads * segments, split.places * in.heads);
  return {Kernel::chunked, config, split, crew_for(config, main, blocks, device),
          crew_for(config, summary, summary_blocks(work.heads, segments), device)};
}

// Any input may turn out to need two parts.
bool has_backward_room(const Rwkv7Inputs& in, const Device& device) {
  const Config config = config_for(in).in_two_parts();
  return config.size > 0 && crew_for(config, backward_room(config), 1, device).slots > 0;
}

bool inputs_are_aligned(const Rwkv7Inputs& in) { return aligned_to(16, in.r, in.w, in.k, in.v, in.kk, in.a, in.b); }

// With few heads, narrow blocks spread the columns over more of the chip.
Plan recurrent_plan(const Rwkv7Inputs& in, int directions, const Device& device) {
  using enum RecurrentLayout;
  const bool few = !device.batch_invariant &&
                   directions * in.sequences * in.heads * ceil_div(in.value_dim, 64) <= device.multiprocessors;
  if (in.key_dim <= 64 && few) return {.layout = k64_v32_helped};
  if (in.key_dim <= 64) return {.layout = in.value_dim <= 32 ? k64_v32 : k64_v64};
  if (in.key_dim <= 128) return {.layout = few ? k128_v16 : k128_v64};
  return {.layout = k256_v32};
}

// Uncut heads take longer over their checkpoints, but leave multiprocessors on which the carry runs at the same time.
bool rebuilds_beside_carry(const Rwkv7Inputs& in, const TimeSplit& backward, const Device& device) {
  const int64_t spare = device.multiprocessors / config_for(in).slices() - in.sequences * in.heads;
  if (!device.starts_early || !backward.side_by_side() || spare <= 0) return false;
  const Work work(in);
  const int64_t segments = work.segments(backward);
  const CostModel all = model_for(in, kForwardCost, kSummaryCost, device);
  const CostModel rest{all.main, all.summary, all.pairs, static_cast<int>(spare), all.bytes_per_cycle};
  const int64_t blocks = summary_blocks(work.heads, segments), chunks = ceil_div(work.chunks, segments);
  const double beside = std::max(all.of(work.heads, work.chunks, 1), rest.pass(kCarryCost, blocks, chunks));
  const double in_turn =
      all.of(work.heads, work.chunks, work.segments(forward_split(in, device))) + all.pass(kCarryCost, blocks, chunks);
  return beside < kBesideBelow * in_turn;
}

bool is_short(const Rwkv7Inputs& in) { return in.tokens <= kMostFewTokens * in.sequences; }

bool suits_few_tokens(const Rwkv7Forward& args, const Device& device) {
  const Rwkv7Inputs& in = args.in;
  return in.algorithm == Rwkv7Algorithm::automatic && args.checkpoints.data == nullptr && !device.batch_invariant &&
         in.value_dim % 4 == 0 && args.pool.stride * size_of(args.pool.dtype) % 16 == 0 &&
         aligned_to(16, in.initial_state, args.final_state, args.pool.states);
}

}  // namespace

size_t TimeSplit::workspace_bytes(const Rwkv7Inputs& in) const {
  if (in_series()) return in.sequences * heads * in.key_dim * in.value_dim * sizeof(float);
  return tokens == 0 ? 0 : items * heads * in.key_dim * (in.key_dim + in.value_dim) * sizeof(float);
}

Config config_for(const Rwkv7Inputs& in) {
  const int widest = std::max(in.key_dim, in.value_dim);
  // The kernels count quads of elements in 32 bits.
  if (in.algorithm == Rwkv7Algorithm::recurrent || in.dtype == DType::fp32 || (in.key_dim | in.value_dim) % 8 != 0 ||
      in.heads > 1 << 16 || in.tokens * in.heads * widest >= int64_t{1} << 34)
    return {};
  if (widest > 128 && in.key_dim * in.value_dim < kSmallestWideState) return {};
  return {widest <= 64 ? 64 : widest <= 128 ? 128 : 256, in.dtype == DType::bf16 ? 1 : 2};
}

TimeSplit forward_split(const Rwkv7Inputs& in, const Device& device) {
  return split_for(in, kForwardCost, kSummaryCost, config_for(in).size == 64 ? kPairedSeriesBelow : kSeriesBelow,
                   device);
}

TimeSplit backward_split(const Rwkv7Inputs& in, const Device& device) {
  const Config config = config_for(in);
  if (config.is_wide()) return split_for(in, kCarryCost, kCarryCost, kSeriesBelow, device);
  const bool pairs = config == chunked::kRelayConfig && !relay_crew(config, device).relay;
  return split_for(in, pairs ? kPairedBackwardCost : kLoneBackwardCost, kCarryCost, kSeriesBelow, device);
}

bool trains_chunked(const Rwkv7Inputs& in, const Device& device) {
  return has_backward_room(in, device) && inputs_are_aligned(in);
}

bool has_second_round(const Rwkv7Inputs& in, const Device& device) {
  return config_for(in).parts == 1 && has_backward_room(in, device);
}

int second_round_heads(const Rwkv7Inputs& in, const Device& device) {
  if (config_for(in).is_wide()) return in.heads;
  const int64_t bytes =
      in.tokens / kChunk * in.heads * config_for(in).in_two_parts().checkpoint_bytes(in.key_dim, in.value_dim);
  const bool halves_fill_it = in.sequences * in.heads >= kFewestHeadsForTurns * device.multiprocessors;
  return bytes > (halves_fill_it ? kMostBytesOfOneTurn : kMostBytesOfFewHeads) ? static_cast<int>(ceil_div(in.heads, 2))
                                                                               : in.heads;
}

Rwkv7Inputs as_second_round(Rwkv7Inputs in, int first_head, const Device& device) {
  in.heads = std::min(second_round_heads(in, device), in.heads - first_head);
  in.dtype = DType::fp16;
  return in;
}

int recurrent_heads_at_once(const Rwkv7Inputs& in, const Device& device) {
  const bool is_fallback = has_backward_room(in, device) && !config_for(in).is_wide();
  return is_fallback ? static_cast<int>(ceil_div(in.heads, kHeadsTakingTurns)) : in.heads;
}

Plan plan(const Rwkv7Forward& args, const Device& device) {
  const Rwkv7Inputs& in = args.in;
  const bool can_chunk = config_for(in).size > 0 && inputs_are_aligned(in) && aligned_to(16, args.o) &&
                         (args.checkpoints.data == nullptr || trains_chunked(in, device));
  const bool may_step = suits_few_tokens(args, device);
  // Packed lengths are on the device, so both kernels run, and each takes its own sequences.
  const bool mixes = can_chunk && may_step && in.cu_seqlens != nullptr && in.tokens >= kShortestPackedChunks &&
                     (is_short(in) || (in.sequences > 1 && in.sequences * in.heads > 2 * device.multiprocessors));
  if (may_step && is_short(in) && !mixes) {
    const bool narrow_state = args.pool.slots != nullptr && args.pool.dtype != DType::fp32;
    const bool one_token =
        in.cu_seqlens == nullptr && in.tokens == in.sequences && in.value_dim % (narrow_state ? 8 : 4) == 0;
    return {one_token ? Kernel::decode : Kernel::few_tokens};
  }
  if (!can_chunk) return recurrent_plan(in, 1, device);
  TimeSplit split = args.workspace.data == nullptr ? uncut(in) : forward_split(in, device);
  if (mixes) {
    split.shortest = kShortestPackedChunks;
    split.places = std::min(in.sequences, ceil_div(in.tokens, split.shortest));
  }
  const Room room{config_for(in).slot_bytes()};
  return chunked_plan(in, split, room, room, device);
}

Plan plan_rebuild(Rwkv7Forward args, const TimeSplit& backward, const Device& device) {
  if (rebuilds_beside_carry(args.in, backward, device)) args.workspace = {};
  return plan(args, device);
}

Plan beside_rebuild(Plan backward, const TimeSplit& rebuild) {
  if (rebuild.tokens == 0)
    backward.summary_crew.producers = std::min(backward.summary_crew.producers, kMostProducersBeside);
  return backward;
}

Plan plan(const Rwkv7Backward& args, const Device& device) {
  const Rwkv7Inputs& in = args.in;
  if (!trains_chunked(in, device) ||
      !aligned_to(16, args.d_o, args.dr, args.dw, args.dk, args.dv, args.dkk, args.da, args.db))
    return recurrent_plan(in, 2, device);
  const Config config = config_for(in);
  const Crew relay = relay_crew(config, device);
  const TimeSplit split = backward_split(in, device);
  const bool is_brief = in.sequences * in.heads > device.multiprocessors && in.tokens < kShortestRelay * in.sequences &&
                        !split.in_series() && !device.batch_invariant;
  Room room = backward_room(config);
  room.suits_three = relay.relay && is_brief;
  Plan chosen = chunked_plan(in, split, room, {config.carry_slot_bytes()}, device);
  if (relay.relay && !is_brief) chosen.crew = relay;
  return chosen;
}

}  // namespace warpgauge::rwkv7
