// The operands and triangles of a steep chunk, with no factor above 1.
//
// Two tokens first fall into one aligned block of 2, 4, 8 or 16 as members of its two halves. The decay between them is
// then that from the earlier token to the middle, times that from the middle to the later. So a product of operands
// that are decayed within their halves gives all entries of that level. Joining two halves multiplies each one's
// operands by the other's whole decay, and the last join leaves the operands that meet the state.
#pragma once

#include "rwkv7/chunked/range_test.cuh"
#include "rwkv7/chunked/slot.cuh"

namespace warpgauge::rwkv7::chunked {

// The powers of two that normalise the inputs, with the scale and the sign of a.
struct Norms {
  float a, r, b, k;

  __device__ Norms(const Rwkv7Inputs& in, const Exponents& e)
      : a((is_gated(in) ? -1 : 1) * factor(kShrinkingShift, e.a)),
        r(in.scale * factor(kShrinkingShift, e.r)),
        b(factor(kGrowingShift, e.b)),
        k(factor(kGrowingShift, e.k)) {}

 private:
  __device__ static float factor(int shift, int exponent) {
    return exponent == kZeroExponent ? 0 : power_of_two(shift - exponent);
  }
};

// Whether two tokens of a half chunk first meet as members of halves of this size, or for 0 are the same.
__device__ inline bool meet_at(int half, int one, int other) {
  return half == 0 ? one == other : ((one ^ other) & -half) == half;
}

// A B^T, A K^T, R B^T and R K^T. Only the entries on and below the diagonal mean anything.
struct Products {
  Square ab, ak, rb, rk;
};

template <class S>
class SteepFold {
 public:
  // Converts 16 channels in place, and returns their whole decay. `w` is (token, channel).
  template <class Target>
  __device__ Square fold(Target& slot, const Lanes& lanes, int first_col, const Square& w, const Norms& norms,
                         bool gated) {
    const auto input = [&](const auto& tile) {
      return tile.template load<Side::left, Turn::none, 1>(lanes, first_col);
    };
    const auto scaled = [](const Operand<1>& raw, float factor) {
      return Square::from([&](int i) { return unpack_scaled<T>(raw.words[0][i], factor); });
    };
    Square a = input(slot.a).template values<T>(), r = input(slot.r).template values<T>() * norms.r,
           b = scaled(input(slot.b), norms.b), k = scaled(input(slot.k), norms.k);
    if (gated) b = b * a;
    a = a * norms.a;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto add_dot = [&](float& sum, float2 other) {
        sum = fmaf(r.pairs[i].x, other.x, fmaf(r.pairs[i].y, other.y, sum));
      };
      add_dot(diagonal_[i % 2].x, b.pairs[i]), add_dot(diagonal_[i % 2].y, k.pairs[i]);
    }
    Square whole = Square::from([&](int i) { return float2{fast_exp(w.pairs[i].x), fast_exp(w.pairs[i].y)}; });
    if constexpr (Target::kKeepsDecay) {
#pragma unroll
      for (int i = 0; i < 4; ++i) slot.decay.store_pair(Square::row(i), first_col + Square::col(i), whole.pairs[i]);
    }
    r = r * whole;
    const auto join = [&](int i, bool is_late, float2 other) {
      if (is_late)
        a.pairs[i] = a.pairs[i] * other, r.pairs[i] = r.pairs[i] * other;
      else
        b.pairs[i] = b.pairs[i] * other, k.pairs[i] = k.pairs[i] * other;
    };
#pragma unroll
    for (int half = 1; half < kChunk / 2; half *= 2) {
#pragma unroll
      for (int late = 0; late < 2; ++late) add_level(half, late, product(stacked(r, a, late), stacked(b, k, late)));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 other{__shfl_xor_sync(kAllLanes, whole.pairs[i].x, 4 * half),
                           __shfl_xor_sync(kAllLanes, whole.pairs[i].y, 4 * half)};
        join(i, (lane_row() & half) != 0, other);
        whole.pairs[i] = whole.pairs[i] * other;
      }
    }
    add_product(across_, stacked(r, a, 1), stacked(b, k, 0));
#pragma unroll
    for (int i = 0; i < 4; ++i) join(i, i % 2 == 1, whole.pairs[i ^ 1]);
    __syncwarp();
    slot.a.store(lanes, first_col, Op::from(a)), slot.r.store(lanes, first_col, Op::from(r));
    slot.b.store(lanes, first_col, Op::from(b)), slot.k.store(lanes, first_col, Op::from(k));
    return Square::from([&](int i) { return whole.pairs[i] * whole.pairs[i ^ 1]; });
  }

  __device__ Products products() const {
    const auto whole = [&](int quarter) {
      return Square{{within(0, quarter), across_.pairs[quarter], {}, within(1, quarter)}};
    };
    return {.ab = whole(1), .ak = whole(3), .rb = whole(0), .rk = whole(2)};
  }

 private:
  using T = typename S::T;
  using Op = Operand<S::kParts>;

  // One half of the tokens of two operands.
  __device__ static Op stacked(const Square& top, const Square& bottom, int late) {
    return Op::from({{top.pairs[late], bottom.pairs[late], top.pairs[late + 2], bottom.pairs[late + 2]}});
  }

  // Only entries below the diagonal matter, and those of neighbours lie in even columns.
  __device__ void add_level(int half, int late, const Square& level) {
    const bool takes_x = meet_at(half, lane_row(), lane_col()), takes_y = meet_at(half, lane_row(), lane_col() + 1);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (takes_x) within_[late].pairs[i].x += level.pairs[i].x;
      if (takes_y && half > 1) within_[late].pairs[i].y += level.pairs[i].y;
    }
  }

  // With the diagonal, which A's products do not have.
  __device__ float2 within(int late, int quarter) const {
    const float2 pair = within_[late].pairs[quarter];
    if (quarter % 2 == 1) return pair;
    const float own = lanes_sum(quarter == 0 ? diagonal_[late].x : diagonal_[late].y, 4);
    return {lane_row() == lane_col() ? own : pair.x, lane_row() == lane_col() + 1 ? own : pair.y};
  }

  // R above A, times B beside K: within each half of the chunk, and from the early half to the late.
  Square within_[2], across_;
  float2 diagonal_[2] = {};  // This lane's share of r b and r k, for its token in each half.
};

