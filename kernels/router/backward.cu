// With s the chosen scores, D their sum plus 1e-20 and g = scale * dweights, the gradient of s is g, or after
// renormalising (g - sum(g s) / D) / D. It reaches only the chosen logits, and top-k's kernels scatter it, except
// through a softmax that is not renormalised.
#include "router/scores.cuh"
#include "topk/scatter.cuh"

namespace warpgauge {
namespace router {
namespace {

using topk::Entry;

// A score and its derivative.
__device__ float2 score_and_slope(RouterScore score, float x) {
  const float rising = sigmoid(x);
  if (score == RouterScore::sigmoid) return {rising, rising * sigmoid(-x)};
  const float root = sqrt_softplus(x);
  return {root, x < -20 ? 0.5F * root : 0.5F * rising / root};
}

template <class T, bool kSoftmax>
struct Rule : topk::Gather<T, float, true> {
  RouterScore score;
  bool renormalize;
  float scale;

  template <class ForEach, class Team>
  __device__ auto gradient(ForEach for_each_entry, Team team) const {
    if constexpr (kSoftmax) {
      return topk::softmax_gradient(for_each_entry, team, scale);
    } else {
      float sum = 0;
      float dot = 0;
      if (renormalize) {
        for_each_entry([&](Entry entry) {
          const float value = score_and_slope(score, entry.x).x;
          sum += value;
          dot += value * entry.dy;
        });
      }
      const float inverse = renormalize ? __frcp_rn(team.sum(sum) + kLeastSum) : 1;
      const float mean = renormalize ? team.sum(dot) * inverse : 0;
      return [score = score, factor = scale * inverse, mean](Entry entry) {
        return score_and_slope(score, entry.x).y * factor * (entry.dy - mean);
      };
    }
  }
};

// dx = s * (g - sum(g s)) for the whole row, with g zero where nothing was chosen. A warp has the row in registers.
template <class T, int kPerLane>
__global__ void __launch_bounds__(4 * kWarp) dense_kernel(const __grid_constant__ RouterBackward p) {
  const RouterGate& gate = p.gate;
  const int64_t row = int64_t{blockIdx.x} * 4 + warp_id();
  float* upstream = dynamic_shared<float>() + warp_id() * kPerLane * kWarp;
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) upstream[i * kWarp + lane_id()] = 0;
  __syncwarp();
  await_previous_kernel();
  if (row >= gate.rows) return;
  const bool valid = row < topk::count_valid(gate.n_rows, gate.rows);
  const auto col = [](int i) { return i * kWarp + lane_id(); };
  const T* x = static_cast<const T*>(gate.x) + row * gate.x_stride;
  float scores[kPerLane];
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) scores[i] = x[min(col(i), gate.cols - 1)];
  const int my_id = lane_id() < gate.k ? p.ids[row * gate.k + lane_id()] : -1;
  const float my_gradient = lane_id() < gate.k ? gate.scale * p.dweights[row * gate.k + lane_id()] : 0;
  // Each column is added up by the lane that owns it.
  for (int place = 0; place < gate.k; ++place) {
    const int id = __shfl_sync(kAllLanes, my_id, place);
    const float gradient = __shfl_sync(kAllLanes, my_gradient, place);
    if (id >= 0 && id < gate.cols && id % kWarp == lane_id()) upstream[id] += gradient;
  }

  float maximum = -INFINITY;
#pragma unroll
  for (const float logit : scores) maximum = fmaxf(maximum, logit);
  maximum = lanes_max(maximum);
  float sum = 0;
  float dot = 0;
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    sum += scores[i] = col(i) < gate.cols ? fast_exp(scores[i] - maximum) : 0;
    dot += scores[i] * upstream[col(i)];
  }
  const float inverse = __frcp_rn(lanes_sum(sum));
  dot = lanes_sum(dot) * inverse;
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    if (col(i) < gate.cols)
      static_cast<T*>(p.dx)[row * gate.cols + col(i)] = valid ? scores[i] * inverse * (upstream[col(i)] - dot) : 0.0F;
  }
}

template <class T>
Status launch_dense(const RouterBackward& args, Stream stream) {
  const int slots = topk::slots_for(ceil_div(args.gate.cols, kWarp));
  const Grid grid{.blocks = ceil_div(args.gate.rows, 4),
                  .threads = 4 * kWarp,
                  .shared_bytes = 4 * kWarp * slots * 4,
                  .early_start = true};
  return launch("dense", topk::with_slots(slots, [&]<int kSlots>() { return dense_kernel<T, kSlots>; }), grid, stream,
                args);
}

template <class T, bool kSoftmax>
Status launch_sparse(const RouterBackward& args, Stream stream) {
  const RouterGate& gate = args.gate;
  const Rule<T, kSoftmax> rule{
      {static_cast<const T*>(gate.x), args.dweights, gate.x_stride}, gate.score, gate.renormalize, gate.scale};
  return topk::scatter<T>({gate.rows, gate.cols, gate.k, {nullptr, args.ids}, args.dx, gate.n_rows}, rule, gate.dtype,
                          args.variant, stream);
}

}  // namespace
}  // namespace router

Status router_backward(const RouterBackward& given, Stream stream) {
  using namespace router;
  RouterBackward args = given;
  RouterGate& gate = args.gate;
  if (const Status status = check(gate); !status.ok()) return status;
  if (gate.rows == 0) return nothing_to_do();
  if (!all_present(gate.x, args.ids, args.dweights, args.dx)) return invalid("a tensor is null");
  if (gate.x_stride == 0) gate.x_stride = gate.cols;
  return with_type(gate.dtype, [&]<class T>(T) {
    if (gate.score != RouterScore::softmax) return launch_sparse<T, false>(args, stream);
    return gate.renormalize ? launch_sparse<T, true>(args, stream) : launch_dense<T>(args, stream);
  });
}

}  // namespace warpgauge
