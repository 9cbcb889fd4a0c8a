// A chunk's gradients token by token, by the formulas of recurrent/backward.cu.
#pragma once

#include "rwkv7/chunked/exchange.cuh"
#include "rwkv7/chunked/gradient.cuh"

namespace warpgauge::rwkv7::chunked {

// Of the lanes that differ in `bit`, one gets the sum of their `low` and the other that of their `high`.
__device__ inline float traded_sum(float low, float high, int bit) {
  const bool is_high = (lane_id() & bit) != 0;
  return (is_high ? high : low) + __shfl_xor_sync(kAllLanes, is_high ? low : high, bit);
}

// Each round halves the sums that a lane is left with, which takes a third of the shuffles.
template <int kSize>
__device__ void store_sums_of_rows(const float2 (&terms)[kGradients], float (&to)[kGradients][kSize], int col) {
  float five[kGradients + 1] = {}, three[4] = {};
#pragma unroll
  for (int i = 0; i < kGradients; ++i) five[i] = traded_sum(terms[i].x, terms[i].y, 16);
#pragma unroll
  for (int i = 0; i < 3; ++i) three[i] = traded_sum(five[i], five[i + 3], 8);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const float sum = traded_sum(three[i], three[i + 2], 4);
    const int among_three = i + lane_row() % 2 * 2, kind = among_three + lane_row() / 2 % 2 * 3;
    if (among_three < 3 && kind < kGradients) to[kind][col + lane_row() / 4] = sum;
  }
}

template <class S>
__device__ void step_back(const Rwkv7Backward& p, int64_t row, State<S>& before, State<S>& gradient,
                          Exchange<S>& exchange) {
  const Token<S> token(p.in, row);
  const Values v = token.values(p.in.v), d_o = token.values(p.d_o), sa = token.project_on_a(before);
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
        store_sums_of_rows(sums, exchange.partial[S::warp()], keys.col());
      },
      before, gradient);
  token.write(dv.total(), p.dv);
  undo_transition(token, gradient, dsa);
  exchange.sync();
  const int key = S::warp() * kWarp + lane_id();
  if (key >= p.in.key_dim) return;
  float sums[kGradients] = {};
#pragma unroll
  for (int at = 0; at < S::kBlocks * kGradients; ++at)
    sums[at % kGradients] += exchange.partial[at / kGradients][at % kGradients][key];
  store_channel_gradients<typename S::T>(p, row, key, sums);
}

// Rebuilds each token's state from that of every fourth token, as undoing a decay would divide by zero. The chunk
// starts from the initial state of `starting_head`, or if that is negative from the checkpoint.
template <class S>
WARPGAUGE_APART void take_tokens_back(const Rwkv7Backward& p, Chunk chunk, int starting_head, Checkpoints<S> checkpoint,
                                      State<S>& gradient_in_memory, Exchange<S>& exchange) {
  __builtin_assume(__isShared(&exchange));
  constexpr int kGroup = 4;
  State<S> states[2];  // The chunk's first, and a group's.
  if (starting_head >= 0)
    states[0].load(StateMemory::at(p.in.initial_state, DType::fp32, starting_head, p.in.key_dim * p.in.value_dim),
                   p.in.key_dim, p.in.value_dim);
  else if (S::first_value() < p.in.value_dim)
    checkpoint.load(states[0]);
  states[0].set_shift(0);
  State<S> gradient = gradient_in_memory;
  gradient.set_shift(0);
#pragma unroll 1
  for (int index = chunk.count - 1; index >= 0; --index) {
    const int group = index / kGroup * kGroup;
    const bool is_new_group = index == chunk.count - 1 || index % kGroup == kGroup - 1;
    State<S> state = states[is_new_group ? 0 : 1];
#pragma unroll 1
    for (int earlier = is_new_group ? 0 : group; earlier < index; ++earlier) {
      if (earlier == group) states[1] = state;
      const Token<S> token(p.in, chunk.row(earlier));
      token.advance(state, token.project_on_a(state), token.values(p.in.v));
    }
    step_back(p, chunk.row(index), state, gradient, exchange);
  }
  gradient_in_memory = gradient;
}

}  // namespace warpgauge::rwkv7::chunked