struct SteepChunk {
  Products products;
  bool grows;  // Some w is positive, or NaN.
  bool first_token_lasts;
};

// Converts a slot in place, and leaves the whole decay in `late_decay`.
template <class S, class Target>
__device__ SteepChunk fold_steep(const Rwkv7Inputs& in, Target& slot, const Lanes& lanes, const Norms& norms,
                                 bool has_values) {
  const bool fp32_w = in.fp32_w, gated = is_gated(in);
  const int keys = in.key_dim;
  SteepFold<S> steep;
  bool grows = false, lasts = false, first_token_lasts = false;
#pragma unroll 1
  for (int col = 0; col < S::kSize; col += kChunk) {
    const auto wide_pair = [&](int i) { return slot.w.floats_at(Square::row(i), col + Square::col(i)); };
    const Square w = fp32_w ? Square::from(wide_pair)
                            : slot.w.template load<Side::left>(lanes, col).template values<typename S::T>();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      grows |= !(w.pairs[i].x <= 0 && w.pairs[i].y <= 0);
      if (Target::kForBackward && i % 2 == 0)
        first_token_lasts |= col + Square::col(i) < keys && fmaxf(w.pairs[i].x, w.pairs[i].y) >= kStrongestFirstDecay;
    }
    const Square whole = steep.fold(slot, lanes, col, w, norms, gated);
    const float2 own = lane_row() == 0 ? whole.pairs[0] : whole.pairs[2];
    const int channel = col + lane_col() + 8 * lane_row();
    if (lane_row() < 2) slot.late_decay.pair(channel) = own;
    lasts |= lane_row() < 2 && channel < keys && fmaxf(own.x, own.y) >= kLeastLasting;
  }
  const bool wipes = !__any_sync(kAllLanes, lasts);
  if (lane_id() == 0) slot.wipes = wipes && has_values;
  __syncwarp();
  return {steep.products(), __any_sync(kAllLanes, grows) != 0,
          __any_sync(kAllLanes, first_token_lasts && lane_row() == 0) != 0};
}

}  // namespace warpgauge::rwkv7::chunked
