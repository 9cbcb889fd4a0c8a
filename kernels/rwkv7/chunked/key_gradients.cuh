// The gradients that sum over values, for one warp's 16 key channels:
//   dA = dX S^T + strict(dX U^T) B + strict(dX V^T) K         dR = dO S^T + lower(dO U^T) B + lower(dO V^T) K
//   dB = U dZ^T + strict(dX U^T)^T A + lower(dO U^T)^T R      dK = V dZ^T + strict(dX V^T)^T A + lower(dO V^T)^T R
// Each is summed in the units of its first term.
#pragma once

#include "rwkv7/chunked/onwards.cuh"
#include "rwkv7/chunked/steep_gradients.cuh"

namespace warpgauge::rwkv7::chunked {

// A warp fetches its channels of an input again, into its own columns of a tile that the team has finished with.
template <class Tile>
__device__ void start_key_copy(const Rwkv7Inputs& in, const void* tensor, const Chunk& chunk, int first_key, Tile& to) {
  const int token = lane_id() / 2, key = first_key + lane_id() % 2 * 8;
  const uint32_t piece = (chunk.first_row + token * chunk.row_step) * (in.key_dim / 8U) + key / 8U;
  copy_or_zero(shared_address(&to.data[0][token][key]), static_cast<const uint4*>(tensor) + piece,
               token < chunk.count && key < in.key_dim);
}

template <class S>
class KeyGradients {
 public:
  using T = typename S::T;
  using Op = Operand<S::kParts>;

