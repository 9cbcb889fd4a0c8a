// The gradients that sum over values, for one warp's 16 key channels:
//   dA = dX S^T + strict(dX U^T) B + strict(dX V^T) K         dR = dO S^T + lower(dO U^T) B + lower(dO V^T) K
//   dB = U dZ^T + strict(dX U^T)^T A + lower(dO U^T)^T R      dK = V dZ^T + strict(dX V^T)^T A + lower(dO V^T)^T R
// Each is summed in the units of its first term.
#pragma once

#include "rwkv7/chunked/steep_gradients.cuh"

namespace warpgauge::rwkv7::chunked {

// The sums along each row from every column to the last, plus the row's `shares` of all its lanes.
__device__ inline Square sums_onwards(const Square& square, const float (&shares)[2]) {
  Square sums;
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const float2 early = square.pairs[row], late = square.pairs[row + 2];
    float2 totals{early.x + early.y, late.x + late.y}, later{};
    float shared = shares[row];
#pragma unroll
    for (int bit = 1; bit < 4; bit *= 2) {
      const float2 others{__shfl_xor_sync(kAllLanes, totals.x, bit), __shfl_xor_sync(kAllLanes, totals.y, bit)};
      if ((lane_id() & bit) == 0) later = later + others;
      totals = totals + others, shared += __shfl_xor_sync(kAllLanes, shared, bit);
    }
    const auto from = [](float2 pair, float after) { return float2{pair.x + (pair.y + after), pair.y + after}; };
    sums.pairs[row] = from(early, later.x + (totals.y + shared)), sums.pairs[row + 2] = from(late, later.y + shared);
  }
  return sums;
}

template <class S>
class KeyGradients {
 public:
  using T = typename S::T;
  using Op = Operand<S::kParts>;

