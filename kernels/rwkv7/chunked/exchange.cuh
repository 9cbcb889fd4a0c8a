// What the backward kernel's warps hand to each other as they turn from value columns to key channels.
#pragma once

#include "rwkv7/chunked/state.cuh"

namespace warpgauge::rwkv7::chunked {

// The gradients of the four triangles. The first factor is dX or dO, and the second U or V.
enum TriangleGradient { kDxU, kDxV, kDoU, kDoV };

template <class S>
struct alignas(kPanelPitch) Exchange {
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
  int is_drowned;  // By the gradient, of which there is then nothing but dz.
  Signal filled, emptied;
  Signal met;

  // Where other warps go on to a barrier of the whole block, racecheck reports races after any named barrier.
  static constexpr bool kMeetsBySignal = S::kIsSecondRound;

  // Of the team that calls it.
  __device__ void sync() {
    constexpr int kThreads = S::kBlocks * kWarp;
    if constexpr (kMeetsBySignal)
      met.meet();
    else
      barrier_wait<kThreads>(S::kConfig == kRelayConfig ? 1 + threadIdx.x / kThreads : 1);
  }

  // In a relay, a stepwise chunk gets the gradient itself in place of the operands. Where that was found only after the
  // team may have begun to write its own, it gets the gradient `as_dz`, with the shift `gradient_shift`.
  __device__ void hand_over(const Lanes& lanes, const State<S>& gradient, bool as_dz) {
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block) {
      if (as_dz)
        dz[S::warp()][block].store(lanes, Operand<S::kParts>::from(gradient.blocks[block]));
      else
        handed(block) = gradient.blocks[block];
    }
  }

  __device__ State<S> take_over(const Lanes& lanes, bool as_dz) {
    State<S> gradient{.shift = as_dz ? gradient_shift : 0};
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block)
      gradient.blocks[block] = as_dz ? dz[S::warp()][block].template load<Side::left>(lanes).values() : handed(block);
    return gradient;
  }

  __device__ Square& handed(int block) {
    static_assert(sizeof(float) * S::kSize * S::kSize <= sizeof dz + sizeof u + sizeof dx + sizeof v + sizeof d_o);
    return reinterpret_cast<Square*>(dz)[(S::warp() * S::kBlocks + block) * kWarp + lane_id()];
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
