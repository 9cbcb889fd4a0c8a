#include "router/plan.h"

#include <algorithm>
#include <bit>

#include "router/tuning.h"

namespace warpgauge {
namespace router {
namespace {

using Kernel = Plan::Kernel;

Grid grid_for(int64_t rows, int lane_shift, int pitch) {
  const int rows_per_block = kThreads >> lane_shift;
  return {.blocks = ceil_div(rows, rows_per_block),
          .threads = kThreads,
          .shared_bytes = pitch * rows_per_block,
          .early_start = true};
}

bool loads_quads(const RouterForward& args) {
  const int quad_bytes = 4 * size_of(args.gate.dtype);
  return (args.gate.cols | args.gate.x_stride) % 4 == 0 && aligned_to(quad_bytes, args.gate.x) &&
         aligned_to(16, args.bias);
}

// Negative if there are more groups than lanes.
int group_shift_for(int groups, int lane_shift) {
  return lane_shift - std::countr_zero(std::bit_ceil(static_cast<unsigned>(groups)));
}

Status plan_warp(const RouterForward& args, Plan& plan) {
  if (args.groups > kWarp) return unsupported("these groups do not fit a warp");
  plan.group_shift = group_shift_for(args.groups, 5);
  plan.run = static_cast<int>(round_up(ceil_div(plan.group_size, 1 << plan.group_shift), 4));
  plan.slots = select::slots_for(plan.run);
  plan.ragged = !loads_quads(args) || plan.group_size % 4 != 0;
  plan.full = !plan.ragged && args.gate.cols == kWarp * plan.slots;
  plan.grid = {
      .blocks = ceil_div(args.gate.rows, select::kRowWarps), .threads = select::kRowWarps * kWarp, .early_start = true};
  return plan.run <= select::kMostPerLane ? Status{} : unsupported("these groups do not fit a warp");
}

Status plan_plain(const RouterForward& args, const Device& device, Plan& plan) {
  const RouterGate& gate = args.gate;
  if (is_keyed(args) || gate.k > kMostPlainSlots || gate.x_stride != gate.cols ||
      !select::can_stage(gate.x, int64_t{gate.cols} * size_of(gate.dtype)))
    return unsupported("the plain variant takes dense rows of at most 2 KB, k up to 16, and neither bias nor groups");
  plan.lane_shift = select::network_lane_shift(gate.dtype, gate.rows, gate.cols, plan.slots, true, device);
  plan.staging = select::staging_for(gate.x, gate.dtype, gate.cols, plan.lane_shift);
  plan.grid = grid_for(gate.rows, plan.lane_shift, plan.staging.pitch);
  return {};
}

void plan_keyed(const RouterForward& args, Plan& plan) {
  const RouterGate& gate = args.gate;
  plan.lane_shift = gate.cols <= kMostColsOfFourLanes ? 2 : gate.cols <= kMostColsOfEightLanes ? 3 : 4;
  plan.run = static_cast<int>(round_up(ceil_div(gate.cols, 1 << plan.lane_shift), 4));
  for (int shift = plan.lane_shift; 1 << shift <= kMostKeyedLanes && args.groups > 1; ++shift) {
    const int group_shift = group_shift_for(args.groups, shift);
    if (group_shift < 0 || plan.group_size % (4 << group_shift) != 0 || plan.group_size >> group_shift > 4 << shift)
      continue;
    plan.lane_shift = shift, plan.group_shift = group_shift, plan.run = plan.group_size >> group_shift;
    break;
  }
  plan.ragged = !loads_quads(args);
  const int spare = std::max(gate.k, plan.group_shift < 0 ? args.groups : 0);
  plan.staging.pitch = 4 * static_cast<int>((plan.run << plan.lane_shift) + round_up(spare, 4));
  plan.grid = grid_for(gate.rows, plan.lane_shift, plan.staging.pitch);
}

Plan plan_variant(const RouterForward& args, const Tuning& tuning, const Device& device) {
  Plan plan{
      .kernel = tuning.kernel, .slots = select::slots_for(args.gate.k), .group_size = args.gate.cols / args.groups};
  if (tuning.kernel == Kernel::warp) plan.status = plan_warp(args, plan);
  if (tuning.kernel == Kernel::plain) plan.status = plan_plain(args, device, plan);
  if (tuning.kernel == Kernel::keyed) plan_keyed(args, plan);
  if (plan.status.ok()) plan.status = launched(tuning.name);
  return plan;
}

}  // namespace

Plan plan(const RouterForward& args, const Device& device) {
  if (args.variant != nullptr) {
    const Tuning* tuning = find_variant(kTunings, args.variant);
    return tuning == nullptr ? Plan{.status = unknown_variant()} : plan_variant(args, *tuning, device);
  }
  // The others divide a row by the batch's size or the rows' alignment.
  if (device.batch_invariant) return plan_variant(args, *find_variant(kTunings, "keyed"), device);
  const bool few =
      args.gate.rows <= int64_t{is_keyed(args) ? kMostKeyedWarpRows : kMostPlainWarpRows} * device.multiprocessors;
  Plan chosen;
  for (const Tuning& tuning : kTunings) {
    if (tuning.kernel == Kernel::warp && !few) continue;
    chosen = plan_variant(args, tuning, device);
    if (chosen.status.ok()) break;
  }
  return chosen;
}

DensePlan plan_dense(const RouterBackward& args) {
  DensePlan plan{.quads = args.gate.cols <= 16 * kWarp ? 4 : 8};
  while (4 * plan.quads << plan.lane_shift < args.gate.cols) ++plan.lane_shift;
  plan.grid = grid_for(args.gate.rows, plan.lane_shift, 16 * plan.quads << plan.lane_shift);
  return plan;
}

}  // namespace router

const char* router_forward_variant(int index) { return variant_name(router::kTunings, index); }
const char* router_backward_variant(int index) { return select::scatter_variant(index); }

}  // namespace warpgauge
