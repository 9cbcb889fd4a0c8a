// One token at a time in fp32, for chunks that failed the range test. The slot holds the inputs as they landed.
#pragma once

#include "rwkv7/chunked/state.cuh"

namespace warpgauge::rwkv7::chunked {

// A number for each of this lane's two value columns.
struct Values {
  float of[2];

  __device__ Values operator*(float factor) const { return {{of[0] * factor, of[1] * factor}}; }
};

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

// `Gated` says whether the inputs are kk and a. It is a bool, or a constant where speed matters.
template <class S, class Gated>
class Token {
 public:
  using T = typename S::T;
  using KeyTile = Tile<S::kSize, S::kParts>;

  // Two neighbouring channels of this token. Loads that nothing uses are dropped by the compiler.
  struct Keys {
    const Token& token;
    int col;

    __device__ float2 of(const KeyTile& tile) const {
      return unpack_pair<T>(*reinterpret_cast<const uint32_t*>(&tile.data[0][token.index_][col]));
    }
    __device__ float2 r() const { return of(token.slot_.r); }  // Without the scale.
    __device__ float2 k() const { return of(token.slot_.k); }
    __device__ float2 unsigned_a() const { return of(token.slot_.a); }
    __device__ float2 b() const { return token.gated_ ? of(token.slot_.a) * of(token.slot_.b) : of(token.slot_.b); }
    __device__ float2 decay() const { return token.slot_.step_decay.pair(token.index_, col); }
  };

  __device__ Token(const Slot<S>& slot, int index, Gated gated) : slot_(slot), index_(index), gated_(gated) {}

  __device__ float sign_of_a() const { return gated_ ? -1 : 1; }

  __device__ Values values(const Tile<S::kSize, 1>& tile) const {
    const auto at = [&](int half) -> float {
      return bit_cast<T>(tile.data[0][index_][S::first_value() + Square::row(half)]);
    };
    return {{at(0), at(1)}};
  }

  // Calls `visit(keys, pairs...)` with the two pairs of each state that belong to those keys.
  template <class Visit, class... States>
  __device__ void for_each_keys(Visit visit, States&... states) const {
#pragma unroll
    for (int at = 0; at < 2 * S::kBlocks; ++at) {
      visit(Keys{*this, 8 * at + lane_col()},
            reinterpret_cast<float2(&)[2]>(states.blocks[at / 2].pairs[at % 2 * 2])...);
    }
  }

  // a^T S
  __device__ Values project_on_a(State<S>& state) const {
    Projection sa;
    for_each_keys([&](const Keys& keys, float2(&pairs)[2]) { sa.add(pairs, keys.unsigned_a()); }, state);
    return sa.total() * sign_of_a();
  }

  __device__ static float2 advanced(float2 pair, const Keys& keys, float sa, float v) {
    return keys.b() * sa + (keys.k() * v + pair * keys.decay());
  }

  // Returns the terms of r^T S afterwards.
  __device__ Projection advance(State<S>& state, Values v) const {
    const Values sa = project_on_a(state);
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

  __device__ static void write(Values values, void* tensor, int64_t row, int width) {
    const int value = S::first_value() + lane_row() + 4 * lane_col();
    if (lane_col() < 4 && value < width)
      static_cast<T*>(tensor)[row * width + value] = values.of[lane_col() == 0 ? 0 : 1];
  }

 private:
  const Slot<S>& slot_;
  int index_;
  Gated gated_;
};

// Calls `body` with whether the inputs are kk and a as a constant.
template <class Body>
__device__ void with_form(const Rwkv7Inputs& in, Body body) {
  if (is_gated(in))
    body(std::true_type());
  else
    body(std::false_type());
}

}  // namespace warpgauge::rwkv7::chunked
