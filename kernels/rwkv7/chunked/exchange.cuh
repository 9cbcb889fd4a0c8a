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
    Wide state[S::kBlocks][S::kBlocks];               // (value, key), by value block first, as is dz
    float partial[S::kBlocks][kGradients][S::kSize];  // Of one token, if stepwise.
  };
  Wide dz[S::kBlocks][S::kBlocks];
  Wide u[S::kBlocks], dx[S::kBlocks];  // (value, token), as are the next two
  Block<1> v[S::kBlocks], d_o[S::kBlocks];
  Wide triangles[4];
  alignas(16) int triangle_exponents[4];
  alignas(16) int gradient_exponents[S::kBlocks];
  int state_shifts[S::kBlocks][S::kBlocks];  // Each warp's copy of all warps' shifts.
  // For a relay.
  alignas(16) int gradient_shift;
  Signal filled, emptied;

  // Of the team that calls it.
  __device__ static void sync() {
    constexpr int kThreads = S::kBlocks * kWarp;
    barrier_wait<kThreads>(Config{S::kSize, S::kParts} == kRelayConfig ? 1 + threadIdx.x / kThreads : 1);
  }

  // In a relay, a stepwise chunk gets the gradient itself in place of the operands.
  __device__ float2& handed_pair(int block, int i) {
    static_assert(sizeof(float) * S::kSize * S::kSize <= sizeof dz + sizeof u + sizeof dx + sizeof v + sizeof d_o);
    return reinterpret_cast<float2*>(dz)[((S::warp() * S::kBlocks + block) * 4 + i) * kWarp + lane_id()];
  }

  __device__ void publish_exponent(State<S>& gradient) {
    const int exponent = gradient.exponent();
    if (lane_id() == 0) gradient_exponents[S::warp()] = exponent;
  }

  __device__ int largest_gradient_exponent() const {
    int largest = gradient_exponents[0];
#pragma unroll
    for (int warp = 1; warp < S::kBlocks; ++warp) largest = max(largest, gradient_exponents[warp]);
    return largest;
  }
};

}  // namespace warpgauge::rwkv7::chunked
