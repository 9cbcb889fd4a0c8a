#include "sse/plan.h"

#include <algorithm>
#include <bit>

namespace warpgauge {
namespace sse {
namespace {

constexpr int kBurstKib = 2048;
// More stores than this would push the next burst out of L2 before it is read.
constexpr int kMostBurstOutputKib = 32 * 1024;
// A warp that writes fewer chunks spends more time on routing than DRAM does on its stores.
constexpr int kFewestStores = 4 * kWarp;

constexpr int kMostRoundsOfAWarp = 4;  // Of the backward pass, if the block has room for more warps.
// Up to here a backward block has a warp for each round, and prefetches. Two such blocks fit a multiprocessor. Blocks
// that took several rounds would last so long that L2 lost what was fetched for them.
constexpr int kMostPrefetchedRounds = 12;
// Of q, prefetched ahead of the blocks. The gradients come with it, and a longer lead is evicted before it is read.
constexpr int kLeadBytes = 256 << 10;

struct Tuning {
  const char* name;
  int most;
  int lanes = kWarp;
};

// Chunks that a lane loads.
constexpr Tuning kForwardTunings[] = {{"load1", 1}, {"load2", 2}, {"load4", 4}, {"halves", 1, kHalfWarp}};
// Threads of a block.
constexpr Tuning kBackwardTunings[] = {{"threads256", 256},
                                       {"threads512", kMostThreads},
                                       {"halves", kWarp, kHalfWarp},
                                       {"quarters", kWarp, kWarp / 4},
                                       {"eighths", kWarp, kWarp / 8}};

// The wider of a token's rows.
struct Row {
  bool vectors;
  int chunk_size;
  int64_t chunks;
  int64_t rounds;  // That one warp needs for it.

  Row(const SseShape& shape, bool pointers_aligned)
      : vectors(pointers_aligned && (key_width(shape) | value_width(shape)) * size_of(shape.dtype) % 16 == 0),
        chunk_size(vectors ? 16 / size_of(shape.dtype) : 1),
        chunks(ceil_div(std::max({key_width(shape), value_width(shape), int64_t{1}}), chunk_size)),
        rounds(ceil_div(chunks, kWarp)) {}
};

// Pieces of four rounds, unless that leaves a short one over, whose warp would mostly route.
const Tuning& preferred_loads(const Row& row) {
  if (row.chunks <= kHalfWarp) return kForwardTunings[3];
  if (row.rounds == 1) return kForwardTunings[0];
  return kForwardTunings[(row.rounds + 1) % 4 < 2 ? 2 : 1];
}

const Tuning& preferred_block(const Row& row, const SseShape& shape, const Device& device) {
  if (shape.tokens < int64_t{4} * device.multiprocessors) return kBackwardTunings[1];
  for (const int narrow : {4, 3, 2}) {
    if (row.chunks <= kBackwardTunings[narrow].lanes) return kBackwardTunings[narrow];
  }
  // One or two warps with a quarter of their lanes idle finish sooner than blocks start. Halves route in every round.
  if (row.rounds <= 2 && 4 * row.chunks <= 3 * row.rounds * kWarp && shape.partitions <= kHalfWarp)
    return kBackwardTunings[2];
  return kBackwardTunings[row.rounds <= kMostPrefetchedRounds ? 1 : 0];
}

int tokens_ahead(const SseShape& shape) {
  const int64_t row_bytes = std::max({key_width(shape), value_width(shape), int64_t{1}}) * size_of(shape.dtype);
  return static_cast<int>(ceil_div(kLeadBytes, row_bytes));
}

}  // namespace

Plan plan(const SseForward& args, const Device& /*device*/) {
  const SseShape& shape = args.shape;
  const Row row(shape, aligned_to(16, args.q, args.k, args.v, args.g, args.q_out, args.k_out, args.v_out, args.g_out));
  const Tuning* tuning = args.variant == nullptr ? &preferred_loads(row) : find_variant(kForwardTunings, args.variant);
  if (tuning == nullptr) return {.status = unknown_variant()};
  const int64_t piece_chunks = int64_t{tuning->most} * tuning->lanes;
  const int64_t pieces = ceil_div(row.chunks, piece_chunks);
  // Routing takes longer where a lane holds several partitions, so then a warp writes more of them.
  const int64_t stores = kFewestStores * ceil_div(shape.partitions, kWarp);
  const int64_t groups = ceil_div(shape.partitions, ceil_div(stores, std::min(piece_chunks, row.chunks)));
  const int64_t stretches = shape.tokens * pieces * groups;
  if (stretches > UINT32_MAX / kForwardWarps) return {.status = unsupported("the case needs more than 2^32 warps")};
  const int64_t burst_bytes = int64_t{1024} * std::min(kBurstKib, kMostBurstOutputKib / shape.partitions);
  const int64_t burst = row.vectors ? burst_bytes / (row.chunks * 16) : 0;
  return {.status = launched(tuning->name),
          .grid = {.blocks = ceil_div(stretches, kWarp / tuning->lanes),
                   .threads = kForwardWarps * kWarp,
                   .early_start = true},
          .vectors = row.vectors,
          .lanes = tuning->lanes,
          .most_loads = tuning->most,
          .split = {.pieces = static_cast<unsigned>(pieces),
                    .groups = static_cast<unsigned>(groups),
                    .group_size = static_cast<int>(ceil_div(shape.partitions, groups)),
                    .burst = burst < shape.tokens ? std::bit_floor(static_cast<unsigned>(burst)) : 0}};
}

Plan plan(const SseBackward& args, const Device& device) {
  const SseShape& shape = args.shape;
  const Row row(shape, aligned_to(16, args.q, args.k, args.dq_out, args.dk_out, args.dv_out, args.dg_out, args.dq,
                                  args.dk, args.dv, args.dg));
  const Tuning* tuning =
      args.variant == nullptr ? &preferred_block(row, shape, device) : find_variant(kBackwardTunings, args.variant);
  if (tuning == nullptr) return {.status = unknown_variant()};
  int warps = static_cast<int>(std::min<int64_t>(tuning->most / kWarp, row.rounds));
  // With many tokens small blocks are best, as long as no warp idles in the last round.
  const int64_t fewest = std::max<int64_t>(2, row.rounds / kMostRoundsOfAWarp);
  for (int fewer = warps - 1; tuning->most < kMostThreads && fewer >= fewest; --fewer) {
    if (round_up(row.rounds, fewer) <= round_up(row.rounds, warps)) warps = fewer;
  }
  const int block_tokens = kWarp / tuning->lanes;
  return {.status = launched(tuning->name),
          .grid = {.blocks = ceil_div(shape.tokens, block_tokens),
                   .threads = warps * kWarp,
                   .shared_bytes = int64_t{4} * warps * block_tokens * shape.partitions,
                   .early_start = true},
          .vectors = row.vectors,
          .lanes = tuning->lanes,
          .ahead = row.vectors && row.rounds <= std::min(warps, kMostPrefetchedRounds) ? tokens_ahead(shape) : 0};
}

}  // namespace sse

const char* sse_forward_variant(int index) { return variant_name(sse::kForwardTunings, index); }
const char* sse_backward_variant(int index) { return variant_name(sse::kBackwardTunings, index); }

}  // namespace warpgauge