  // The terms with S and dZ. The first four warps also form one triangle each.
  __device__ KeyGradients(Exchange<S>& exchange, const Lanes& lanes, int warp)
      : exchange_(exchange), lanes_(lanes), warp_(warp) {
    Square triangle, dots;
    const bool of_dx = warp % 4 < kDoU, of_u = warp % 2 == 0;
    // Two blocks with two-part operands share a multiprocessor, and have no registers to load further ahead.
    [[maybe_unused]] constexpr int kAtOnce = S::kSize == 64 && S::kParts == 2 ? 2 : 4;
#pragma unroll kAtOnce
    for (int block = 0; block < S::kBlocks; ++block) {
      const Op state = left(exchange.state[block][warp]), dz = left(exchange.dz[block][warp]),
               dx = right(exchange.dx[block]), u = right(exchange.u[block]);
      const Operand<1> d_o = right(exchange.d_o[block]), v = right(exchange.v[block]);
      add_product(a_, state, dx);
      add_product(r_, state, d_o);
      add_product(b_, dz, u);
      add_product(k_, dz, v);
      add_product(dots, state, dz);
      // Each warp has one triangle. Its operands cost least by their addresses, by selects or by a branch.
      if constexpr (S::kParts == 1 && S::kBlocks == 4) {
        add_product(triangle, left((of_dx ? exchange.dx : exchange.d_o)[block]),
                    right((of_u ? exchange.u : exchange.v)[block]));
      } else if constexpr (S::kParts == 1) {
        // The other warps repeat it, which takes less than a branch.
        add_product(triangle, either(of_dx, dx, d_o), either(of_u, u, v));
      } else {
        if (warp == kDxU) add_product(triangle, left(exchange.dx[block]), u);
        if (warp == kDxV) add_product(triangle, left(exchange.dx[block]), v);
        if (warp == kDoU) add_product(triangle, left(exchange.d_o[block]), u);
        if (warp == kDoV) add_product(triangle, left(exchange.d_o[block]), v);
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float2 pair = dots.pairs[3 * half];
      last_g_[half] = lane_row() == lane_col() ? pair.x : lane_row() == lane_col() + 1 ? pair.y : 0;
    }
    if (S::kBlocks > 4 && warp >= 4) return;
    triangle = triangle.lower(of_dx ? 1 : 0);
    const int exponent = max(exponent_of(warp_largest(triangle.largest())) - kTriangleTop, -100);
    exchange.triangles[warp].store(lanes, Op::from(triangle * power_of_two(-exponent)));
    if (lane_id() == 0) exchange.triangle_exponents[warp] = exponent;
  }

  __device__ StateTerms state_terms() const { return {a_, r_, b_, k_, {last_g_[0], last_g_[1]}}; }

  // Adds the triangles' terms once all four are there, and writes the five gradients of a mild chunk.
  __device__ void finish(const Rwkv7Backward& p, BackwardSlot<S>& slot, const Scales& scales, const Chunk& chunk,
                         const Band& band) {
    const Op a = own(slot.a), r = own(slot.r), b = own(slot.b), k = own(slot.k);
    // An operand times its gradient is the gradient of its exponent, g.
    const Square of_b = b.values() * power_of_two(scales.u()), of_k = k.values() * power_of_two(scales.v());
#pragma unroll
    for (int at = 0; at < 8; ++at) {
      const auto of = [&](const Square& square) { return element(square, at / 2, at % 2); };
      last_g_[at / 2 % 2] = fmaf(of(of_b), of(b_), fmaf(of(of_k), of(k_), last_g_[at / 2 % 2]));
    }
    add_triangles(a, r, b, k, scales);
    const Square through_a = a.values() * a_ * power_of_two(scales.dx());
    // w at a token enters g there and at every later token, and the last g also scales the whole new state. Both sides
    // of each triangle come from the same rounded operands, so the terms that must cancel do so to fp32's precision.
    const Square dg = through_a + r.values() * r_ * power_of_two(scales.d_o()) - of_b * b_ - of_k * k_;
    const Square dw = sums_onwards(dg, last_g_) - through_a;

    const int first_key = warp_ * kChunk;
    const Square decay = by_element([&](int i, int odd) { return decay_at(slot, first_key, i, odd); });
    const Square growth = by_element([&](int i, int odd) { return fast_reciprocal(element(decay, i, odd)); });
    const Square decay_before = Square::from([&](int i) {
      return float2{Square::col(i) == 0 ? 1 : decay_at(slot, first_key, i, -1), decay.pairs[i].x};
    });
    KeyResults results{.dw = dw * wide_power_of_two(scales.to_dw()),
                       .dr = r_ * decay * (p.in.scale * wide_power_of_two(scales.to_dr())),
                       .dk = k_ * growth * wide_power_of_two(scales.to_dk()),
                       .of_a_source = a_ * decay_before * wide_power_of_two(scales.to_da()),
                       .of_b_source = b_ * growth * wide_power_of_two(scales.to_db())};
    if (is_gated(p.in)) {
      await_all_but_last_copies();
      results.of_a_source = results.of_b_source * input_square<T>(slot.d_o, lanes_, first_key) - results.of_a_source;
      results.of_b_source = results.of_b_source * input_square<T>(slot.v, lanes_, first_key);
    }
    results.write(p, chunk, band, lanes_, slot);
  }

 private:
  static constexpr int kTriangleTop = 13;

  __device__ static Operand<1> either(bool first, const Operand<1>& one, const Operand<1>& other) {
    Operand<1> chosen;
#pragma unroll
    for (int i = 0; i < 4; ++i) chosen.words[0][i] = first ? one.words[0][i] : other.words[0][i];
    return chosen;
  }

  // Blocks are stored with values as rows, and here values are the inner index.
  template <int kParts>
  __device__ Operand<kParts> left(const Block<kParts>& block) const {
    return block.template load<Side::left, Turn::transposed>(lanes_);
  }
  template <int kParts>
  __device__ Operand<kParts> right(const Block<kParts>& block) const {
    return block.template load<Side::right, Turn::transposed>(lanes_);
  }
  template <int kParts>
  __device__ Operand<kParts> own(const Tile<S::kSize, kParts>& tile) const {
    return tile.template load<Side::left, Turn::transposed>(lanes_, warp_ * kChunk);
  }

  __device__ void add_triangles(const Op& a, const Op& r, const Op& b, const Op& k, const Scales& scales) {
#pragma unroll
    for (int which = 0; which < 4; ++which) {
      const bool of_a = which < kDoU, of_b = which % 2 == 0;
      const auto& triangle = exchange_.triangles[which];
      const int exponent = exchange_.triangle_exponents[which];
      Square &shrinking = of_a ? a_ : r_, &growing = of_b ? b_ : k_;
      shrinking = shrinking + product(of_b ? b : k, triangle.template load<Side::right>(lanes_)) *
                                  power_of_two(exponent + (of_b ? scales.u() : scales.v()));
      growing = growing +
                product(of_a ? a : r, right(triangle)) * power_of_two(exponent + (of_a ? scales.dx() : scales.d_o()));
    }
  }

  Exchange<S>& exchange_;
  const Lanes& lanes_;
  const int warp_;
  Square a_, r_, b_, k_;
  float last_g_[2];  // Summed over four lanes, the gradient of each channel's last g
};

}  // namespace warpgauge::rwkv7::chunked
