// What the forward kernels are given.
#pragma once

#include "router/scores.cuh"

namespace warpgauge::router {

struct Problem {
  RouterForward args;
  Plan plan;
  bool packed;  // A row's results may be stored as whole vectors.

  // Renormalising cancels softmax's sum. Without a bias the best expert is chosen, so 1e-20 changes nothing either.
  __device__ bool needs_row_sum() const { return args.bias != nullptr || !args.gate.renormalize; }

  // What turns the chosen scores into weights.
  __device__ float factor(float chosen_sum) const {
    return args.gate.renormalize ? args.gate.scale * fast_reciprocal(chosen_sum + kLeastSum) : args.gate.scale;
  }
};

}  // namespace warpgauge::router
