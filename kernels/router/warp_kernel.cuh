// The gate of a few rows: a warp per row, with no shared memory and no barrier. Neighbouring lanes share a group.
#pragma once

#include "router/groups.cuh"
#include "select/warp_selection.cuh"

namespace warpgauge::router {

// The columns of one lane.
struct Share {
  int first;
  int count;

  __device__ static Share of(const Problem& p, int lane) {
    const int group = lane >> p.plan.group_shift;
    const int skipped = (lane - (group << p.plan.group_shift)) * p.plan.run;
    return {group * p.plan.group_size + skipped,
            group < p.args.groups ? min(p.plan.run, p.plan.group_size - skipped) : 0};
  }
};

template <int kPerLane>
__device__ void normalise(const Problem& p, const float (&logits)[kPerLane], Scorer& scorer) {
  float largest = logits[0];
#pragma unroll
  for (const float x : logits) largest = max_or_nan(largest, x);
  scorer.maximum = value_of(__reduce_min_sync(kAllLanes, cost_of(largest)));
  if (!p.needs_row_sum()) return;
  float sum = 0;
#pragma unroll
  for (const float x : logits) sum += fast_exp(x - scorer.maximum);
  scorer.inverse_sum = fast_reciprocal(lanes_sum(sum));
}

// On the GPUs that start kernels early, 32 registers let one call's blocks wait and prefetch beside the last call's.
#if __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
inline constexpr int kNarrowRowBlocks = 32;
#else
inline constexpr int kNarrowRowBlocks = 0;  // No bound.
#endif

// kKeyed is for a bias or groups. With kFull, every lane has kPerLane aligned columns.
template <class T, int kPerLane, bool kKeyed, bool kFull = false>
__global__ void __launch_bounds__(select::kRowWarps* kWarp, kPerLane <= 8 ? kNarrowRowBlocks : 0)
    warp_kernel(const __grid_constant__ Problem p) {
  const RouterGate& gate = p.args.gate;
  const int64_t row = int64_t{blockIdx.x} * select::kRowWarps + uniform_warp_id();
  const T* x = static_cast<const T*>(gate.x) + row * gate.x_stride;
  const auto share_of = [&](int lane) { return kFull ? Share{lane * kPerLane, kPerLane} : Share::of(p, lane); };
  const Share mine = share_of(lane_id());
  const bool aligned = kFull || !p.plan.ragged;
  const bool biased = kKeyed && p.args.bias != nullptr;
  if (row >= gate.rows) return;
  if (mine.count > 0) prefetch(x + mine.first);
  await_previous_kernel();
  float keys[kPerLane], bias[kPerLane];
  if (biased) select::load_run(p.args.bias + mine.first, mine.count, aligned, bias);
  select::load_run(x + mine.first, mine.count, aligned, keys);
  const bool valid = row < select::count_valid(gate.n_rows, gate.rows);

  Scorer scorer{gate.score};
  const bool is_softmax = gate.score == RouterScore::softmax;
  // Otherwise only the maximum is needed, and the selection finds it.
  const bool normalises_first = is_softmax && (kKeyed || p.needs_row_sum());
  if (normalises_first) normalise(p, keys, scorer);
  uint32_t costs[kPerLane];
  scorer.make_costs(keys, biased, bias, costs);
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) costs[i] = i < mine.count ? costs[i] : kNever;
  if (kKeyed && p.args.groups > 1) {
    BestTwo best = BestTwo::of_four(costs);
#pragma unroll
    for (int i = 4; i < kPerLane; i += 4) best = best | BestTwo::of_four(costs + i);
    const bool stays = group_stays(p, best);
#pragma unroll
    for (uint32_t& cost : costs) cost = stays ? cost : kNever;
  }
  const unsigned position = select::best_of_warp(costs, sizeof(T) == 2 && !biased, gate.k);

  const bool has_slot = lane_id() < gate.k;
  int id = (kKeyed ? share_of(position / kPerLane).first : position / kPerLane * p.plan.run) + position % kPerLane;
  float weight[] = {has_slot ? x[id] : T(-INFINITY)};
  if (is_softmax && !normalises_first) {
    scorer.maximum = __shfl_sync(kAllLanes, weight[0], 0);
    if (scorer.is_void()) id = lane_id();
  }
  scorer.apply(weight);
  const float factor = p.factor(select::sum_of_slots(has_slot ? weight[0] : 0, gate.k));
  if (!has_slot) return;
  p.args.weights[row * gate.k + lane_id()] = valid ? weight[0] * factor : 0;
  p.args.ids[row * gate.k + lane_id()] = valid ? id : -1;
}

}  // namespace warpgauge::router
