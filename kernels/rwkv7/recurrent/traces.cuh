// What the backward pass's sweeps along time leave for its rows, in fp32, for some heads of every sequence.
#pragma once

#include "rwkv7/kernels.cuh"

namespace warpgauge::rwkv7::recurrent {

struct Traces {
  int first_head;
  int heads;
  int width;         // V, rounded up to whole quads.
  float* sa;         // a^T S before each step, as (tokens, heads, width).
  float* dsa;        // Its gradient.
  float* gradients;  // Of the state at the end of each segment but the last, as (slots, heads, K, V).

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

// With `saved`, the states' checkpoints are there already.
Status launch_sweeps(const Rwkv7Backward& args, bool saved, const Traces& traces, RecurrentLayout layout,
                     Stream stream);

}  // namespace warpgauge::rwkv7::recurrent
