#include "router/plan.h"

#include <algorithm>
#include <bit>

#include "router/tuning.h"

namespace warpgauge {
namespace router {
namespace {

using Kernel = Plan::Kernel;

Grid grid_for(int64_t rows, int lane_shift, int pitch, int threads = kThreads) {
  const int rows_per_block = threads >> lane_shift;
  return {.blocks = ceil_div(rows, rows_per_block),
          .threads = threads,
          .shared_bytes = pitch * rows_per_block,
          .early_start = true};
}

bool loads_quads(const RouterForward& args) {
  const int quad_bytes = 4 * size_of(args.gate.dtype);
  return (args.gate.cols | args.gate.x_stride) % 4 == 0 && aligned_to(quad_bytes, args.gate.x) &&
         aligned_to(16, args.bias);
}

Status plan_warp(const RouterForward& args, Plan& plan) {
  if (args.groups > kWarp) return unsupported("these groups do not fit a warp");
  plan.group_shift = std::countr_zero(kWarp / std::bit_ceil(static_cast<unsigned>(args.groups)));
  plan.run = static_cast<int>(round_up(ceil_div(plan.group_size, 1 << plan.group_shift), 4));
  plan.slots = select::slots_for(plan.run);
  plan.ragged = !loads_quads(args) || plan.group_size % 4 != 0;
  plan.full = !plan.ragged && args.gate.cols == kWarp * plan.slots;
  plan.grid = {
      .blocks = ceil_div(args.gate.rows, select::kRowWarps), .threads = select::kRowWarps * kWarp, .early_start = true};
  return plan.run <= select::kMostPerLane ? Status{} : unsupported("these groups do not fit a warp");
}

bool is_stageable(const RouterGate& gate) {
  return gate.x_stride == gate.cols && select::can_stage(gate.x, int64_t{gate.cols} * size_of(gate.dtype));
}

bool has_whole_bias(const RouterForward& args) {
  return args.bias == nullptr || (args.gate.cols % 4 == 0 && aligned_to(16, args.bias));
}

// The most columns of other groups that precede a group in its first quad.
int most_lead(int groups, int size) { return groups == 1 || size % 4 == 0 ? 0 : size % 2 == 0 ? 2 : 3; }

select::Staging staging_for(const RouterGate& gate, int lane_shift) {
  return select::staging_for(gate.x, gate.dtype, gate.cols, gate.k, sizeof(float) + sizeof(int32_t), lane_shift);
}

Status plan_plain(const RouterForward& args, const Device& device, Plan& plan) {
  const RouterGate& gate = args.gate;
  if (is_keyed(args) || gate.k > kMostPlainSlots || !is_stageable(gate))
    return unsupported("the plain variant takes dense rows of at most 2 KB, k up to 16, and neither bias nor groups");
  plan.lane_shift = select::network_lane_shift(gate.dtype, gate.rows, gate.cols, plan.slots, true, device);
  plan.staging = staging_for(gate, plan.lane_shift);
  plan.grid = grid_for(gate.rows, plan.lane_shift, plan.staging.pitch);
  return {};
}

Status plan_lane(const RouterForward& args, const Device& device, Plan& plan) {
  const RouterGate& gate = args.gate;
  if (std::max(gate.k, args.groups_kept) > kMostPlainSlots || !is_stageable(gate) || !has_whole_bias(args))
    return unsupported(
        "the lane variant takes dense rows of at most 2 KB, k and groups_kept up to 16, and a bias in quads");
  LanePlan& lane = plan.lane;
  const int lead = most_lead(args.groups, plan.group_size), row_bytes = gate.cols * size_of(gate.dtype);
  lane.group_quads = static_cast<int>(ceil_div(lead + plan.group_size, 4));
  lane.reciprocal = ceil_div(1 << kReciprocalBits, 4 * lane.group_quads);
  lane.splits_quads = lead > 0;
  const int kept_quads = args.groups_kept * lane.group_quads;
  const int surely_filled = args.groups_kept * static_cast<int>(ceil_div(plan.group_size, 4));
  lane.narrows = 2 * surely_filled >= (args.groups > 1 ? kLaneKeptQuadsOfTwo : kLaneQuadsOfTwo) * gate.k;
  lane.finalists = lane.narrows ? gate.k : kept_quads;
  const auto padded = [](int count) { return static_cast<int>(round_up(count, select::kGroup)); };
  lane.merits = padded(std::max(args.groups * lane.group_quads, 4 * lane.finalists));
  if (device.hopper && aligned_to(16, gate.x))
    lane.rows_ahead = static_cast<int>(round_up(kLaneLeadBytes / row_bytes, kWarp));
  plan.staging = staging_for(gate, 0);
  // Any odd number of vectors keeps the lanes' banks apart.
  plan.staging.pitch =
      16 * static_cast<int>(std::max<int64_t>(padded(gate.cols) * size_of(gate.dtype) / 16, ceil_div(gate.k, 4)) | 1);
  const int words = lane.merits + args.groups_kept + std::max(padded(args.groups), lane.finalists + gate.k);
  plan.grid = grid_for(gate.rows, 0, plan.staging.pitch + 4 * words, kWarp);
  if (args.bias != nullptr && plan.grid.shared_bytes > kMostBytesOfALoneWarp * kWarp) plan.grid.threads *= 2;
  return check_grid(plan.grid, device).ok() ? Status{} : unsupported("these groups are too many for the lane variant");
}

void plan_keyed(const RouterForward& args, const Device& device, Plan& plan) {
  const RouterGate& gate = args.gate;
  KeyedPlan& keyed = plan.keyed;
  const int size = plan.group_size, element = size_of(gate.dtype);
  keyed.has_whole_bias = has_whole_bias(args);
  keyed.is_regular = keyed.has_whole_bias && size % 4 == 0;
  const int lead = most_lead(args.groups, size);
  keyed.group_quads = static_cast<int>(ceil_div(lead + size, 4));
  keyed.is_coarse = keyed.group_quads * args.groups >= kLeastQuadsOfEach * gate.k &&
                    keyed.group_quads * args.groups_kept >= kLeastKeptQuadsOfEach * gate.k;
  if (keyed.is_coarse && keyed.has_whole_bias) {
    keyed.first_inner = lead > 0 ? 1 : 0;
    keyed.inner_quads = std::max(size / 4 - keyed.first_inner, 0);
  }
  keyed.estimates = args.groups == 1 && keyed.inner_quads > 0;
  keyed.costs = args.groups * keyed.group_quads * (keyed.is_coarse ? 1 : 4);
  keyed.reciprocal = ceil_div(1 << kReciprocalBits, 4 * keyed.group_quads);

  const select::ShortlistNeeds needs{.x = gate.x,
                                     .stride_bytes = gate.x_stride * element,
                                     .row_bytes = gate.cols * element,
                                     .costs = keyed.costs,
                                     .k = gate.k,
                                     .spare_entries = args.groups + 1,
                                     .own_bytes = static_cast<int>(round_up(gate.cols, select::kGroup)) * element};
  const auto with_lanes = [&](int shift) { return select::plan_shortlist(needs, shift); };
  const auto wants_more_lanes = [&](int shift) {
    const bool leaves_chip_idle = planned_rows(gate.rows, device) << shift < kBusyKeyedThreads * device.multiprocessors;
    return with_lanes(shift).pitch > (shift < 3 ? kMostKeyedBytesOfALane : kMostKeyedBytesOfManyLanes) << shift ||
           (leaves_chip_idle && gate.cols > 16 << shift);
  };
  int shift = 1;
  while (shift < 5 && wants_more_lanes(shift)) ++shift;
  keyed.shortlist = with_lanes(shift);
  while (args.groups << (keyed.part_shift + 1) <= 1 << shift) ++keyed.part_shift;
  plan.grid = grid_for(gate.rows, shift, keyed.shortlist.pitch, kKeyedThreads);
}

bool suits_lanes(const RouterForward& args, const Plan& lanes, const Device& device) {
  const int64_t bytes = lanes.grid.shared_bytes / kWarp;
  const bool is_dear = args.bias != nullptr && args.gate.score == RouterScore::sqrt_softplus;
  return bytes <= (args.groups > 1 ? kMostGroupedLaneBytes
                   : is_dear       ? kMostDearLaneBytes
                                   : kMostLaneBytes) &&
         args.gate.rows >= kLeastRowsOfALaneByte * bytes * device.multiprocessors;
}

Plan plan_variant(const RouterForward& args, const Tuning& tuning, const Device& device) {
  Plan plan{
      .kernel = tuning.kernel, .group_size = args.gate.cols / args.groups, .slots = select::slots_for(args.gate.k)};
  if (tuning.kernel == Kernel::warp) plan.status = plan_warp(args, plan);
  if (tuning.kernel == Kernel::plain) plan.status = plan_plain(args, device, plan);
  if (tuning.kernel == Kernel::lane) plan.status = plan_lane(args, device, plan);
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
  // The others divide a row by the batch's size or the rows' alignment.
  if (device.batch_invariant) return plan_variant(args, *find_variant(kTunings, "keyed"), device);
  const bool has_quick_rival = !is_keyed(args) && args.gate.k <= kMostQuickPlainK;
  const bool few =
      args.gate.rows <= int64_t{has_quick_rival ? kMostQuickWarpRows : kMostWarpRows} * device.multiprocessors;
  Plan chosen;
  for (const Tuning& tuning : kTunings) {
    if (tuning.kernel == Kernel::warp && !few) continue;
    chosen = plan_variant(args, tuning, device);
    if (chosen.status.ok() && (tuning.kernel != Kernel::lane || suits_lanes(args, chosen, device))) break;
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
