// The router's three scores, and the checks that both directions share.
#pragma once

#include "common/exp_sum.cuh"
#include "router/plan.h"
#include "select/rows.cuh"

namespace warpgauge::router {

inline constexpr float kLeastSum = 1e-20F;

inline Status check(const RouterGate& gate) {
  if (gate.cols < 1 || gate.cols > kRouterMostCols) return invalid("cols must be from 1 to 1024");
  if (gate.k > kRouterMostK) return invalid("k must be at most 32");
  if (gate.score < RouterScore::softmax || gate.score > RouterScore::sqrt_softplus)
    return invalid("score must be softmax, sigmoid or sqrt_softplus");
  return select::check_sizes(gate);
}

__device__ inline float sigmoid(float x) { return fast_reciprocal(1 + fast_exp(-x)); }

// With e = exp(-|x|), softplus is max(x, 0) + log(1 + e). Below zero the root of e is taken out, as it is still a
// normal number where e no longer is.
__device__ inline float sqrt_softplus(float x) {
  // The polynomial of least relative error, 2.2e-7, for log(1 + e) / e.
  constexpr float kTerms[] = {
      0.0449865684F, -0.109022811F, 0.178472027F, -0.245368645F, 0.332840621F, -0.499981791F, 1};
  const float root_of_e = fast_exp2(-0.5F * kLog2E * fabsf(x));
  const float e = root_of_e * root_of_e;
  float log_over_e = -0.00877893344F;
#pragma unroll
  for (const float term : kTerms) log_over_e = fmaf(log_over_e, e, term);
  const float root = fast_sqrt(x < 0 ? log_over_e : fmaf(e, log_over_e, x));
  return x < 0 ? root * root_of_e : root;
}

// A biased key in about half the instructions. With kOffset added, it is within kError of the true one.
template <RouterScore kScore>
struct RoughKey {
  static constexpr bool kIsSigmoid = kScore == RouterScore::sigmoid;
  static constexpr float kOffset = kIsSigmoid ? 0.5F : 0, kError = kIsSigmoid ? 2.6e-4F : 6e-4F;

  __device__ static float of(float x, float bias) {
    if (kIsSigmoid) return fmaf(0.5F, rough_tanh(0.5F * x), bias);
    const float e = fast_exp2(-kLog2E * fabsf(x));
    const float log_over_e = fmaf(fmaf(0.12460976F, e, -0.42222807F), e, 0.9916961F);
    return fast_sqrt(fmaf(e, log_over_e, fmaxf(x, 0))) + bias;
  }
};

// The score of any logit of one row.
struct Scorer {
  RouterScore score;
  float maximum = 0;  // These two are for softmax.
  float inverse_sum = 1;

  // Softmax makes NaN of a whole row that holds NaN or +inf, or only -inf.
  __device__ bool is_void() const { return !isfinite(maximum * inverse_sum); }

  // A lane's share of a row in shared memory, whose last vector is filled up with -inf.
  template <class T>
  __device__ static ExpSum<> part_of(const T* x, int cols, int lane, int lanes) {
    ExpSum<> part;
#pragma unroll 4
    for (int col = lane * Vector<T>::kSize; col < cols; col += lanes * Vector<T>::kSize)
      part.add(Vector<T>::load(x + col));
    return part;
  }

  __device__ void normalise(ExpSum<> total) { maximum = total.maximum, inverse_sum = __frcp_rn(total.sum); }

  // Chooses the function once, so that the elements' instructions interleave.
  template <int kCount>
  __device__ void apply(float (&values)[kCount]) const {
    const auto each = [&](auto function) {
#pragma unroll
      for (float& value : values) value = function(value);
    };
    if (score == RouterScore::sigmoid)
      each([](float x) { return sigmoid(x); });
    else if (score == RouterScore::softmax)
      each([&, factor = is_void() ? NAN : inverse_sum](float x) { return fast_exp(x - maximum) * factor; });
    else
      each([](float x) { return sqrt_softplus(x); });
  }

  // Every score rises with the logit, so without a bias the logits rank as their scores do, and more finely.
  template <int kCount>
  __device__ void make_costs(float (&logits)[kCount], bool biased, const float (&bias)[kCount],
                             uint32_t (&costs)[kCount]) const {
    // These sums are never -0, and have only one NaN.
    const auto add = [&](auto term) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) costs[i] = flip_positive(__float_as_uint(__fadd_rn(logits[i], term(i))));
    };
    if (!biased) return add([term = is_void() ? NAN : 0](int) { return term; });
    apply(logits);
    add([&](int i) { return bias[i]; });
  }
};

}  // namespace warpgauge::router
