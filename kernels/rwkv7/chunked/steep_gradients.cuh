// The gradients that sum over values, for a steep chunk: the joins of steep.cuh, undone from the last to the first.
//
// A half's whole decay scales the operands of the other half, so its tokens' dw gets the sum of those operands times
// their gradients. Nothing is subtracted, and so dw keeps its precision however small the decay makes it.
#pragma once

#include "rwkv7/chunked/exchange.cuh"
#include "rwkv7/chunked/gradient.cuh"
#include "rwkv7/chunked/key_squares.cuh"
#include "rwkv7/chunked/steep.cuh"

namespace warpgauge::rwkv7::chunked {

__device__ inline bool is_late(int half, int i, int odd) {
  return half == 1 ? odd != 0 : half == 8 ? i >= 2 : (lane_col() & half) != 0;
}

// For each token, `combine` over the tokens of the other half.
template <class Combine>
__device__ Square of_other_half(int half, const Square& values, Combine combine) {
  if (half == 1) return by_element([&](int i, int odd) { return element(values, i, 1 - odd); });
  float own[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) own[i] = lanes_reduce(combine(values.pairs[i].x, values.pairs[i].y), half / 2, combine);
  return Square::from([&](int i) {
    const float other = half == 8 ? own[i ^ 2] : __shfl_xor_sync(kAllLanes, own[i], half / 2);
    return float2{other, other};
  });
}

template <class S>
class SteepGradients {
 public:
  // The slot's tiles hold this warp's channels of the inputs again.
  __device__ SteepGradients(const Rwkv7Backward& p, BackwardSlot<S>& slot, const Exchange<S>& exchange,
                            const Scales& scales, const StateTerms& terms)
      : p_(p), slot_(slot), exchange_(exchange), scales_(scales), norms_(p.in, scales.e) {
    const int4 at = *reinterpret_cast<const int4*>(exchange.triangle_exponents);
    a_ = Sum(terms.a, at.x + scales.u(), at.y + scales.v()), r_ = Sum(terms.r, at.z + scales.u(), at.w + scales.v());
    b_ = Sum(terms.b, at.x + scales.dx(), at.z + scales.d_o());
    k_ = Sum(terms.k, at.y + scales.dx(), at.w + scales.d_o());
    decay_ = by_element([&](int i, int odd) { return decay_at(slot, first_key_, i, odd); });
#pragma unroll
    for (int level = 0; level < kLevels; ++level)
      other_decay_[level] = of_other_half(1 << level, decay_, [](float one, float other) { return one * other; });
    const float dots[] = {lanes_sum(terms.dots[0], 4), lanes_sum(terms.dots[1], 4)};
    dw_ = by_element(
        [&](int i, int) { return other_decay_[3].pairs[i % 2].x * other_decay_[3].pairs[i % 2 + 2].x * dots[i % 2]; });
  }

  __device__ void finish(const Chunk& chunk, const Band& band) {
    await_all_but_last_copies();
#pragma unroll
    for (int level = kLevels - 1; level >= 0; --level) undo_join(level);
    const Square first = input(slot_.a), second = input(slot_.b), r = input(slot_.r) * norms_.r;
    r_.sum = r_.sum * decay_;
    dw_ = dw_ + r * r_.sum * power_of_two(r_.unit + scales_.d_o());
    const Op unit_r = Op::from(r), unit_b = Op::from(whole_b(first, second) * norms_.b),
             unit_k = Op::from(input(slot_.k) * norms_.k);
    add_level<Turn::none>(r_.sum, 0, unit_b, kDoU, r_.factors[0]),
        add_level<Turn::none>(r_.sum, 0, unit_k, kDoV, r_.factors[1]);
    add_level<Turn::transposed>(b_.sum, 0, unit_r, kDoU, b_.factors[1]);
    add_level<Turn::transposed>(k_.sum, 0, unit_r, kDoV, k_.factors[1]);

    const Square da = a_.times(scales_.to_da()), db = b_.times(scales_.to_db());
    const KeyResults results{.dw = dw_ * wide_power_of_two(scales_.to_dw()),
                             .dr = r_.times(scales_.to_dr()) * p_.in.scale,
                             .dk = k_.times(scales_.to_dk()),
                             .of_a_source = is_gated(p_.in) ? db * second - da : da,
                             .of_b_source = is_gated(p_.in) ? db * first : db};
    results.write(p_, chunk, band, lanes_, slot_);
  }

 private:
  using T = typename S::T;
  using Op = Operand<S::kParts>;
  static constexpr int kLevels = 4;

  // A gradient in the units of the larger of its two triangles, so that their products add to it as they are.
  struct Sum {
    static constexpr int kLeastUnit = -60;
    int unit;
    float factors[2];
    Square sum;

