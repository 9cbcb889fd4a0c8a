// Where a head's state comes from and goes to, and the zeros for tokens that no sequence serves.
#pragma once

#include "rwkv7/problem.cuh"

namespace warpgauge::rwkv7 {

// A (K, V) matrix in global memory, or null.
struct StateMemory {
  void* data = nullptr;
  DType dtype = DType::fp32;

  __device__ static StateMemory at(const void* states, DType dtype, int64_t index, int64_t elements) {
    if (states == nullptr) return {};
    return {static_cast<char*>(const_cast<void*>(states)) + index * elements * (dtype == DType::fp32 ? 4 : 2), dtype};
  }

  // Calls `body` with a typed pointer, unless there is no matrix.
  template <class Body>
  __device__ void visit(Body body) const {
    if (data == nullptr) return;
    __builtin_assume(__isGlobal(data));
    if (dtype == DType::fp32)
      body(static_cast<float*>(data));
    else if (dtype == DType::fp16)
      body(static_cast<__half*>(data));
    else
      body(static_cast<__nv_bfloat16*>(data));
  }
};

struct HeadStates {
  StateMemory initial, final;
  bool skipped = false;

  __device__ HeadStates(const Rwkv7Forward& p, const Head& head) {
    const int elements = p.in.key_dim * p.in.value_dim;
    if (p.pool.slots == nullptr) {
      initial = StateMemory::at(p.in.initial_state, DType::fp32, head.index, elements);
      final = StateMemory::at(p.final_state, DType::fp32, head.index, elements);
      return;
    }
    const int64_t slot = p.pool.slots[head.sequence];
    skipped = slot < 0 || slot >= p.pool.entries;
    if (!skipped)
      initial = final =
          StateMemory::at(p.pool.states, p.pool.dtype, slot * p.pool.stride + int64_t{head.head} * elements, 1);
  }
};

// Blocks that start together also compute together, so each fetches a later head's state to keep the memory busy.
template <class State>
__device__ void prefetch_later_state(const Rwkv7Forward& p, const Head& head, unsigned heads_ahead) {
  const unsigned bytes = p.in.key_dim * p.in.value_dim * sizeof(State);
  if (heads_ahead == 0 || head.index + heads_ahead >= p.in.sequences * p.in.heads || bytes % 16 != 0) return;
  const StateMemory later = HeadStates(p, Head(p.in, head.index + heads_ahead)).initial;
  if (later.data != nullptr) prefetch_bulk(later.data, bytes);
}

// The whole block zeroes one head's part of some tokens of a (tokens, heads, width) tensor.
template <class T>
__device__ void zero_tokens(void* tensor, const Rwkv7Inputs& in, int head, int width, int first_token, int end_token) {
  for (int64_t token = first_token + warp_id(); token < end_token; token += blockDim.x / kWarp) {
    for (int col = lane_id(); col < width; col += kWarp)
      static_cast<T*>(tensor)[(token * in.heads + head) * width + col] = 0.0F;
  }
}

// One block of each head calls this. The last sequence answers for the padding after it.
template <class T>
__device__ void zero_unserved_outputs(const Rwkv7Forward& p, const Head& head, bool skipped) {
  const int end = head.start + head.length;
  const bool is_last = head.sequence + 1 == p.in.sequences;
  if (p.o != nullptr && (skipped || is_last))
    zero_tokens<T>(p.o, p.in, head.head, p.in.value_dim, skipped ? head.start : end, is_last ? p.in.tokens : end);
}

template <class T>
__device__ void zero_padding_gradients(const Rwkv7Backward& p, const Head& head) {
  const Rwkv7Inputs& in = p.in;
  const int end = head.start + head.length;
  if (head.sequence + 1 < in.sequences || end == in.tokens) return;
  for (void* tensor : {p.dr, p.dk, a_source_gradient(p), b_source_gradient(p)})
    zero_tokens<T>(tensor, in, head.head, in.key_dim, end, in.tokens);
  zero_tokens<T>(p.dv, in, head.head, in.value_dim, end, in.tokens);
  if (in.fp32_w)
    zero_tokens<float>(p.dw, in, head.head, in.key_dim, end, in.tokens);
  else
    zero_tokens<T>(p.dw, in, head.head, in.key_dim, end, in.tokens);
}

}  // namespace warpgauge::rwkv7
