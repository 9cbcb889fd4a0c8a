#include "select/plan.h"

#include <algorithm>

#include "select/tuning.h"

namespace warpgauge::select {
namespace {

// The smallest tile that gives every thread an entry, or a smaller one if that leaves the chip idle. Every tile that a
// row crosses reads all of its entries, so a long selection gets a block.
const ScatterTuning& preferred_tuning(const Scatter& args, int lanes, const Device& device) {
  const ScatterTuning& largest = *find_variant(kScatterTunings, "tile8");
  const int64_t row_bytes = int64_t{args.cols} * size_of(args.dtype);
  if (args.k > kTileHeld * kWarp || (args.k > kWarp && row_bytes > largest.tile_bytes))
    return *find_variant(kScatterTunings, "block_per_row");
  const int64_t wanted = std::min(row_bytes * largest.threads / lanes,
                                  row_bytes * args.rows / (kBusyScatterBlocks * device.multiprocessors));
  for (const ScatterTuning& one : kScatterTunings) {
    if (&one == &largest || one.tile_bytes >= wanted) return one;
  }
  return largest;
}

// Rows start one lane group's worth of banks apart.
int pitch_of(int vectors, int lane_shift) { return 16 * (vectors + (((1 << lane_shift) - vectors) & 7)); }

}  // namespace

bool can_stage(const void* x, int64_t row_bytes) {
  return row_bytes <= kMostStagedRowBytes && row_bytes % 4 == 0 && aligned_to(4, x);
}

Staging staging_for(const void* x, DType dtype, int cols, int k, int result_bytes, int lane_shift) {
  const int row_bytes = cols * size_of(dtype);
  int unit = 16;
  while (row_bytes % unit != 0 || !aligned_to(unit, x)) unit /= 2;
  const int vectors = static_cast<int>(std::max(round_up(cols, kGroup) * size_of(dtype) / 16, ceil_div(k, 4)));
  return {.pitch = pitch_of(vectors, lane_shift),
          .unit = unit,
          .reciprocal = static_cast<int>(ceil_div(1 << Staging::kReciprocalBits, row_bytes / unit)),
          .takes_results = k * k * result_bytes > kMostDirectWrites * row_bytes};
}

// Fewer lanes do less merging. More lanes shorten each one's work, which matters until the chip is full.
int network_lane_shift(DType dtype, int64_t rows, int cols, int slots, bool staged, const Device& device) {
  const int groups = static_cast<int>(ceil_div(cols, kGroup));
  const int64_t full_chip = device.multiprocessors * kBusyNetworkThreads;
  const auto above = [&](int bytes) { return cols * size_of(dtype) > bytes ? 1 : 0; };
  const bool is_cheap = slots <= kMostCheapSlots && dtype != DType::fp32;
  int shift = staged ? above(kStagedPairBytes) + above(is_cheap ? kCheapStagedQuadBytes : kStagedQuadBytes)
                     : static_cast<int>(std::ranges::count_if(kInPlaceDoublingBytes, above));
  while (shift < 5 && rows << shift < full_chip && (1 << shift < std::min(groups, slots) || groups >> shift > slots))
    ++shift;
  return shift;
}

ShortlistPlan plan_shortlist(const ShortlistNeeds& needs, int lane_shift) {
  const int slots = std::max(slots_for(needs.k), kGroup);
  const int wanted_cells = std::min(kCellsOfEachChosen * needs.k, needs.costs);
  ShortlistPlan plan{.lane_shift = lane_shift,
                     .quads = 2 * static_cast<int>(ceil_div(needs.costs, kGroup << lane_shift)),
                     .cells = std::clamp(slots_for(wanted_cells >> lane_shift), slots, kMostSlots),
                     .capacity = 2 * slots,
                     .step_bytes = 16 << lane_shift};
  for (int unit = 4; unit <= 16 && aligned_to(unit, needs.x) && needs.stride_bytes % unit == 0; unit *= 2)
    plan.unit = unit, plan.copied_bytes = needs.row_bytes / unit * unit;
  plan.lists_at = plan.quads * plan.step_bytes;
  plan.count_at = plan.lists_at + 8 * (plan.capacity + needs.k);  // After the list and the chosen.
  plan.own_at = static_cast<int>(round_up(std::max(plan.count_at + 4, plan.lists_at + 8 * needs.spare_entries), 16));
  plan.pitch = pitch_of(static_cast<int>(ceil_div(plan.own_at + needs.own_bytes, 16)), std::max(lane_shift - 2, 0));
  return plan;
}

Holding reserve_held_row(Grid& grid, bool with_bins, int lane_shift, int64_t listed) {
  // Three histograms of the block's own, and two of 16 bits from each block of a cluster.
  const int bin_bytes = with_bins ? 4 * kBins * (3 + (grid.cluster > 1 ? grid.cluster : 0)) : 0;
  const Holding holding{lane_shift, grid.cluster, static_cast<int>(round_up(2 * listed, 16)), bin_bytes};
  const int mail_bytes = 8 * (2 + grid.threads / kWarp * grid.cluster);
  grid.shared_bytes = int64_t{grid.threads} * kRunBytes + holding.list_bytes + bin_bytes + mail_bytes;
  return holding;
}

const char* scatter_variant(int index) { return variant_name(kScatterTunings, index); }

ScatterPlan plan(const Scatter& args, const Device& device) {
  ScatterPlan chosen;
  while (chosen.lane_shift < 5 && kTileHeld << chosen.lane_shift < args.k) ++chosen.lane_shift;
  const ScatterTuning* tuning = args.variant == nullptr ? &preferred_tuning(args, 1 << chosen.lane_shift, device)
                                                        : find_variant(kScatterTunings, args.variant);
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
  chosen.blocks_per_row = static_cast<int>(
      std::min(ceil_div(span, chosen.tile), ceil_div(kBusyScatterBlocks * device.multiprocessors, args.rows)));
  chosen.grid.blocks = args.rows * chosen.blocks_per_row;
  chosen.grid.threads =
      std::min<int>(tuning->threads, static_cast<int>(round_up(ceil_div(chosen.tile, kTileElementsPerThread), kWarp)));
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
  if (count <= int64_t{kSortThreads} * kShortSortPerThread * short_segments) chosen.per_thread = kShortSortPerThread;
  if (chosen.single && count <= kSortThreads) chosen.per_thread = 1;
  chosen.segments = static_cast<int>(std::max<int64_t>(ceil_div(count, kSortThreads * chosen.per_thread), 1));
  // Blocks after the last segment only help to write the padding.
  const int64_t helpers = std::min<int64_t>(ceil_div(padding, 2 * kSortThreads), device.multiprocessors);
  chosen.parts = {
      .blocks = std::max<int64_t>(chosen.segments, helpers) * windows, .threads = kSortThreads, .early_start = true};
  chosen.columns = {.blocks = ceil_div(cols, kWarp),
                    .threads = kWarp * std::clamp(chosen.segments / kSegmentsPerScanWarp, 1, kWarp),
                    .early_start = true};
  return chosen;
}

int64_t most_sort_segments(int64_t count) {
  return std::max(ceil_div(count, kSortThreads * kSortPerThread),
                  std::clamp<int64_t>(ceil_div(count, kSortThreads * kShortSortPerThread), 1, kMostShortSegments));
}

}  // namespace warpgauge::select