    Sum() = default;
    __device__ Sum(const Square& state_term, int one, int other)
        : unit(max(max(one, other), kLeastUnit)),
          factors{power_of_two(one - unit), power_of_two(other - unit)},
          sum(state_term * power_of_two(-unit)) {}
    __device__ Square times(int exponent) const { return sum * power_of_two(unit) * wide_power_of_two(exponent); }
  };

  template <class Tile>
  __device__ Square input(const Tile& tile) const {
    return input_square<T>(tile, lanes_, first_key_);
  }
  __device__ Square whole_b(const Square& first, const Square& second) const {
    return is_gated(p_.in) ? first * second : second;
  }

  // sum += operand times those entries of a triangle whose tokens meet as halves of this size.
  template <Turn kTurn>
  __device__ void add_level(Square& sum, int half, const Op& operand, TriangleGradient which, float factor) const {
    Op triangle = exchange_.triangles[which].template load<Side::right, kTurn>(lanes_) * factor;
    const uint32_t within = (meet_at(half, lane_row(), lane_col()) ? 0xffffU : 0) |
                            (meet_at(half, lane_row(), lane_col() + 1) ? 0xffff0000U : 0);
#pragma unroll
    for (int at = 0; at < 4 * S::kParts; ++at) {
      const bool is_within = at % 4 == 0 || at % 4 == 3;
      triangle.words[at / 4][at % 4] &= half == 8 ? (is_within ? 0 : ~0U) : (is_within ? within : 0);
    }
    add_product(sum, operand, triangle);
  }

  // At one level only A and R of the late halves matter, and B and K of the early ones. So they share two operands.
  __device__ void undo_join(int level) {
    const int half = 1 << level;
    const auto late_or_early = [&](const Square& late, const Square& early) {
      return by_element(
          [&](int i, int odd) { return is_late(half, i, odd) ? element(late, i, odd) : element(early, i, odd); });
    };
    const auto both = [&](float late, float early) {
      return by_element([&](int i, int odd) { return is_late(half, i, odd) ? late : early; });
    };
    const Square to_middle = by_element([&](int i, int odd) {
      float decay = 1;
#pragma unroll
      for (int below = 0; below < level; ++below) {
        if (is_late(1 << below, i, odd) == is_late(half, i, odd)) decay *= element(other_decay_[below], i, odd);
      }
      return decay;
    });
    const Square first = input(slot_.a);
    const Square ak = late_or_early(first, input(slot_.k)) * both(norms_.a, norms_.k) * to_middle;
    const Square rb =
        late_or_early(input(slot_.r) * decay_, whole_b(first, input(slot_.b))) * both(norms_.r, norms_.b) * to_middle;

    const Square& other = other_decay_[level];
    a_.sum = late_or_early(a_.sum * other, a_.sum), r_.sum = late_or_early(r_.sum * other, r_.sum);
    b_.sum = late_or_early(b_.sum, b_.sum * other), k_.sum = late_or_early(k_.sum, k_.sum * other);
    const Square through = ak * late_or_early(a_.sum, k_.sum) *
                               both(power_of_two(a_.unit + scales_.dx()), power_of_two(k_.unit + scales_.v())) +
                           rb * late_or_early(r_.sum, b_.sum) *
                               both(power_of_two(r_.unit + scales_.d_o()), power_of_two(b_.unit + scales_.u()));
    dw_ = dw_ + of_other_half(half, through, [](float one, float other) { return one + other; });

    const Op a_or_k = Op::from(ak), r_or_b = Op::from(rb);
    add_level<Turn::none>(a_.sum, half, r_or_b, kDxU, a_.factors[0]),
        add_level<Turn::none>(a_.sum, half, a_or_k, kDxV, a_.factors[1]);
    add_level<Turn::none>(r_.sum, half, r_or_b, kDoU, r_.factors[0]),
        add_level<Turn::none>(r_.sum, half, a_or_k, kDoV, r_.factors[1]);
    add_level<Turn::transposed>(b_.sum, half, a_or_k, kDxU, b_.factors[0]);
    add_level<Turn::transposed>(b_.sum, half, r_or_b, kDoU, b_.factors[1]);
    add_level<Turn::transposed>(k_.sum, half, a_or_k, kDxV, k_.factors[0]);
    add_level<Turn::transposed>(k_.sum, half, r_or_b, kDoV, k_.factors[1]);
  }

  const Rwkv7Backward& p_;
  BackwardSlot<S>& slot_;
  const Exchange<S>& exchange_;
  const Scales scales_;
  const Norms norms_;
  const Lanes lanes_;
  const int first_key_ = S::first_value();
  Sum a_, r_, b_, k_;
  Square dw_, decay_;
  Square other_decay_[kLevels];  // The whole decay of the other half.
};

}  // namespace warpgauge::rwkv7::chunked
