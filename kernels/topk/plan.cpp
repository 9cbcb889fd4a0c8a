#include "topk/plan.h"

#include <algorithm>

namespace warpgauge {
namespace topk {
namespace {

using Kernel = ForwardPlan::Kernel;

struct Tuning {
  const char* name;
  Kernel kernel;
  int threads = 128;
  int lane_shift = 0;
  bool staged = false;
};

// Entry i has 2^i lanes per row, as has entry kFirstStaged + i.
constexpr int kFirstStaged = 6;
constexpr Tuning kTunings[] = {
    {"lanes1", Kernel::network, 128, 0},
    {"lanes2", Kernel::network, 128, 1},
    {"lanes4", Kernel::network, 128, 2},
    {"lanes8", Kernel::network, 128, 3},
    {"lanes16", Kernel::network, 128, 4},
    {"lanes32", Kernel::network, 256, 5},
    {"staged1", Kernel::network, 128, 0, true},
    {"staged2", Kernel::network, 128, 1, true},
    {"staged4", Kernel::network, 128, 2, true},
    {"staged8", Kernel::network, 128, 3, true},
    {"warp", Kernel::warp, kRowWarps* kWarp},
    {"bisect_narrow", Kernel::narrow_bisection},
    {"bisect", Kernel::wide_bisection},
    {"sieve", Kernel::sieve},
    {"radix", Kernel::radix, 1024},
};

constexpr int kWidestWarpRow = 1024;
constexpr int kUsualRunThreads = 512;  // Leaves room for another block, whose loads hide this one's rounds.
constexpr int kFewestSliceColumns = 4096;
constexpr int kBusySieveThreads = 512;
constexpr int kLeastSieveGain = 4;
constexpr int kMostCheapRuns = 256;      // Of a 16-bit row, whose bisection takes fewer rounds than one in fp32.
constexpr int kMostShortSegments = 512;  // Of a sort.
constexpr int kShortRowBytes = 64;
constexpr int kLongRowBytes = 1024;
constexpr int kLeadBytes = 1 << 20;

bool can_stage(const TopkForward& args) {
  return args.x_stride == args.cols && topk::can_stage(args.x, int64_t{args.cols} * size_of(args.dtype));
}

bool fits_registers(const TopkForward& args) {
  return args.k <= kMostSlots && args.cols <= kTopkMostCols && args.lengths == nullptr;
}

int64_t runs_of(const TopkForward& args) { return ceil_div(args.cols, kRunBytes / size_of(args.dtype)); }

bool rows_are_aligned(const TopkForward& args, int bytes) {
  return args.x_stride * size_of(args.dtype) % bytes == 0 && aligned_to(bytes, args.x);
}

struct SieveBlock {
  int shift = 0;  // A stretch has so many vectors, as a power of two.
  int threads = 0;
};

// Threads hold the stretches' maxima first, and then the k best stretches. A few rows need large blocks to have enough
// loads in flight.
SieveBlock sieve_block(const TopkForward& args, const Device& device) {
  const int size = size_of(args.dtype);
  const int64_t vectors = ceil_div(int64_t{args.cols} * size + (rows_are_aligned(args, 16) ? 0 : 16 - size), 16);
  const int64_t fewest =
      ceil_div(kBusySieveThreads * device.multiprocessors, std::max<int64_t>(args.rows, device.multiprocessors));
  const auto threads_for = [&](int shift) {
    const int64_t bytes = std::max(ceil_div(vectors, 1 << shift) * size, int64_t{16} * args.k << shift);
    return static_cast<int>(round_up(std::max(ceil_div(bytes, kRunBytes), fewest), kWarp));
  };
  int shift = 0;
  while (1 << shift < kWarp && threads_for(shift + 1) < threads_for(shift)) ++shift;
  return {shift, threads_for(shift)};
}

bool has_few_rows(const TopkForward& args, const Device& device) { return args.rows <= 4 * device.multiprocessors; }

bool suits_sieve(const TopkForward& args, const Device& device) {
  const bool fp32 = args.dtype == DType::fp32;
  const int64_t runs = runs_of(args);
  // Only the largest network in fp32 is slower than a sieve.
  if (fits_registers(args) && !has_few_rows(args, device) && !(fp32 && slots_for(args.k) == kMostSlots)) return false;
  // It selects twice, so it must hold much less than a bisection would.
  if (runs < int64_t{kLeastSieveGain} * sieve_block(args, device).threads || (!fp32 && runs <= kMostCheapRuns))
    return false;
  // Clusters are quicker where a block for each row would leave much of the chip idle.
  const int multiprocessors_per_row = runs > kLeastSieveGain * kBusySieveThreads ? 3 : 1;
  return args.rows * multiprocessors_per_row >= device.multiprocessors || device.largest_cluster == 1;
}

const Tuning& preferred_tuning(const TopkForward& args, const Device& device) {
  const bool narrow = args.cols <= kWidestWarpRow;
  const bool few = has_few_rows(args, device);
  // The networks give a row one warp at most, which is too little for a few wide ones.
  if (!fits_registers(args) || (few && args.cols > kFewestSliceColumns))
    return *find_variant(kTunings, runs_of(args) <= kWarp ? "bisect_narrow" : "bisect");
  if (few && narrow) return *find_variant(kTunings, "warp");
  const bool staged = can_stage(args);
  const int shift = network_lane_shift(args.dtype, args.rows, args.cols, slots_for(args.k), staged, device);
  return kTunings[shift + (staged && shift <= 3 ? kFirstStaged : 0)];
}

void plan_network(const TopkForward& args, const Tuning& tuning, const Device& device, ForwardPlan& plan) {
  if (tuning.staged && !can_stage(args)) {
    plan.status = unsupported("staging takes dense rows of at most 2 KB that are aligned to 4 bytes");
    return;
  }
  const int64_t row_bytes = int64_t{args.cols} * size_of(args.dtype);
  // Shared memory limits the blocks of long staged rows, and smaller ones leave less of it unused.
  if (tuning.staged && row_bytes >= kLongRowBytes) plan.grid.threads /= 2;
  const int rows_per_block = plan.grid.threads >> tuning.lane_shift;
  const int words = ceil_div(args.cols, 32);
  plan.slots = slots_for(args.k);
  plan.lane_shift = tuning.lane_shift;
  // Unless a row has so few words that each is quicker to compute than to share.
  if (plan.bits != Bits::none && (1 << plan.lane_shift > plan.slots || words * plan.slots > 32 << plan.lane_shift)) {
    plan.bits = Bits::in_shared_memory;
    plan.tile_bytes = 4 * words * rows_per_block;
  }
  if (tuning.staged) plan.staging = staging_for(args.x, args.dtype, args.cols, plan.lane_shift);
  plan.ragged = !tuning.staged && (args.cols % kGroup != 0 || !rows_are_aligned(args, 16));
  plan.grid.blocks = ceil_div(args.rows, rows_per_block);
  plan.grid.shared_bytes = plan.tile_bytes + plan.staging.pitch * rows_per_block;
  // Long staged rows leave room for too few warps to hide DRAM's latency, so earlier blocks fetch them.
  if (device.hopper && tuning.staged && row_bytes >= kLongRowBytes && aligned_to(16, args.x))
    plan.rows_ahead = static_cast<int>(round_up(kLeadBytes / row_bytes, rows_per_block));
  // Those and the shortest gain from their own block's prefetch only while the previous kernel still runs.
  const bool only_first = plan.rows_ahead > 0 || row_bytes <= kShortRowBytes;
  plan.prefetching_blocks = only_first ? int64_t{8} * device.multiprocessors : plan.grid.blocks;
}

void plan_warp(const TopkForward& args, ForwardPlan& plan) {
  plan.slots = slots_for(ceil_div(args.cols, kWarp));
  plan.ragged = args.cols % 4 != 0 || !rows_are_aligned(args, 4 * size_of(args.dtype));
  plan.grid.blocks = ceil_div(args.rows, kRowWarps);
  if (plan.slots > kMostPerLane) plan.status = unsupported("the warp variant takes at most 1024 columns");
}

// The shared memory of a HeldRow, whose lists have `listed` positions in all.
void reserve_held_row(int64_t listed, ForwardPlan& plan) {
  Grid& grid = plan.grid;
  plan.list_bytes = static_cast<int>(round_up(2 * listed, 16));
  grid.shared_bytes =
      int64_t{grid.threads} * kRunBytes + plan.list_bytes + 8 * (2 + grid.threads / kWarp * grid.cluster);
}

void plan_bisection(const TopkForward& args, const Device& device, ForwardPlan& plan) {
  const int64_t runs = runs_of(args);
  Grid& grid = plan.grid;
  int64_t listed = 0;
  if (plan.kernel == Kernel::wide_bisection) {
    grid.cluster = static_cast<int>(std::min<int64_t>(ceil_div(runs, kUsualRunThreads), device.largest_cluster));
    // Larger blocks are better if they let each have a multiprocessor to itself.
    const int64_t fewest = ceil_div(runs, 2 * kUsualRunThreads);
    if (args.rows * grid.cluster > device.multiprocessors && args.rows * fewest <= device.multiprocessors &&
        fewest < grid.cluster)
      grid.cluster = static_cast<int>(fewest);
    grid.threads = static_cast<int>(round_up(ceil_div(runs, grid.cluster), kWarp));
    grid.blocks = args.rows * grid.cluster;
    listed = std::min<int64_t>(args.k, int64_t{grid.threads} * kRunBytes / size_of(args.dtype));
  } else {
    while (plan.lane_shift < 5 && 1 << plan.lane_shift < runs) ++plan.lane_shift;
    grid.blocks = ceil_div(args.rows, grid.threads >> plan.lane_shift);
    listed = int64_t{args.k} * (grid.threads >> plan.lane_shift);
  }
  plan.ragged = !rows_are_aligned(args, 16);
  reserve_held_row(listed, plan);
  if ((plan.kernel == Kernel::narrow_bisection && runs > kWarp) || !check_grid(grid, device).ok())
    plan.status = unsupported("the row is too wide for this variant");
}

void plan_sieve(const TopkForward& args, const Device& device, ForwardPlan& plan) {
  const SieveBlock block = sieve_block(args, device);
  plan.lane_shift = block.shift;
  plan.grid.blocks = args.rows;
  plan.grid.threads = block.threads;
  reserve_held_row(int64_t{2} * args.k, plan);  // The stretches, and the winners.
  if (plan.bits != Bits::none) {
    const int64_t warps = ceil_div(args.cols, 32) * ceil_div(args.rows, kClearRows);
    plan.clearing = {.blocks = ceil_div(warps, kClearThreads / kWarp), .threads = kClearThreads, .early_start = true};
  }
  if (block.threads > kMostRunThreads || !check_grid(plan.grid, device).ok())
    plan.status = unsupported("the row is too wide, or k too large, for this variant");
}

void plan_radix(const TopkForward& args, const Device& device, ForwardPlan& plan) {
  Grid& grid = plan.grid;
  while (grid.cluster < device.largest_cluster && 2 * args.rows * grid.cluster <= device.multiprocessors)
    grid.cluster *= 2;
  grid.blocks = args.rows * grid.cluster;
  grid.shared_bytes = kRadixTableBytes;
  plan.stretch = static_cast<int>(ceil_div(ceil_div(args.cols, kGroup), int64_t{grid.threads} * grid.cluster) * kWarp);
}

ForwardPlan plan_variant(const TopkForward& args, const Tuning& tuning, const Device& device) {
  ForwardPlan chosen{.status = launched(tuning.name),
                     .kernel = tuning.kernel,
                     .grid = {.threads = tuning.threads, .early_start = true},
                     .bits = args.out.bitmatrix == nullptr ? Bits::none : Bits::in_registers};
  if (tuning.kernel == Kernel::radix)
    plan_radix(args, device, chosen);
  else if (tuning.kernel == Kernel::sieve)
    plan_sieve(args, device, chosen);
  else if (tuning.kernel == Kernel::narrow_bisection || tuning.kernel == Kernel::wide_bisection)
    plan_bisection(args, device, chosen);
  else if (!fits_registers(args))
    chosen.status = unsupported("this variant takes k up to 32, at most 32767 columns, and no lengths");
  else if (tuning.kernel == Kernel::network)
    plan_network(args, tuning, device, chosen);
  else
    plan_warp(args, chosen);
  return chosen;
}

ForwardPlan plan_given(const TopkForward& args) {
  return {.status = launched("given"),
          .kernel = Kernel::given,
          .grid = {.blocks = ceil_div(args.rows, 1 << kGivenRowShift),
                   .threads = kWarp << kGivenRowShift,
                   .shared_bytes = 4 * ceil_div(std::min(args.cols, kGivenWindow), 32) << kGivenRowShift,
                   .early_start = true},
          .bits = args.out.bitmatrix == nullptr ? Bits::none : Bits::in_shared_memory};
}

struct TileTuning {
  const char* name;
  int tile_bytes;
  int threads;
  bool block_per_row = false;
};

constexpr TileTuning kTileTunings[] = {
    {"tile2", 2 << 10, 128}, {"tile4", 4 << 10, 128}, {"tile8", 8 << 10, 128}, {"block_per_row", 32 << 10, 256, true}};

// The smallest tile that gives every thread an entry, or a smaller one if that leaves the chip idle. Every tile that a
// row crosses reads all of its entries, so a long selection gets a block.
const TileTuning& preferred_tuning(const Scatter& args, int lanes, const Device& device) {
  const int64_t row_bytes = int64_t{args.cols} * size_of(args.dtype);
  if (args.k > kTileHeld * kWarp || (args.k > kWarp && row_bytes > kTileTunings[2].tile_bytes)) return kTileTunings[3];
  const int64_t wanted = std::min(row_bytes * 128 / lanes, row_bytes * args.rows / (4 * device.multiprocessors));
  int index = 0;
  while (index < 2 && kTileTunings[index].tile_bytes < wanted) ++index;
  return kTileTunings[index];
}

}  // namespace

bool can_stage(const void* x, int64_t row_bytes) { return row_bytes <= 2048 && row_bytes % 4 == 0 && aligned_to(4, x); }

Staging staging_for(const void* x, DType dtype, int cols, int lane_shift) {
  const int row_bytes = cols * size_of(dtype);
  int unit = 16;
  while (row_bytes % unit != 0 || !aligned_to(unit, x)) unit /= 2;
  const int vectors = static_cast<int>(round_up(cols, kGroup)) * size_of(dtype) / 16;
  // Rows start one lane group's worth of banks apart.
  return {.pitch = 16 * (vectors + (((1 << lane_shift) - vectors) & 7)),
          .unit = unit,
          .reciprocal = static_cast<int>(ceil_div(1 << Staging::kReciprocalBits, row_bytes / unit))};
}

// Fewer lanes do less merging. More lanes shorten each one's work, which matters until the chip is full.
int network_lane_shift(DType dtype, int64_t rows, int cols, int slots, bool staged, const Device& device) {
  const int groups = static_cast<int>(ceil_div(cols, kGroup));
  const int64_t full_chip = device.multiprocessors * 256;
  const auto above = [&](int bytes) { return cols * size_of(dtype) > bytes ? 1 : 0; };
  // Staged rows are limited by shared memory, and rows read in place need several lanes to fill a sector.
  int shift = staged ? above(128) + above(slots <= 8 && dtype != DType::fp32 ? 512 : 1024)
                     : above(64) + above(320) + above(1024) + above(4096);
  while (shift < 5 && rows << shift < full_chip && (1 << shift < std::min(groups, slots) || groups >> shift > slots))
    ++shift;
  return shift;
}

ForwardPlan plan(const TopkForward& args, const Device& device) {
  const Tuning* named = args.variant == nullptr ? nullptr : find_variant(kTunings, args.variant);
  if (args.variant != nullptr && named == nullptr) return {.status = unknown_variant()};
  if (args.given_indices != nullptr || args.given_indices32 != nullptr) return plan_given(args);
  if (named != nullptr) return plan_variant(args, *named, device);
  if (suits_sieve(args, device)) {
    const ForwardPlan sieved = plan_variant(args, *find_variant(kTunings, "sieve"), device);
    if (sieved.status.ok()) return sieved;
  }
  const ForwardPlan chosen = plan_variant(args, preferred_tuning(args, device), device);
  return chosen.status.ok() ? chosen : plan_variant(args, *find_variant(kTunings, "radix"), device);
}

ScatterPlan plan(const Scatter& args, const Device& device) {
  ScatterPlan chosen;
  while (chosen.lane_shift < 5 && kTileHeld << chosen.lane_shift < args.k) ++chosen.lane_shift;
  const TileTuning* tuning = args.variant == nullptr ? &preferred_tuning(args, 1 << chosen.lane_shift, device)
                                                     : find_variant(kTileTunings, args.variant);
  if (tuning == nullptr) return {.status = unknown_variant()};
  chosen.status = launched(tuning->name);
  chosen.block_per_row = tuning->block_per_row;
  chosen.grid = {.threads = tuning->threads, .shared_bytes = tuning->tile_bytes, .early_start = true};
  if (!tuning->block_per_row) {
    if (args.k > kTileHeld * kWarp) return {.status = unsupported("tiles take k up to 128")};
    chosen.tile = tuning->tile_bytes / size_of(args.dtype);
    chosen.grid.blocks = ceil_div(args.rows * args.cols, chosen.tile);
    return chosen;
  }
  // This tile is fp32, and starts at an aligned address of dx, up to a group before the row.
  const int64_t span = int64_t{args.cols} + (args.cols % kGroup == 0 ? 0 : kGroup);
  chosen.tile = static_cast<int>(std::min<int64_t>(tuning->tile_bytes / 4, round_up(span, kGroup)));
  chosen.blocks_per_row =
      static_cast<int>(std::min(ceil_div(span, chosen.tile), ceil_div(4 * device.multiprocessors, args.rows)));
  chosen.grid.blocks = args.rows * chosen.blocks_per_row;
  chosen.grid.threads = std::min<int>(tuning->threads, static_cast<int>(round_up(ceil_div(chosen.tile, 16), kWarp)));
  chosen.grid.shared_bytes = int64_t{4} * chosen.tile;
  return chosen;
}

SortPlan plan_sort(int64_t count, int cols, int64_t padding, const Device& device) {
  constexpr int kSegment = kSortThreads * kSortPerThread;
  const int64_t windows = ceil_div(cols, kSortWindow);
  SortPlan chosen{.single = count <= kSegment && windows == 1};
  // Shorter segments take less time each, which pays only while every block has a multiprocessor to itself.
  const int64_t short_segments =
      chosen.single ? 1 : std::min<int64_t>(device.multiprocessors / windows, kMostShortSegments);
  if (count <= int64_t{kSortThreads} * 4 * short_segments) chosen.per_thread = 4;
  if (chosen.single && count <= kSortThreads) chosen.per_thread = 1;
  chosen.segments = static_cast<int>(std::max<int64_t>(ceil_div(count, kSortThreads * chosen.per_thread), 1));
  // Blocks after the last segment only help to write the padding.
  const int64_t helpers = std::min<int64_t>(ceil_div(padding, 2 * kSortThreads), device.multiprocessors);
  chosen.parts = {
      .blocks = std::max<int64_t>(chosen.segments, helpers) * windows, .threads = kSortThreads, .early_start = true};
  chosen.columns = {.blocks = ceil_div(cols, kWarp),
                    .threads = kWarp * std::clamp(chosen.segments / 8, 1, kWarp),
                    .early_start = true};
  return chosen;
}

int64_t most_sort_segments(int64_t count) {
  return std::max(ceil_div(count, kSortThreads * kSortPerThread),
                  std::clamp<int64_t>(ceil_div(count, kSortThreads * 4), 1, kMostShortSegments));
}

}  // namespace topk

const char* topk_forward_variant(int index) { return variant_name(topk::kTunings, index); }
const char* topk_backward_variant(int index) { return variant_name(topk::kTileTunings, index); }

}  // namespace warpgauge
