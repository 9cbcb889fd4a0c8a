// One token at a time in fp32, for chunks that failed the range test.
#pragma once

#include "rwkv7/chunked/tracer.cuh"

namespace warpgauge::rwkv7::chunked {

// Sums over the keys, of which a lane has a quarter.
struct Projection {
  float2 sums[2] = {};

  __device__ void add(const float2 (&pairs)[2], float2 weights) {
#pragma unroll
    for (int half = 0; half < 2; ++half) sums[half] = sums[half] + pairs[half] * weights;
  }
  __device__ Values total() const {
    return {{lanes_sum(sums[0].x + sums[0].y, 4), lanes_sum(sums[1].x + sums[1].y, 4)}};
  }
};

template <class S>
class Token {
 public:
  using T = typename S::T;

  // Two neighbouring channels of this token. Loads that nothing uses are dropped by the compiler.
  struct Keys {
    const Token& token;
    int first;  // Of the eight that the warp takes.

    __device__ int col() const { return first + lane_col(); }
    __device__ float2 of(const void* tensor) const { return unpack_pair<T>(*at<uint32_t>(tensor)); }
    __device__ float2 r() const { return of(token.in_.r); }  // Without the scale.
    __device__ float2 k() const { return of(token.in_.k); }
    __device__ float2 a() const { return of(a_source(token.in_)) * (is_gated(token.in_) ? -1 : 1); }
    __device__ float2 b() const {
      const float2 first_factor = of(a_source(token.in_));
      return of(b_source(token.in_)) * (is_gated(token.in_) ? first_factor : float2{1, 1});
    }
    __device__ float2 decay() const {
      const float2 w = token.in_.fp32_w ? *at<float2>(token.in_.w) : of(token.in_.w);
      return {fast_exp(w.x), fast_exp(w.y)};
    }

    template <class Pair>
    __device__ const Pair* at(const void* tensor) const {
      return static_cast<const Pair*>(tensor) + token.first_pair_ + first / 2;
    }
  };

  __device__ Token(const Rwkv7Inputs& in, int64_t row)
      : in_(in), row_(row), first_pair_((row * in.key_dim + lane_col()) / 2) {}

  // Of v or do. Null gives zeros.
  __device__ Values values(const void* tensor) const {
    const auto at = [&](int half) {
      const int value = S::first_value() + Square::row(half);
      return tensor != nullptr && value < in_.value_dim ? load_as<T>(tensor, row_ * in_.value_dim + value) : 0;
    };
    return {{at(0), at(1)}};
  }

  // Calls `visit(keys, pairs...)` with the two pairs of each state that belong to those keys.
  template <class Visit, class... States>
  __device__ void for_each_keys(Visit visit, States&... states) const {
#pragma unroll
    for (int at = 0; at < 2 * S::kBlocks; ++at) {
      if (8 * at >= in_.key_dim) break;
      visit(Keys{*this, 8 * at}, reinterpret_cast<float2(&)[2]>(states.blocks[at / 2].pairs[at % 2 * 2])...);
    }
  }

  // a^T S
  __device__ Values project_on_a(State<S>& state) const {
    Projection sa;
    for_each_keys([&](const Keys& keys, float2(&pairs)[2]) { sa.add(pairs, keys.a()); }, state);
    return sa.total();
  }

  __device__ static float2 advanced(float2 pair, const Keys& keys, float sa, float v) {
    return keys.b() * sa + (keys.k() * v + pair * keys.decay());
  }

  // Returns the terms of r^T S afterwards.
  __device__ Projection advance(State<S>& state, Values sa, Values v) const {
    Projection o;
    for_each_keys(
        [&](const Keys& keys, float2(&pairs)[2]) {
#pragma unroll
          for (int half = 0; half < 2; ++half) pairs[half] = advanced(pairs[half], keys, sa.of[half], v.of[half]);
          o.add(pairs, keys.r());
        },
        state);
    return o;
  }

  // To o or dv.
  __device__ void write(Values values, void* tensor) const {
    const int value = S::first_value() + lane_row() + 4 * lane_col();
    if (lane_col() < 4 && value < in_.value_dim)
      static_cast<T*>(tensor)[row_ * in_.value_dim + value] = values.of[lane_col() == 0 ? 0 : 1];
  }

 private:
  const Rwkv7Inputs& in_;
  int64_t row_, first_pair_;
};

// Takes the state through a chunk. Null `v` stands for zeros, and null `o` is not written.
template <class S>
WARPGAUGE_APART void advance_tokens(const Rwkv7Inputs& in, const void* v, void* o, Chunk chunk, Tracer<S> tracer,
                                    State<S>& state_in_memory) {
  State<S> state = state_in_memory;
  state.set_shift(0);
#pragma unroll 1
  for (int index = 0; index < chunk.count; ++index) {
    const Token<S> token(in, chunk.row(index));
    const Values sa = token.project_on_a(state), output = token.advance(state, sa, token.values(v)).total();
    if (tracer.exists() && lane_col() == 0) tracer.write(index, sa);
    if (o != nullptr) token.write(output * in.scale, o);
  }
  state_in_memory = state;
}

}  // namespace warpgauge::rwkv7::chunked
