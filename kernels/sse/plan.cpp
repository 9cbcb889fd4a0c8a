#include "sse/plan.h"

#include <algorithm>
#include <bit>

#include "sse/tuning.h"

namespace warpgauge {
namespace sse {
namespace {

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
const char* preferred_loads(const Row& row) {
  if (row.chunks <= kHalfWarp) return "halves";
  if (row.rounds == 1) return "load1";
  return (row.rounds + 1) % 4 < 2 ? "load4" : "load2";
}

const char* preferred_block(const Row& row, const SseShape& shape, const Device& device) {
  if (planned_rows(shape.tokens, device) < int64_t{kFewTokensEach} * device.multiprocessors) return "threads512";
  for (const char* narrow : {"eighths", "quarters", "halves"}) {
    if (row.chunks <= find_variant(kBackwardTunings, narrow)->lanes) return narrow;
  }
  const double busy = static_cast<double>(row.chunks) / static_cast<double>(row.rounds * kWarp);
  // Halves route in every round, which is quick only with a lane for each partition.
  if (row.rounds <= 2 && busy <= kLeastBusyLanes && shape.partitions <= kHalfWarp) return "halves";
  return row.rounds <= kMostPrefetchedRounds ? "threads512" : "threads256";
}

int tokens_ahead(const SseShape& shape) {
  const int64_t row_bytes = std::max({key_width(shape), value_width(shape), int64_t{1}}) * size_of(shape.dtype);
  return static_cast<int>(ceil_div(kLeadBytes, row_bytes));
}

}  // namespace

Plan plan(const SseForward& args, const Device& /*device*/) {
  const SseShape& shape = args.shape;
  const Row row(shape, aligned_to(16, args.q, args.k, args.v, args.g, args.q_out, args.k_out, args.v_out, args.g_out));
  const Tuning* tuning = find_variant(kForwardTunings, args.variant == nullptr ? preferred_loads(row) : args.variant);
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
      find_variant(kBackwardTunings, args.variant == nullptr ? preferred_block(row, shape, device) : args.variant);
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
