// The router's three scores, and the checks that both directions share.
#pragma once

#include <cfloat>

#include "router/plan.h"
#include "softmax/passes.cuh"
#include "topk/shared.cuh"

namespace warpgauge::router {

inline constexpr float kLeastSum = 1e-20F;

inline Status check(const RouterGate& gate) {
  if (gate.cols < 1 || gate.cols > kRouterMostCols) return invalid("cols must be from 1 to 1024");
  if (gate.k > kRouterMostK) return invalid("k must be at most 32");
  if (gate.score < RouterScore::softmax || gate.score > RouterScore::sqrt_softplus)
    return invalid("score must be softmax, sigmoid or sqrt_softplus");
  return topk::check_sizes(gate);
}

__device__ inline float sigmoid(float x) { return fast_reciprocal(1 + fast_exp(-x)); }

// Far below zero this is exp(x / 2), which is still a normal number where exp(x) no longer is.
__device__ inline float sqrt_softplus(float x) {
  return x < -20 ? fast_exp(0.5F * x) : sqrtf(fmaxf(x, 0) + log1pf(fast_exp(-fabsf(x))));
}

// The score of any logit of one row.
struct Scorer {
  RouterScore score;
  float maximum = 0;  // These two are for softmax.
  float inverse_sum = 1;

  // Softmax makes NaN of a whole row that holds NaN or +inf, or only -inf.
  __device__ bool is_void() const { return !isfinite(maximum * inverse_sum); }

  template <class T>
  __device__ void normalise(softmax::Forward<T> total, int lanes) {
    total.reduce_lanes(lanes);
    maximum = total.maximum;
    inverse_sum = __frcp_rn(total.sum);
  }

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
      each([&](float x) { return is_void() ? NAN : fast_exp(x - maximum) * inverse_sum; });
    else
      each([](float x) { return sqrt_softplus(x); });
  }

  // Every score rises with the logit, so without a bias the logits rank as their scores do, and more finely. No key is
  // -inf, which marks what must never be chosen.
  template <int kCount>
  __device__ void make_keys(float (&values)[kCount], bool biased, const float (&bias)[kCount]) const {
    if (biased) {
      apply(values);
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] = max_or_nan(values[i] + bias[i], -FLT_MAX);
    } else {
      const float least = is_void() ? NAN : -FLT_MAX;
#pragma unroll
      for (float& value : values) value = max_or_nan(value, least);
    }
  }
};

// The two largest keys of a group. The first is NaN if any key is.
struct BestTwo {
  float first = -INFINITY;
  float second = -INFINITY;

  __device__ void add(float key) {
    second = fmaxf(second, fminf(first, key));
    first = max_or_nan(first, key);
  }

  __device__ float group_key(bool biased, int group_size) const {
    return biased && group_size > 1 ? first + second : first;
  }
};

}  // namespace warpgauge::router
