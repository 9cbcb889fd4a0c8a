// The gate of a few rows: a warp per row, with no shared memory and no barrier. Neighbouring lanes share a group.
#pragma once

#include "router/problem.cuh"
#include "topk/warp_selection.cuh"

namespace warpgauge::router {

// Whether this lane's group stays. Keys past the end of its run are -inf.
template <int kPerLane>
__device__ bool group_stays(const Problem& p, const float (&keys)[kPerLane]) {
  BestTwo best;
#pragma unroll
  for (const float key : keys) best.add(key);
  for (int step = 1; step < 1 << p.plan.lane_shift; step *= 2) {
    const BestTwo theirs{__shfl_xor_sync(kAllLanes, best.first, step), __shfl_xor_sync(kAllLanes, best.second, step)};
    best.add(theirs.first);
    best.second = fmaxf(best.second, theirs.second);
  }
  const int mine = Ranking<float>::ordered(__float_as_uint(best.group_key(p.args.bias != nullptr, p.plan.group_size)));
  int ahead = 0;
#pragma unroll 8
  for (int group = 0; group < p.args.groups; ++group) {
    const int theirs = __shfl_sync(kAllLanes, mine, group << p.plan.lane_shift);
    ahead += theirs > mine || (theirs == mine && group < lane_id() >> p.plan.lane_shift);
  }
  return ahead < p.args.groups_kept;
}

template <int kPerLane>
__global__ void __launch_bounds__(2 * kWarp) warp_kernel(const __grid_constant__ Problem p) {
  const RouterGate& gate = p.args.gate;
  const int64_t row = int64_t{blockIdx.x} * 2 + warp_id();
  const int group = lane_id() >> p.plan.lane_shift;
  const int skipped = (lane_id() - (group << p.plan.lane_shift)) * p.plan.run;
  const int first_col = group * p.plan.group_size + skipped;
  int count = group < p.args.groups ? min(p.plan.run, p.plan.group_size - skipped) : 0;
  const bool biased = p.args.bias != nullptr;
  await_previous_kernel();
  if (row >= gate.rows) return;
  float keys[kPerLane], bias[kPerLane];
  topk::load_run(p.args.bias, DType::fp32, first_col, biased ? count : 0, bias);
  topk::load_run(gate.x, gate.dtype, row * gate.x_stride + first_col, count, keys);
  const bool valid = row < topk::count_valid(gate.n_rows, gate.rows);

  Scorer scorer{gate.score};
  if (gate.score == RouterScore::softmax) {
    float largest = -INFINITY;
#pragma unroll
    for (const float x : keys) largest = max_or_nan(largest, x);
    const int order = __reduce_max_sync(kAllLanes, static_cast<int>(Ranking<float>::ordered(__float_as_uint(largest))));
    scorer.maximum = Ranking<float>::value(Ranking<float>::key(order, 0, 0));
    if (p.needs_row_sum()) {
      float sum = 0;
#pragma unroll
      for (const float x : keys) sum += fast_exp(x - scorer.maximum);
      scorer.inverse_sum = __frcp_rn(lanes_sum(sum));
    }
  }
  scorer.make_keys(keys, biased, bias);
  if (p.args.groups > 1) {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) keys[i] = i < count ? keys[i] : -INFINITY;
    if (!group_stays(p, keys)) count = 0;
  }
  const int id = topk::best_of_warp(keys, first_col, count, gate.k).col;

  float weight[] = {load_float(gate.x, gate.dtype, row * gate.x_stride + max(id, 0))};
  scorer.apply(weight);
  const float factor = p.factor(lanes_sum(id >= 0 ? weight[0] : 0, gate.k));
  if (id < 0) return;
  p.args.weights[row * gate.k + lane_id()] = valid ? weight[0] * factor : 0;
  p.args.ids[row * gate.k + lane_id()] = valid ? id : -1;
}

}  // namespace warpgauge::router
