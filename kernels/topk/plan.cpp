#include "topk/plan.h"

#include <algorithm>

#include "topk/tuning.h"

namespace warpgauge {
namespace topk {
namespace {

int64_t row_bytes_of(const TopkForward& args) { return int64_t{args.cols} * size_of(args.dtype); }
int64_t runs_of(const TopkForward& args) { return ceil_div(row_bytes_of(args), kRunBytes); }
bool is_stageable(const TopkForward& args) {
  return args.x_stride == args.cols && can_stage(args.x, row_bytes_of(args));
}

bool fits_registers(const TopkForward& args) {
  return args.k <= kMostSlots && args.cols <= kTopkMostCols && args.lengths == nullptr;
}

bool rows_are_aligned(const TopkForward& args, int bytes) {
  return args.x_stride * size_of(args.dtype) % bytes == 0 && aligned_to(bytes, args.x);
}

bool has_few_rows(const TopkForward& args, const Device& device) {
  return planned_rows(args.rows, device) <= kFewRowsEach * device.multiprocessors;
}

Grid grid_of(int64_t blocks, int64_t threads, int cluster = 1) {
  return {.blocks = blocks, .threads = static_cast<int>(threads), .cluster = cluster, .early_start = true};
}

Plan refusal(const char* why) { return {.status = unsupported(why)}; }

Plan plan_network(const TopkForward& args, const Tuning& tuning, const Device& device) {
  const bool staged = tuning.method == Method::staged_network;
  if (staged && !is_stageable(args))
    return refusal("staging takes dense rows of at most 2 KB that are aligned to 4 bytes");
  const int64_t row_bytes = row_bytes_of(args);
  const bool is_long = staged && row_bytes >= kLongRowBytes;
  const int threads = is_long ? tuning.threads / 2 : tuning.threads;
  const int rows_per_block = threads >> tuning.lane_shift, lanes = 1 << tuning.lane_shift;
  Grid grid = grid_of(ceil_div(args.rows, rows_per_block), threads);
  NetworkPlan plan{.slots = args.k > 8 && args.k <= kDozenSlots ? kDozenSlots : slots_for(args.k),
                   .lane_shift = tuning.lane_shift,
                   .ragged = !staged && (args.cols % kGroup != 0 || !rows_are_aligned(args, 16))};
  if (args.out.bitmatrix != nullptr) {
    const auto words = static_cast<int>(ceil_div(args.cols, 32));
    const bool shares = lanes > plan.slots || words * plan.slots > kMostBitSteps * lanes;
    plan.bits = shares ? Bits::in_shared_memory : Bits::in_registers;
    plan.tile_bytes = shares ? bit_tile_bytes(args.cols, rows_per_block) : 0;
  }
  if (staged)
    plan.staging = staging_for(args.x, args.dtype, args.cols, args.k, size_of(args.dtype) + 2, plan.lane_shift);
  grid.shared_bytes = plan.tile_bytes + plan.staging.pitch * rows_per_block;
  if (device.hopper && is_long && aligned_to(16, args.x))
    plan.rows_ahead = static_cast<int>(round_up(kLeadBytes / row_bytes, rows_per_block));
  const bool only_first = plan.rows_ahead > 0 || row_bytes <= kShortRowBytes;
  plan.prefetching_blocks = only_first ? int64_t{kEarlyBlocksEach} * device.multiprocessors : grid.blocks;
  return {.grid = grid, .kernel = plan};
}

Plan plan_short_rows(const TopkForward& args) {
  if (args.dtype != DType::fp32 || args.cols > kMostShortlistCols)
    return refusal("a shortlist takes fp32 rows of at most 1024 columns");
  int lane_shift = kLeastShortlistLaneShift;
  while (args.cols > kMostShortlistColsOfALane << lane_shift) ++lane_shift;
  const ShortlistPlan plan = plan_shortlist(
      {.x = args.x, .stride_bytes = 4 * args.x_stride, .row_bytes = 4 * args.cols, .costs = args.cols, .k = args.k},
      lane_shift);
  const int rows_per_block = kShortlistThreads >> lane_shift;
  Grid grid = grid_of(ceil_div(args.rows, rows_per_block), kShortlistThreads);
  grid.shared_bytes = bit_tile_bytes(args.cols, rows_per_block) + plan.pitch * rows_per_block;
  return {.grid = grid, .kernel = plan};
}

Plan plan_warp(const TopkForward& args, const Tuning& tuning) {
  if (args.cols > kWarp * kMostPerLane) return refusal("the warp variant takes at most 1024 columns");
  return {.grid = grid_of(ceil_div(args.rows, kRowWarps), tuning.threads),
          .kernel = WarpPlan{.slots = slots_for(ceil_div(args.cols, kWarp)),
                             .ragged = args.cols % 4 != 0 || !rows_are_aligned(args, 4 * size_of(args.dtype))}};
}

Plan plan_narrow_bisection(const TopkForward& args, const Tuning& tuning) {
  if (runs_of(args) > kWarp) return refusal("the row is too wide for this variant");
  int lane_shift = 0;
  while (1 << lane_shift < runs_of(args)) ++lane_shift;
  const int rows_per_block = tuning.threads >> lane_shift;
  Grid grid = grid_of(ceil_div(args.rows, rows_per_block), tuning.threads);
  const Holding holding = reserve_held_row(grid, false, lane_shift, int64_t{args.k} * rows_per_block);
  return {.grid = grid, .kernel = BisectionPlan{.ragged = !rows_are_aligned(args, 16), .holding = holding}};
}

Plan plan_wide_bisection(const TopkForward& args, const Device& device) {
  const int64_t runs = runs_of(args), rows = planned_rows(args.rows, device);
  int64_t cluster = std::min<int64_t>(ceil_div(runs, kUsualRunThreads), device.largest_cluster);
  // Larger blocks are better if they let each have a multiprocessor to itself.
  const int64_t fewest = ceil_div(runs, kMostRunThreads);
  if (rows * cluster > device.multiprocessors && rows * fewest <= device.multiprocessors)
    cluster = std::min(cluster, fewest);
  Grid grid = grid_of(args.rows * cluster, round_up(ceil_div(runs, cluster), kWarp), static_cast<int>(cluster));
  const int64_t held = int64_t{grid.threads} * kRunBytes / size_of(args.dtype);
  const Holding holding = reserve_held_row(grid, has_bins(args.dtype), 0, std::min<int64_t>(args.k, held));
  if (!check_grid(grid, device).ok()) return refusal("the row is too wide for this variant");
  return {.grid = grid,
          .kernel = BisectionPlan{.wide = true, .ragged = !rows_are_aligned(args, 16), .holding = holding}};
}

// Blocks of a cluster must agree on where vectors begin, so their rows are aligned.
int sieve_blocks(const TopkForward& args, const Device& device) {
  if (!rows_are_aligned(args, 16)) return 1;
  const int64_t wanted = std::min(device.multiprocessors / args.rows, row_bytes_of(args) / kLeastSievePartBytes);
  return static_cast<int>(std::clamp<int64_t>(wanted, 1, std::min(kMostSieveBlocks, device.largest_cluster)));
}

// Whether each block of so many clusters can have a multiprocessor to itself.
bool can_spread(int64_t clusters, int blocks, const Device& device) {
  return clusters <=
         (blocks <= 2 ? device.multiprocessors / blocks : device.multiprocessors / kLargestGpc * (kUsualGpc / blocks));
}

bool filter_fits(const TopkForward& args, int64_t part, int threads, int blocks) {
  if (part > int64_t{kMostFilterSteps} * threads || args.k > kMostFilteredK) return false;
  const int steps = filter_steps(static_cast<int>(part), threads), room = blocks * threads / kWarp * kFilterRoom;
  return kFilterHeadroom * sample_rank(args.k, steps) * steps <= room && room <= kMostFilterCandidates;
}

int64_t fewest_sieve_threads(int64_t rows, int64_t part, bool filters, const Device& device) {
  if (filters) return 16 * part <= kMostBriefFilterBytes ? kBriefFilterThreads : kBusySieveThreads;
  return ceil_div(kBusySieveThreads * device.multiprocessors, std::max<int64_t>(rows, device.multiprocessors));
}

// Threads hold the stretches' maxima first, and then the best stretches.
Plan plan_sieve(const TopkForward& args, bool filters, const Device& device) {
  const int size = size_of(args.dtype);
  int blocks = sieve_blocks(args, device);
  while (filters && blocks > 1 && !can_spread(args.rows, blocks, device)) --blocks;
  const int64_t vectors = ceil_div(row_bytes_of(args) + (rows_are_aligned(args, 16) ? 0 : 16 - size), 16);
  const int64_t part = round_up(ceil_div(vectors, blocks), kWarp);
  const int64_t fewest = fewest_sieve_threads(args.rows, part, filters, device);
  const auto threads_for = [&](int shift) {
    const int64_t bytes = std::max(ceil_div(part, 1 << shift) * size, int64_t{16} * args.k << shift);
    return round_up(std::max(ceil_div(bytes, kRunBytes), fewest), kWarp);
  };
  int shift = 0;
  while (1 << shift < kWarp && threads_for(shift + 1) < threads_for(shift)) ++shift;
  Grid grid = grid_of(args.rows * blocks, threads_for(shift), blocks);
  const int warps = grid.threads / kWarp;
  const int64_t most_kept =
      std::min(int64_t{grid.threads} * kRunBytes / 16 >> shift, args.k + args.k / 2 + int64_t{kWarp});
  // The lists are of the winners, and of the stretches or the filter's candidates.
  const Holding holding = reserve_held_row(grid, filters || has_bins(args.dtype), 0,
                                           args.k + std::max<int64_t>(most_kept, filters ? warps * kFilterRoom : 0));
  if (!check_grid(grid, device).ok() || (filters && !filter_fits(args, part, grid.threads, blocks)))
    return refusal("the row is too wide, or k too large, for this variant");
  // Blocks that start early would otherwise pair up on the multiprocessors that are free first.
  if (can_spread(args.rows, blocks, device))
    grid.shared_bytes = std::max<int64_t>(grid.shared_bytes, device.shared_bytes / 2 + kStaticShared);
  const auto ahead = static_cast<int>(kFilterLeadBytes / 16 / (grid.blocks * warps));
  return {.grid = grid,
          .kernel = SievePlan{shift, static_cast<int>(part), static_cast<int>(most_kept), filters, holding, ahead}};
}

Plan plan_radix(const TopkForward& args, const Tuning& tuning, const Device& device) {
  int cluster = 1;
  while (cluster < device.largest_cluster && 2 * planned_rows(args.rows, device) * cluster <= device.multiprocessors)
    cluster *= 2;
  Grid grid = grid_of(args.rows * cluster, tuning.threads, cluster);
  grid.shared_bytes = kRadixTableBytes;
  const int64_t steps = ceil_div(ceil_div(args.cols, kGroup), int64_t{grid.threads} * cluster);
  return {.grid = grid, .kernel = RadixPlan{cluster, static_cast<int>(steps * kWarp)}};
}

Plan plan_given(const TopkForward& args) {
  Grid grid = grid_of(ceil_div(args.rows, 1 << kGivenRowShift), kWarp << kGivenRowShift);
  grid.shared_bytes = 4 * ceil_div(std::min(args.cols, kGivenWindow), 32) << kGivenRowShift;
  return {.status = launched("given"), .grid = grid, .kernel = GivenPlan{}};
}

Plan plan_method(const TopkForward& args, const Tuning& tuning, const Device& device) {
  if (tuning.method == Method::radix) return plan_radix(args, tuning, device);
  if (tuning.method == Method::sieve || tuning.method == Method::filter)
    return plan_sieve(args, tuning.method == Method::filter, device);
  if (tuning.method == Method::wide_bisection) return plan_wide_bisection(args, device);
  if (tuning.method == Method::narrow_bisection) return plan_narrow_bisection(args, tuning);
  if (!fits_registers(args)) return refusal("this variant takes k up to 32, at most 32767 columns, and no lengths");
  if (tuning.method == Method::shortlist) return plan_short_rows(args);
  return tuning.method == Method::warp ? plan_warp(args, tuning) : plan_network(args, tuning, device);
}

Plan plan_variant(const TopkForward& args, const char* name, const Device& device) {
  const Tuning* tuning = find_variant(kTunings, name);
  Plan chosen = plan_method(args, *tuning, device);
  if (chosen.status.ok()) chosen.status = launched(tuning->name);
  return chosen;
}

bool suits_sieve(const TopkForward& args, const Plan& sieve, const Device& device) {
  const bool fp32 = args.dtype == DType::fp32;
  const int64_t runs = runs_of(args);
  // Only the largest network in fp32 is slower than a sieve.
  if (fits_registers(args) && !has_few_rows(args, device) && !(fp32 && slots_for(args.k) == kMostSlots)) return false;
  if (runs < int64_t{kLeastSieveGain} * sieve.grid.threads || (!fp32 && runs <= kMostCheapRuns)) return false;
  const int worth = runs > kLeastSieveGain * kBusySieveThreads ? kClusterWorthOfASieve : 1;
  const bool overfills_chip =
      sieve.grid.cluster > 1 && args.rows * runs > int64_t{kMostRunThreads} * device.multiprocessors;
  return args.rows * worth >= device.multiprocessors || overfills_chip || device.largest_cluster == 1;
}

// It saves latency, which counts only while all blocks run at once, and the stretches that a sieve reads twice.
bool suits_filter(const TopkForward& args, const Grid& grid, const Device& device) {
  const int64_t runs = runs_of(args);
  const int neighbours = 2 * (grid.shared_bytes + kStaticShared) <= device.shared_bytes ? 2 : 1;
  const int64_t bisected = runs > kLeastSieveGain * kBusySieveThreads ? kMostRunsOfLargeClusters : kMostRunThreads;
  return (grid.blocks <= neighbours * device.multiprocessors || args.k >= kLeastKOfManyFilters) &&
         runs >= std::max(kLeastFilteredRuns, kLeastRunsOfAFilteredWinner * args.k) &&
         args.rows * runs > bisected * device.multiprocessors;
}

const char* preferred_variant(const TopkForward& args, const Device& device) {
  const bool few = has_few_rows(args, device);
  if (!fits_registers(args) || (few && args.cols > kWidestLoneNetworkRow))
    return runs_of(args) <= kWarp ? "bisect_narrow" : "bisect";
  if (few && args.cols <= kWarp * kMostPerLane) return "warp";
  if (args.dtype == DType::fp32 && args.k >= kLeastShortlistK && args.cols <= kMostShortlistCols &&
      args.cols >= kLeastShortlistColsOfEach * args.k)
    return "shortlist";
  const bool staged = is_stageable(args);
  const int shift = network_lane_shift(args.dtype, args.rows, args.cols, slots_for(args.k), staged, device);
  const auto with = [&](Method method) {
    return std::ranges::find_if(kTunings,
                                [&](const Tuning& one) { return one.method == method && one.lane_shift == shift; });
  };
  const Tuning* tuning = with(Method::staged_network);
  return (staged && tuning != std::end(kTunings) ? tuning : with(Method::in_place_network))->name;
}

}  // namespace

Plan plan(const TopkForward& args, const Device& device) {
  if (args.variant != nullptr && find_variant(kTunings, args.variant) == nullptr) return {.status = unknown_variant()};
  if (args.given_indices != nullptr || args.given_indices32 != nullptr) return plan_given(args);
  if (args.variant != nullptr) return plan_variant(args, args.variant, device);
  const Plan filter = plan_variant(args, "filter", device), sieve = plan_variant(args, "sieve", device);
  // The order of their softmax's sum follows the batch and the row's address.
  const bool can_sieve = sieve.status.ok() && !(device.batch_invariant && args.apply_softmax);
  if (can_sieve && filter.status.ok() && suits_filter(args, filter.grid, device)) return filter;
  if (can_sieve && suits_sieve(args, sieve, device)) return sieve;
  const Plan chosen = plan_variant(args, preferred_variant(args, device), device);
  return chosen.status.ok() ? chosen : can_sieve ? sieve : plan_variant(args, "radix", device);
}

}  // namespace topk

const char* topk_forward_variant(int index) { return variant_name(topk::kTunings, index); }
const char* topk_backward_variant(int index) { return select::scatter_variant(index); }

}  // namespace warpgauge
