// A consumer warp's part of the state: 16 value columns, transposed into a fragment of (value, key).
#pragma once

#include "rwkv7/chunk.cuh"

namespace warpgauge::rwkv7 {

__device__ inline int first_value() { return 16 * warp_id(); }

template <int kSize>
__device__ int64_t state_position(const Head& head, int pair) {
  return (head.index * kSize + Fragment<kSize>::col(pair)) * kSize + first_value() + Fragment<kSize>::row(pair);
}

template <int kSize>
__device__ Fragment<kSize> load_state(const float* states, const Head& head) {
  if (states == nullptr) return {};
  return Fragment<kSize>::from([&](int i) {
    return float2{states[state_position<kSize>(head, i)], states[state_position<kSize>(head, i) + kSize]};
  });
}

template <int kSize>
__device__ void store_state(const Fragment<kSize>& state, float* states, const Head& head) {
  if (states == nullptr) return;
#pragma unroll
  for (int i = 0; i < state.kPairs; ++i) {
    states[state_position<kSize>(head, i)] = state.pairs[i].x;
    states[state_position<kSize>(head, i) + kSize] = state.pairs[i].y;
  }
}

// One thread's part of a PackedState.
struct PackedPart {
  Vector<__half> halves[4];
  float scale;

  __device__ static void write(const Fragment<64>& state, PackedState& to) {
    float largest = 0;
#pragma unroll
    for (const float2 pair : state.pairs) largest = fmaxf(largest, fmaxf(fabsf(pair.x), fabsf(pair.y)));
    const int exponent = max(__float_as_int(largest) >> 23, 15) - 14;  // Puts the largest just under 2^15.
    const float shrink = __int_as_float((254 - exponent) << 23);
    to.scales[threadIdx.x] = __int_as_float(exponent << 23);
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      Vector<__half>::from([&](int i) {
        const float2 pair = state.pairs[4 * part + i / 2];
        return (i % 2 == 0 ? pair.x : pair.y) * shrink;
      }).store(&to.halves[part][threadIdx.x]);
    }
  }

  __device__ void load(const PackedState& from) {
    scale = from.scales[threadIdx.x];
#pragma unroll
    for (int part = 0; part < 4; ++part) halves[part] = Vector<__half>::load(&from.halves[part][threadIdx.x]);
  }

  __device__ Fragment<64> unpacked() const {
    return Fragment<64>::from([&](int i) { return unpack_pair<__half>(halves[i / 4].words[i % 4]) * scale; });
  }
};

// U^T = (S^T A^T + V^T strict(A K^T)^T) inverse^T. Its column t is a^T S at token t. `state` is rounded.
template <int kSize>
__device__ Square solve(const Fragment<kSize>& state, const Square& v, const Slot<kSize>& slot) {
  Square halves[2], u;  // Two chains of dependent products, each half as long.
  add_product_transposed(halves[0], v, slot.triangles.ak);
#pragma unroll
  for (int part = 0; part < kSize / 16; ++part) {
    add_product_transposed(halves[1 - part % 2], Square::from([&](int i) { return state.pairs[4 * part + i]; }), slot.a,
                           16 * part);
  }
  const Square x = Square::from([&](int i) { return halves[0].pairs[i] + halves[1].pairs[i]; });
  add_product_transposed(u, x.rounded(), slot.triangles.inverse);
  return u.rounded();
}

// The rest serves stepwise chunks. A `Values` is a number for each of this lane's two value columns.
struct Values {
  float of[2];
};

template <int kSize>
__device__ Values values_at(const Bf16Tile<kSize>& tile, int token) {
  return {{tile.at(token, first_value() + lane_row()), tile.at(token, first_value() + lane_row() + 8)}};
}

template <int kSize>
__device__ void write_values(Values values, void* tensor, int64_t row) {
  Bf16* to = static_cast<Bf16*>(tensor) + row * kSize + first_value() + lane_row();
  if (lane_col() < 4) to[4 * lane_col()] = lane_col() == 0 ? values.of[0] : values.of[1];
}

// weights[token]^T S
template <int kSize>
__device__ Values project(const Fragment<kSize>& state, const Tile<kSize>& weights, int token) {
  float2 sums[2] = {};
#pragma unroll
  for (int i = 0; i < state.kPairs; ++i) sums[i % 2] = sums[i % 2] + state.pairs[i] * weights.pair(token, state.col(i));
  return {{lanes_sum(sums[0].x + sums[0].y, 4), lanes_sum(sums[1].x + sums[1].y, 4)}};
}

template <int kSize>
__device__ float2 advanced_pair(const Fragment<kSize>& state, int i, const Slot<kSize>& slot, int token, Values sa,
                                Values v) {
  const int col = state.col(i);
  return state.pairs[i] * slot.step_decay.pair(token, col) + slot.b.pair(token, col) * sa.of[i % 2] +
         slot.k.pair(token, col) * v.of[i % 2];
}

template <int kSize>
__device__ void advance(Fragment<kSize>& state, const Slot<kSize>& slot, int token) {
  const Values sa = project(state, slot.a, token), v = values_at(slot.v, token);
#pragma unroll
  for (int i = 0; i < state.kPairs; ++i) state.pairs[i] = advanced_pair(state, i, slot, token, sa, v);
}

}  // namespace warpgauge::rwkv7
