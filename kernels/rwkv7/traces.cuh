// What the backward pass's sweeps along time leave for its rows, in fp32, for some heads of every sequence.
#pragma once

#include "rwkv7/problem.cuh"

namespace warpgauge::rwkv7 {

// Tokens between the fp32 checkpoints of the state, and of its gradient.
inline constexpr int kSegment = 32;

struct Traces {
  int first_head;
  int heads;
  int width;         // V, rounded up to whole quads.
  float* sa;         // a^T S before each step, as (tokens, heads, width).
  float* dsa;        // Its gradient.
  float* gradients;  // Of the state at the end of each segment but the last, as (slots, heads, K, V).

  static int width_of(const Rwkv7Inputs& in) { return round_up(in.value_dim, 4); }
  static size_t bytes_per_head(const Rwkv7Inputs& in) {
    return sizeof(float) * (2 * in.tokens * width_of(in) + checkpoint_slots(in, kSegment) * in.key_dim * in.value_dim);
  }
  static Traces at(void* memory, const Rwkv7Inputs& in, int first_head, int heads) {
    float* const start = static_cast<float*>(memory);
    const int64_t traced = in.tokens * heads * width_of(in);
    return {first_head, heads, width_of(in), start, start + traced, start + 2 * traced};
  }

  __device__ Head head_of(const Rwkv7Inputs& in, unsigned sequence, unsigned own) const {
    return Head(in, sequence * in.heads + first_head + own);
  }
  __device__ int64_t line(const Head& head, int step) const {
    return ((int64_t{head.start} + step) * heads + head.head - first_head) * width;
  }
  __device__ float* gradient(const Rwkv7Inputs& in, const Head& head, int step) const {
    const int64_t slot = head.slot(step, kSegment) + 1;
    return gradients + (slot * heads + head.head - first_head) * in.key_dim * in.value_dim;
  }
};

}  // namespace warpgauge::rwkv7
