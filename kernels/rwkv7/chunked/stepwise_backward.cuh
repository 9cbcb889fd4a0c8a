// A chunk's gradients token by token, by the formulas of recurrent_backward.cu.
#pragma once

#include "rwkv7/chunked/exchange.cuh"
#include "rwkv7/chunked/gradient.cuh"

namespace warpgauge::rwkv7::chunked {

template <class S>
__device__ void step_back(const Rwkv7Backward& p, int64_t row, const BackwardSlot<S>& slot, int index, State<S>& before,
                          State<S>& gradient, Exchange<S>& exchange) {
  const Token<S, bool> token(slot, index, is_gated(p.in));
  const Values v = token.values(slot.v), d_o = token.values(slot.d_o), sa = token.project_on_a(before);
  const Values dsa = add_output_gradient(token, gradient, d_o * p.in.scale);
  Projection dv;
  exchange.sync();
  token.for_each_keys(
      [&](const auto& keys, float2(&state)[2], float2(&pairs)[2]) {
        dv.add(pairs, keys.k());
        float2 sums[kGradients] = {};
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          sums[kR] = sums[kR] + token.advanced(state[half], keys, sa.of[half], v.of[half]) * d_o.of[half];
          sums[kW] = sums[kW] + pairs[half] * (state[half] * keys.decay());
          sums[kK] = sums[kK] + pairs[half] * v.of[half];
          sums[kA] = sums[kA] + state[half] * dsa.of[half];
          sums[kB] = sums[kB] + pairs[half] * sa.of[half];
        }
#pragma unroll
        for (int kind = 0; kind < kGradients; ++kind) {
          const float2 sum{strided_sum(sums[kind].x, 4), strided_sum(sums[kind].y, 4)};
          if (lane_row() == 0) *reinterpret_cast<float2*>(&exchange.partial[warp_id()][kind][keys.col]) = sum;
        }
      },
      before, gradient);
  token.write(dv.total(), p.dv, row, p.in.value_dim);
  undo_transition(token, gradient, dsa);
  exchange.sync();
  if (threadIdx.x >= p.in.key_dim) return;
  float sums[kGradients] = {};
#pragma unroll
  for (int at = 0; at < S::kBlocks * kGradients; ++at)
    sums[at % kGradients] += exchange.partial[at / kGradients][at % kGradients][threadIdx.x];
  store_channel_gradients<typename S::T>(p, row, threadIdx.x, sums);
}

// Rebuilds each token's state from that of every fourth token, as undoing a decay would divide by zero. `states` has
// the chunk's first state and room for a group's. It is a call, so that it does not crowd the registers of the usual
// path.
template <class S>
__device__ __noinline__ void take_tokens_back(const Rwkv7Backward& p, Chunk chunk, const BackwardSlot<S>& slot,
                                              State<S> (&states)[2], State<S>& gradient_in_memory,
                                              Exchange<S>& exchange) {
  __builtin_assume(__isShared(&slot) && __isShared(&exchange));
  constexpr int kGroup = 4;
  State<S> gradient = gradient_in_memory;
#pragma unroll 1
  for (int index = chunk.count - 1; index >= 0; --index) {
    const int group = index / kGroup * kGroup;
    const bool is_new_group = index == chunk.count - 1 || index % kGroup == kGroup - 1;
    State<S> state = states[is_new_group ? 0 : 1];
#pragma unroll 1
    for (int earlier = is_new_group ? 0 : group; earlier < index; ++earlier) {
      if (earlier == group) states[1] = state;
      const Token<S, bool> token(slot, earlier, is_gated(p.in));
      token.advance(state, token.values(slot.v));
    }
    step_back(p, chunk.row(index), slot, index, state, gradient, exchange);
  }
  gradient_in_memory = gradient;
}

}  // namespace warpgauge::rwkv7::chunked
