// What the backward kernel's warps hand to each other as they turn from value columns to key channels.
#pragma once

#include "rwkv7/chunked/state.cuh"

namespace warpgauge::rwkv7::chunked {

// The gradients of the four triangles. The first factor is dX or dO, and the second U or V.
enum TriangleGradient { kDxU, kDxV, kDoU, kDoV };

template <class S>
struct alignas(16) Exchange {
  using Wide = Block<S::kParts>;
  union {
    struct {
      Wide state[S::kBlocks][S::kBlocks], dz[S::kBlocks][S::kBlocks];  // (value, key), by value block first
    };
    float partial[S::kBlocks][kGradients][S::kSize];  // Of one token, if stepwise.
  };
  Wide u[S::kBlocks], dx[S::kBlocks];  // (value, token), as are the next two
  Block<1> v[S::kBlocks], d_o[S::kBlocks];
  Wide triangles[4];
  alignas(16) int triangle_exponents[4];
  alignas(16) int gradient_exponents[S::kBlocks];
  int state_shifts[S::kBlocks][S::kBlocks];  // Each warp's copy of all warps' shifts.

  __device__ static void sync() { barrier_wait<S::kBlocks * kWarp>(1); }

  __device__ int largest_gradient_exponent() const {
    int largest = gradient_exponents[0];
#pragma unroll
    for (int warp = 1; warp < S::kBlocks; ++warp) largest = max(largest, gradient_exponents[warp]);
    return largest;
  }
};

}  // namespace warpgauge::rwkv7::chunked
