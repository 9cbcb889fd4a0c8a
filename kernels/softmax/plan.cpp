#include "softmax/plan.h"

#include <algorithm>

#include "softmax/tuning.h"
#include "warpgauge/softmax.h"

namespace warpgauge {
namespace softmax {
namespace {

Plan plan_tile(const Arguments& args, const Tuning& tuning) {
  const bool dense = args.in_stride[0] == args.cols && args.in_stride[1] == args.cols && args.out_stride == args.cols;
  if (!dense || !aligned_to(16, args.in[0], args.in[1], args.out) || args.cols > int64_t{kWarp} * kTileMostPerLane)
    return {.status = unsupported("a tile takes dense, aligned matrices of at most 1280 columns")};
  const int64_t lanes =
      std::min<int64_t>(next_power_of_two(ceil_div(args.cols * args.inputs, kTileMostPerLane)), kWarp);
  const int64_t row_bytes = args.cols * size_of(args.dtype) * args.inputs;
  // Whole rounds of the block's threads, and whole vectors so that every tile starts aligned.
  const int64_t step = std::max<int64_t>(tuning.threads / lanes, 16 / size_of(args.dtype));
  const int64_t rows = std::max<int64_t>(kTileBytes / row_bytes / step, 1) * step;
  return {.status = launched(tuning.name),
          .holding = Holding::tile,
          .division = {.lanes = static_cast<int>(lanes),
                       .per_thread = static_cast<int>(ceil_div(args.cols, lanes)),
                       .tile_rows = static_cast<int>(rows)},
          .grid = {.blocks = ceil_div(args.rows, rows),
                   .threads = tuning.threads,
                   .shared_bytes = rows * row_bytes,
                   .early_start = true}};
}

struct Row {
  bool ragged;
  int frame_bytes;
  int64_t vectors;

  Row(const Arguments& args, const Device& device) {
    const int size = size_of(args.dtype);
    ragged = !aligned_to(16, args.in[0], args.in[1], args.out) ||
             (args.cols | args.in_stride[0] | args.in_stride[1] | args.out_stride) % (16 / size) != 0;
    frame_bytes = ragged && args.cols >= kFewestFramedColumns ? kLineBytes : 16;
    // Vectors that were cut at aligned addresses would group a row's terms by where it lies.
    if (device.batch_invariant) frame_bytes = 1;
    vectors = ceil_div(args.cols + (ragged ? (frame_bytes - 1) / size : 0), 16 / size);
  }
};

int cluster_for(const Arguments& args, const Tuning& tuning, const Row& row, const Device& device) {
  const int64_t vectors = row.vectors;
  int64_t per_block = vectors;
  if (tuning.holding == Holding::registers) per_block = int64_t{tuning.threads} * tuning.vectors;
  if (tuning.holding == Holding::shared_memory) per_block = kSliceBytes / 16 / args.inputs;
  int cluster =
      static_cast<int>(std::min<int64_t>(next_power_of_two(ceil_div(vectors, per_block)), device.largest_cluster));
  const int64_t rows = planned_rows(args.rows, device);
  while (cluster < device.largest_cluster && rows * cluster < device.multiprocessors &&
         vectors / cluster >= kFewestSplitVectors)
    cluster *= 2;
  while (cluster < device.largest_cluster && rows <= device.multiprocessors &&
         vectors * 16 / cluster > kShortSliceBytes)
    cluster *= 2;
  // Ragged ends cost more than shorter blocks gain.
  if (cluster > 1 && cluster < device.largest_cluster && !row.ragged && rows > device.multiprocessors &&
      rows * cluster <= kFewBlocksEach * device.multiprocessors)
    cluster *= 2;
  return cluster;
}

Plan plan_variant(const Arguments& args, const Tuning& tuning, const Device& device) {
  if (tuning.holding == Holding::tile) return plan_tile(args, tuning);
  const Row row(args, device);
  const int cluster = cluster_for(args, tuning, row, device);
  const int64_t per_block = ceil_div(row.vectors, cluster);
  const int64_t wanted = ceil_div(per_block, std::max(tuning.vectors, 1));
  const bool narrow = wanted <= kWarp;
  const int lanes =
      static_cast<int>(narrow ? next_power_of_two(wanted) : std::min<int64_t>(round_up(wanted, kWarp), tuning.threads));
  const bool in_registers = tuning.holding == Holding::registers;
  const int per_thread = in_registers ? tuning.vectors : static_cast<int>(ceil_div(per_block, lanes));
  Grid grid{.blocks = narrow ? ceil_div(args.rows * lanes, kNarrowBlock) : args.rows * cluster,
            .threads = narrow ? kNarrowBlock : lanes,
            .cluster = cluster,
            .early_start = true};
  if (tuning.holding == Holding::shared_memory)
    grid.shared_bytes = int64_t{16} * args.inputs * per_thread * grid.threads;
  if ((in_registers && wanted > tuning.threads) || grid.shared_bytes >= device.shared_bytes - kStaticShared)
    return {.status = unsupported("the row is too wide for this variant")};
  return {.status = launched(tuning.name),
          .holding = tuning.holding,
          .ragged = row.ragged,
          .division = {lanes, cluster, per_thread, row.frame_bytes},
          .grid = grid};
}

const char* preferred_for_rows(const Arguments& args, const Device& device) {
  const int64_t row_bytes = Row(args, device).vectors * 16;
  if (planned_rows(args.rows, device) * kLargestCluster <= device.multiprocessors && row_bytes > kMostRegisterBytes)
    return "smem64_512";
  if (row_bytes <= kMostWarpBytes) return "reg1";
  return row_bytes * args.inputs <= kMostRegisterBytes ? "reg4" : "smem64";
}

// A narrow row wastes the GPU if its ends need scalar accesses, or if it leaves many of its lanes without a vector.
bool is_wasteful(const Arguments& args, const Plan& by_rows, const Device& device) {
  const Division& division = by_rows.division;
  return by_rows.ragged || (division.per_thread == 1 &&
                            static_cast<double>(Row(args, device).vectors) < kLeastBusyLanes * division.lanes);
}

}  // namespace

Plan plan(const Arguments& args, const Device& device) {
  const auto named = [&](const char* name) {
    const Tuning* tuning = find_variant(kTunings, name);
    return tuning == nullptr ? Plan{.status = unknown_variant()} : plan_variant(args, *tuning, device);
  };
  if (args.variant != nullptr) return named(args.variant);
  const Plan by_rows = named(preferred_for_rows(args, device));
  if (!by_rows.status.ok()) return named("two_pass");
  if (device.batch_invariant || !is_wasteful(args, by_rows, device)) return by_rows;
  const Plan tile = named("tile");
  return tile.status.ok() && tile.grid.blocks >= device.multiprocessors ? tile : by_rows;
}

}  // namespace softmax

const char* softmax_variant(int index) { return variant_name(softmax::kTunings, index); }

}  // namespace warpgauge
