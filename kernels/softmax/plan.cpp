#include "softmax/plan.h"

#include <algorithm>

#include "warpgauge/softmax.h"

namespace warpgauge {
namespace softmax {
namespace {

constexpr int kNarrowBlock = 128;
constexpr int kSliceBytes = 64 << 10;  // A row in shared memory is split until no block of its cluster holds more.
constexpr int kShortSliceBytes = 16 << 10;
constexpr int kFewBlocksEach = 32;  // Of a multiprocessor, over a whole call.
constexpr int kTileBytes = 16 << 10;

struct Tuning {
  const char* name;
  Holding holding;
  int threads;      // Per block, at most.
  int vectors = 0;  // In registers: 16-byte vectors of each input per thread.
};

constexpr Tuning kTunings[] = {
    {"reg1", Holding::registers, 256, 1},    {"reg4", Holding::registers, 512, 4},
    {"smem64", Holding::shared_memory, 256}, {"smem64_512", Holding::shared_memory, 512},
    {"two_pass", Holding::two_pass, 512},    {"tile", Holding::tile, kTileThreads},
};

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

  explicit Row(const Arguments& args) {
    const int size = size_of(args.dtype);
    ragged = !aligned_to(16, args.in[0], args.in[1], args.out) ||
             (args.cols | args.in_stride[0] | args.in_stride[1] | args.out_stride) % (16 / size) != 0;
    frame_bytes = ragged && args.cols >= 4096 ? 128 : 16;
    vectors = ceil_div(args.cols + (ragged ? frame_bytes / size - 1 : 0), 16 / size);
  }
};

int cluster_for(const Arguments& args, const Tuning& tuning, const Row& row, const Device& device) {
  const int64_t vectors = row.vectors;
  int64_t per_block = vectors;
  if (tuning.holding == Holding::registers) per_block = int64_t{tuning.threads} * tuning.vectors;
  if (tuning.holding == Holding::shared_memory) per_block = kSliceBytes / 16 / args.inputs;
  int cluster =
      static_cast<int>(std::min<int64_t>(next_power_of_two(ceil_div(vectors, per_block)), device.largest_cluster));
  // A few wide rows would leave most of the chip idle.
  while (cluster < device.largest_cluster && args.rows * cluster < device.multiprocessors && vectors / cluster >= 1024)
    cluster *= 2;
  // Their blocks also all load and then all store. Short slices let the two overlap.
  while (cluster < device.largest_cluster && args.rows <= device.multiprocessors &&
         vectors * 16 / cluster > 3 * kShortSliceBytes / 2)
    cluster *= 2;
  // With few waves of blocks, the last one wastes less if they are shorter. Ragged ends cost more than that gains.
  if (cluster > 1 && cluster < device.largest_cluster && !row.ragged && args.rows > device.multiprocessors &&
      args.rows * cluster <= kFewBlocksEach * device.multiprocessors)
    cluster *= 2;
  return cluster;
}

Plan plan_variant(const Arguments& args, const Tuning& tuning, const Device& device) {
  if (tuning.holding == Holding::tile) return plan_tile(args, tuning);
  const Row row(args);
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
  const int64_t row_bytes = Row(args).vectors * 16;
  if (args.rows * 16 <= device.multiprocessors && row_bytes > 32 << 10) return "smem64_512";
  if (row_bytes <= 512) return "reg1";
  return row_bytes * args.inputs <= 32 << 10 ? "reg4" : "smem64";
}

// A narrow row wastes the GPU if its ends need scalar accesses, or if it leaves many of its lanes without a vector.
bool is_wasteful(const Arguments& args, const Plan& by_rows) {
  const Division& division = by_rows.division;
  return by_rows.ragged || (division.per_thread == 1 && Row(args).vectors * 8 < int64_t{division.lanes} * 7);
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
  if (!is_wasteful(args, by_rows)) return by_rows;
  const Plan tile = named("tile");
  return tile.status.ok() && tile.grid.blocks >= device.multiprocessors ? tile : by_rows;
}

}  // namespace softmax

const char* softmax_variant(int index) { return variant_name(softmax::kTunings, index); }

}  // namespace warpgauge
