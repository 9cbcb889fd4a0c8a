#include "router/plan.h"

#include <algorithm>

namespace warpgauge {
namespace router {
namespace {

using Kernel = Plan::Kernel;

struct Tuning {
  const char* name;
  Kernel kernel;
};

constexpr Tuning kTunings[] = {{"warp", Kernel::warp}, {"plain", Kernel::plain}, {"keyed", Kernel::keyed}};
constexpr int kThreads = 128;
constexpr int kMostKeyBytes = 40 << 10;  // Of a block, so that several fit.

Grid grid_for(int64_t rows, int lane_shift, int pitch) {
  const int rows_per_block = kThreads >> lane_shift;
  return {.blocks = ceil_div(rows, rows_per_block),
          .threads = kThreads,
          .shared_bytes = pitch * rows_per_block,
          .early_start = true};
}

Status plan_warp(const RouterForward& args, Plan& plan) {
  plan.lane_shift = 5;
  while (plan.lane_shift > 0 && args.groups << plan.lane_shift > kWarp) --plan.lane_shift;
  plan.run = static_cast<int>(ceil_div(plan.group_size, 1 << plan.lane_shift));
  plan.slots = topk::slots_for(plan.run);
  plan.grid = {.blocks = ceil_div(args.gate.rows, 2), .threads = 2 * kWarp, .early_start = true};
  return args.groups <= kWarp && plan.run <= topk::kMostPerLane ? Status{}
                                                                : unsupported("these groups do not fit a warp");
}

Status plan_plain(const RouterForward& args, const Device& device, Plan& plan) {
  const RouterGate& gate = args.gate;
  if (args.bias != nullptr || args.groups > 1 || gate.k > kMostPlainSlots || gate.x_stride != gate.cols ||
      !topk::can_stage(gate.x, int64_t{gate.cols} * size_of(gate.dtype)))
    return unsupported("the plain variant takes dense rows of at most 2 KB, k up to 16, and neither bias nor groups");
  plan.lane_shift = topk::network_lane_shift(gate.dtype, gate.rows, gate.cols, plan.slots, true, device);
  plan.staging = topk::staging_for(gate.x, gate.dtype, gate.cols, plan.lane_shift);
  plan.grid = grid_for(gate.rows, plan.lane_shift, plan.staging.pitch);
  return {};
}

void plan_keyed(const RouterForward& args, const Device& device, Plan& plan) {
  const RouterGate& gate = args.gate;
  // A lane reads 32 bytes of keys at a time, and an odd number of vectors between rows keeps their banks apart.
  plan.staging.pitch = 16 * static_cast<int>((round_up(gate.cols, topk::kGroup) / 4 + ceil_div(args.groups, 4)) | 1);
  plan.lane_shift = std::max(topk::network_lane_shift(DType::fp32, gate.rows, gate.cols, plan.slots, true, device), 1);
  while (plan.staging.pitch * (kThreads >> plan.lane_shift) > kMostKeyBytes) ++plan.lane_shift;
  plan.ragged = gate.cols % topk::kGroup != 0 || gate.x_stride * size_of(gate.dtype) % 16 != 0 ||
                !aligned_to(16, gate.x, args.bias);
  plan.grid = grid_for(gate.rows, plan.lane_shift, plan.staging.pitch);
}

Plan plan_variant(const RouterForward& args, const Tuning& tuning, const Device& device) {
  Plan plan{.kernel = tuning.kernel, .slots = topk::slots_for(args.gate.k), .group_size = args.gate.cols / args.groups};
  if (tuning.kernel == Kernel::warp) plan.status = plan_warp(args, plan);
  if (tuning.kernel == Kernel::plain) plan.status = plan_plain(args, device, plan);
  if (tuning.kernel == Kernel::keyed) plan_keyed(args, device, plan);
  if (plan.status.ok()) plan.status = launched(tuning.name);
  return plan;
}

}  // namespace

Plan plan(const RouterForward& args, const Device& device) {
  if (args.variant != nullptr) {
    const Tuning* tuning = find_variant(kTunings, args.variant);
    return tuning == nullptr ? Plan{.status = unknown_variant()} : plan_variant(args, *tuning, device);
  }
  // A warp for each row does the most work in the fewest steps, which pays while all of them run at once.
  const bool few = args.gate.rows <= int64_t{32} * device.multiprocessors;
  Plan chosen;
  for (const Tuning& tuning : kTunings) {
    if (tuning.kernel == Kernel::warp && !few) continue;
    chosen = plan_variant(args, tuning, device);
    if (chosen.status.ok()) break;
  }
  return chosen;
}

}  // namespace router

const char* router_forward_variant(int index) { return variant_name(router::kTunings, index); }
const char* router_backward_variant(int index) { return topk_backward_variant(index); }

}  // namespace warpgauge
