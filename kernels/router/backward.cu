// With s the chosen scores, D their sum plus 1e-20 and g = scale * dweights, the gradient of s is g, or after
// renormalising (g - sum(g s) / D) / D. It reaches only the chosen logits, and is scattered, except through a softmax.
// There the whole row cancels only if it is renormalised and 1e-20 is nothing beside D, as it is without a bias.
#include "router/scores.cuh"
#include "select/scatter.cuh"

namespace warpgauge {
namespace router {
namespace {

using select::Entry;

// A score and its derivative.
__device__ float2 score_and_slope(RouterScore score, float x) {
  const float rising = sigmoid(x);
  if (score == RouterScore::sigmoid) return {rising, rising * sigmoid(-x)};
  const float root = sqrt_softplus(x);
  return {root, x < -20 ? 0.5F * root : 0.5F * rising / root};
}

template <class T, bool kSoftmax>
struct Rule : select::Gather<T, float, true> {
  RouterScore score;
  bool renormalize;
  float scale;

  template <class ForEach, class Team>
  __device__ auto gradient(ForEach for_each_entry, Team team) const {
    if constexpr (kSoftmax) {
      return select::softmax_gradient(for_each_entry, team, scale);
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

// 2^64 exp(x), so that a score far below fp32's range still counts against 1e-20.
__device__ float lifted_exp(float x) {
  const float root = 0x1p32F * fast_exp(0.5F * x);
  return root * root;
}

// dx = s * (g - sum(g s)) for the whole row, with g zero where nothing was chosen. Renormalised, with w = s / D and m =
// sum(g w), it is w * (g - m) where chosen, less 1e-20 m w everywhere. A few lanes have the row in their registers, as
// quads of columns that they take in turn.
template <class T, int kQuads, bool kRenormalized>
__global__ void __launch_bounds__(kThreads)
    dense_kernel(const __grid_constant__ RouterBackward p, int lane_shift, bool aligned) {
  const RouterGate& gate = p.gate;
  const int lanes = 1 << lane_shift, lane = threadIdx.x & (lanes - 1);
  const int64_t own_row = (int64_t{blockIdx.x} * kThreads + threadIdx.x) >> lane_shift;
  const int64_t row = min(own_row, gate.rows - 1);  // Rows past the end take part in the shuffles.
  const auto col = [&](int quad) { return 4 * ((quad << lane_shift) + lane); };
  const auto upstream = [](int quad) { return dynamic_shared<float>() + 4 * (quad * kThreads + threadIdx.x); };
#pragma unroll
  for (int quad = 0; quad < kQuads; ++quad) Vector<float>{}.store(upstream(quad));
  await_previous_kernel();
  const T* x = static_cast<const T*>(gate.x) + row * gate.x_stride;
  Vector<T> logits[kQuads];
#pragma unroll
  for (int quad = 0; quad < kQuads; ++quad) {
    const int count = min(gate.cols - col(quad), 4);
    if (aligned)
      logits[quad] = count > 0 ? Vector<T>::load_quad(x + col(quad)) : Vector<T>::from([](int) { return -INFINITY; });
    else
      logits[quad] = Vector<T>::gather(x + col(quad), 0, count, -INFINITY);
  }
  // Each column is added up by the lane that owns it.
  const auto gather_upstream = [&](float offset) {
#pragma unroll 4
    for (int place = 0; place < gate.k; ++place) {
      const unsigned id = p.ids[row * gate.k + place];
      const float gradient = gate.scale * p.dweights[row * gate.k + place];
      if (id < static_cast<unsigned>(gate.cols) && (id / 4 & (lanes - 1)) == lane)
        upstream(id / 4 >> lane_shift)[id % 4] += gradient - offset;
    }
  };
  if constexpr (!kRenormalized) gather_upstream(0);

  float maximum = -INFINITY;
#pragma unroll
  for (int i = 0; i < 4 * kQuads; ++i) maximum = fmaxf(maximum, logits[i / 4][i % 4]);
  maximum = lanes_max(maximum, lanes);
  float scores[4 * kQuads], sum = 0, dot = 0;
  Vector<float> gradients[kQuads];
#pragma unroll
  for (int i = 0; i < 4 * kQuads; ++i) {
    const float below = logits[i / 4][i % 4] - maximum;
    sum += scores[i] = kRenormalized ? lifted_exp(below) : fast_exp(below);
    if constexpr (!kRenormalized) {
      if (i % 4 == 0) gradients[i / 4] = Vector<float>::load(upstream(i / 4));
      dot += scores[i] * gradients[i / 4][i % 4];
    }
  }
  if constexpr (kRenormalized) {
    sum *= kLeastSum;
    for (int place = lane; place < gate.k; place += lanes) {
      const unsigned id = p.ids[row * gate.k + place];
      if (id >= static_cast<unsigned>(gate.cols)) continue;
      const float score = lifted_exp(float(x[id]) - maximum);
      sum += score;
      dot += score * (gate.scale * p.dweights[row * gate.k + place]);
    }
  }
  const float inverse = __frcp_rn(lanes_sum(sum, lanes));
  dot = lanes_sum(dot, lanes) * inverse;
  if constexpr (kRenormalized) {
    gather_upstream(dot);
    dot *= kLeastSum;
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) gradients[quad] = Vector<float>::load(upstream(quad));
  }
  const bool valid = row < select::count_valid(gate.n_rows, gate.rows);
#pragma unroll
  for (int quad = 0; quad < kQuads; ++quad) {
    const auto dx = Vector<T>::from([&](int i) {
      return valid && i < 4 ? scores[4 * quad + i % 4] * inverse * (gradients[quad][i % 4] - dot) : 0;
    });
    const int count = own_row < gate.rows ? min(gate.cols - col(quad), 4) : 0;
    T* to = static_cast<T*>(p.dx) + row * gate.cols + col(quad);
    if (!aligned)
      dx.scatter(to, 0, count);
    else if (count > 0)
      dx.store_quad(to);
  }
}

template <class T>
Status launch_dense(const RouterBackward& args, Stream stream) {
  const RouterGate& gate = args.gate;
  const DensePlan chosen = plan_dense(args);
  const auto kernel = select::with_slots<8>(chosen.quads, [&]<int kQuads>() {
    return gate.renormalize ? dense_kernel<T, kQuads, true> : dense_kernel<T, kQuads, false>;
  });
  const bool aligned = (gate.cols | gate.x_stride) % 4 == 0 && aligned_to(4 * sizeof(T), gate.x, args.dx);
  return launch("dense", kernel, chosen.grid, stream, args, chosen.lane_shift, aligned);
}

template <class T, bool kSoftmax>
Status launch_sparse(const RouterBackward& args, Stream stream) {
  const RouterGate& gate = args.gate;
  const Rule<T, kSoftmax> rule{
      {static_cast<const T*>(gate.x), args.dweights, gate.x_stride}, gate.score, gate.renormalize, gate.scale};
  return select::scatter<T>({gate.rows, gate.cols, gate.k, {nullptr, args.ids}, args.dx, gate.n_rows}, rule, gate.dtype,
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
    return gate.renormalize && args.unbiased ? launch_sparse<T, true>(args, stream) : launch_dense<T>(args, stream);
  });
}

}  // namespace warpgauge