  // The terms with S and dZ. The first four warps also form one triangle each.
  __device__ KeyGradients(Exchange<S>& exchange, const Lanes<S::kSize>& lanes, int warp)
      : exchange_(exchange), lanes_(lanes), warp_(warp) {
    Square triangle, dots;
    // Two blocks with two-part operands share a multiprocessor, and have no registers to load further ahead.
    [[maybe_unused]] constexpr int kAtOnce = S::kSize == 64 && S::kParts == 2 ? 2 : 4;
#pragma unroll kAtOnce
    for (int block = 0; block < S::kBlocks; ++block) {
      const Op state = right(exchange.state[block][warp]), dz = right(exchange.dz[block][warp]),
               dx = left(exchange.dx[block]), u = left(exchange.u[block]);
      const Operand<1> d_o = left(exchange.d_o[block]), v = left(exchange.v[block]);
      add_product(a_, dx, state);
      add_product(r_, d_o, state);
      add_product(b_, u, dz);
      add_product(k_, v, dz);
      add_product(dots, state, dz);
      if constexpr (S::kParts == 1) {
        if (S::kBlocks == 4 || warp < 4)
          add_product(triangle, either(warp < kDoU, dx, d_o), either(warp % 2 == 0, u, v));
      } else {
        if (warp == kDxU) add_product(triangle, dx, right(exchange.u[block]));
        if (warp == kDxV) add_product(triangle, dx, right(exchange.v[block]));
        if (warp == kDoU) add_product(triangle, d_o, right(exchange.u[block]));
        if (warp == kDoV) add_product(triangle, d_o, right(exchange.v[block]));
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half)
      last_g_[half] = {lane_row() == lane_col() ? dots.pairs[3 * half].x : 0,
                       lane_row() == lane_col() + 1 ? dots.pairs[3 * half].y : 0};
    if (S::kBlocks > 4 && warp >= 4) return;
    triangle = triangle.lower(warp < kDoU ? 1 : 0);
    const int exponent = max(exponent_of(warp_largest(triangle.largest())) - kTriangleTop, -100);
    exchange.triangles[warp].store(Op::from(triangle * power_of_two(-exponent)));
    if (lane_id() == 0) exchange.triangle_exponents[warp] = exponent;
  }

  __device__ StateTerms state_terms() const { return {a_, r_, b_, k_, {last_g_[0], last_g_[1]}}; }

  // Adds the triangles' terms once all four are there, and writes the five gradients of a mild chunk.
  __device__ void finish(const Rwkv7Backward& p, const BackwardSlot<S>& slot, const Scales& scales, const Chunk& chunk,
                         const Writer& writer) {
    const int first_key = warp_ * kChunk;
    // An operand times its gradient is the gradient of its exponent, g.
    const auto through = [&](const auto& tile, const Square& gradient) {
      return tile.template load<Side::left>(lanes_, first_key).values() * gradient;
    };
    const auto through_growth = [&] {
      return through(slot.b, b_) * power_of_two(scales.u()) + through(slot.k, k_) * power_of_two(scales.v());
    };
    const Square through_update = through_growth();
#pragma unroll
    for (int half = 0; half < 2; ++half)
      last_g_[half] = last_g_[half] + through_update.pairs[2 * half] + through_update.pairs[2 * half + 1];
    add_triangles(slot, scales);
    const Square through_a = through(slot.a, a_) * power_of_two(scales.dx());
    // w at a token enters g there and at every later token, and the last g also scales the whole new state. Both sides
    // of each triangle come from the same rounded operands, so the terms that must cancel do so to fp32's precision.
    const Square dg = through_a + through(slot.r, r_) * power_of_two(scales.d_o()) - through_growth();
    const Square dw = sums_onwards(dg, last_g_) - through_a;
    const Square true_dw = dw * wide_power_of_two(scales.to_dw());
    if (p.in.fp32_w)
      writer.write<float>(p.dw, chunk, true_dw);
    else
      writer.write<T>(p.dw, chunk, true_dw);

    const auto decay_at = [&](int lag) {
      return Square::from([&](int i) {
        return Square::row(i) < lag ? float2{1, 1} : slot.decay.pair(Square::row(i) - lag, first_key + Square::col(i));
      });
    };
    const Square decay = decay_at(0);
    const Square growth = Square::from([&](int i) {
      return float2{fast_reciprocal(decay.pairs[i].x), fast_reciprocal(decay.pairs[i].y)};
    });
    writer.write<T>(p.dr, chunk, r_ * decay * (p.in.scale * wide_power_of_two(scales.to_dr())));
    writer.write<T>(p.dk, chunk, k_ * growth * wide_power_of_two(scales.to_dk()));
    Square first = a_ * decay_at(1) * wide_power_of_two(scales.to_da());
    Square second = b_ * growth * wide_power_of_two(scales.to_db());
    if (is_gated(p.in)) {
      await_all_but_last_copies();
      first = second * slot.d_o.template load<Side::left>(lanes_, first_key).template values<T>() - first;
      second = second * slot.v.template load<Side::left>(lanes_, first_key).template values<T>();
    }
    writer.write<T>(a_source_gradient(p), chunk, first);
    writer.write<T>(b_source_gradient(p), chunk, second);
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

  __device__ void add_triangles(const BackwardSlot<S>& slot, const Scales& scales) {
    const auto by_token = [&](const auto& tile) {
      return tile.template load<Side::right, Turn::transposed>(lanes_, warp_ * kChunk);
    };
    const Op a = by_token(slot.a), r = by_token(slot.r), b = by_token(slot.b), k = by_token(slot.k);
#pragma unroll
    for (int which = 0; which < 4; ++which) {
      const bool of_a = which < kDoU, of_b = which % 2 == 0;
      const auto& triangle = exchange_.triangles[which];
      const int exponent = exchange_.triangle_exponents[which];
      Square &shrinking = of_a ? a_ : r_, &growing = of_b ? b_ : k_;
      shrinking = shrinking + product(triangle.template load<Side::left>(lanes_), of_b ? b : k) *
                                  power_of_two(exponent + (of_b ? scales.u() : scales.v()));
      growing = growing +
                product(left(triangle), of_a ? a : r) * power_of_two(exponent + (of_a ? scales.dx() : scales.d_o()));
    }
  }

  Exchange<S>& exchange_;
  const Lanes<S::kSize>& lanes_;
  const int warp_;
  Square a_, r_, b_, k_;
  float2 last_g_[2];  // Summed over the rows of lanes, the gradient of each channel's last g
};

}  // namespace warpgauge::rwkv7::chunked
