// Takes the gradient of the state, G, back through a chunk. With Z the state before its final decay and X = inverse^-1
// U:
//   dZ = diag(exp(g_last)) G      dU = B dZ + lower(R B^T)^T dO      dX = inverse^T dU      G <- dZ + R^T dO + A^T dX
//   dV = K dZ + lower(R K^T)^T dO + strict(A K^T)^T dX
// In a steep chunk B has that decay already, so dZ is G itself, which decays afterwards.
#pragma once

#include "rwkv7/chunked/band.cuh"
#include "rwkv7/chunked/stepwise.cuh"

namespace warpgauge::rwkv7::chunked {

// The larger of G and what a chunk adds to it is kept just below 2^14, since the decay may shrink dZ by 2^15.
inline constexpr int kGradientTop = 13;
// G is held this much above its operand, so that the quiet elements of dO and dX still reach it.
inline constexpr int kHeldAbove = 6;
inline constexpr float kHeldToOperand = 1.0F / (1 << kHeldAbove);
inline constexpr int kValueShift = 4;  // V and dO beyond their normalised values

// The shift of the operand. That in use stays while it is no more than three too low.
__device__ inline int gradient_shift_for(int exponent, const Exponents& e, int held_shift) {
  const int shift = held_shift - kHeldAbove;
  const int highest = min(kGradientTop - max(exponent, added_to_gradient(e)), kLargestShift);
  return shift <= highest && shift >= highest - 3 ? shift : highest - 1;
}

// The powers of two that make dX and dO add to the operand of G, when multiplied by A and R.
__device__ inline int dx_coupling(const Exponents& e) { return e.a + e.b; }
__device__ inline int do_coupling(const Exponents& e, int gradient_shift) {
  return gradient_shift + e.r + e.d_o - kShrinkingShift - kValueShift;
}

// A chunk's powers of two. A coupling is what an operand lacks to add to the state or to its gradient.
struct Scales {
  Exponents e;
  int state_shift, gradient_shift;

  __device__ int dx() const { return dx_coupling(e); }
  __device__ int d_o() const { return do_coupling(e, gradient_shift); }
  __device__ int u() const { return e.a + e.b - kGrowingShift - kSolvedShift; }
  __device__ int v() const { return state_shift + e.k + e.v - kGrowingShift - kValueShift; }

  // The exponents that bring the gradients that sum over values to true units.
  __device__ int to_dw() const { return -state_shift - gradient_shift; }
  __device__ int to_da() const { return e.b + kShrinkingShift + to_dw(); }
  __device__ int to_db() const { return e.a - kSolvedShift + to_dw(); }
  __device__ int to_dr() const { return e.d_o - kValueShift - state_shift; }
  __device__ int to_dk() const { return e.v - kValueShift - gradient_shift; }
};

template <class S>
struct Carry {
  using Op = Operand<S::kParts>;
  Operand<1> d_o, coupled_d_o;  // (value, token)
  Op dx, coupled_dx;

  // `shift` is from gradient_shift_for. Calls `see(block, operand)` for each block of dZ.
  template <class See>
  __device__ Carry(State<S>& gradient, int shift, const CarrySlot<S>& slot, const Exponents& e, bool steep,
                   const Lanes& lanes, See see) {
    gradient.follow_shift(shift + kHeldAbove);
    d_o = scaled_values<typename S::T>(slot.d_o.template load<Side::left, Turn::transposed>(lanes, S::first_value()),
                                       kValueShift - e.d_o);
    coupled_d_o = d_o * power_of_two(do_coupling(e, shift) + kHeldAbove);
    Square du = product(coupled_d_o * (kTriangleToProduct * kHeldToOperand),
                        slot.triangles.rb.template load<Side::right, Turn::transposed>(lanes));
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block) {
      slot.late_decay.scale(gradient.blocks[block], block * kChunk);
      const Op dz = Op::from(gradient.blocks[block] * kHeldToOperand);
      add_product(du, dz, slot.b.template load<Side::right>(lanes, block * kChunk));
      see(block, dz);
    }
    if (steep) gradient.scale(slot.triangles.early_decay);
    // dX has the shift of G, less 14 and b's exponent.
    const Square solved = product(Op::from(du * power_of_two(-kShrinkingShift - kGrowingShift)),
                                  slot.triangles.inverse.template load<Side::right, Turn::transposed>(lanes));
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block)
      add_product(gradient.blocks[block], coupled_d_o,
                  slot.r.template load<Side::right, Turn::transposed>(lanes, block * kChunk));
    dx = Op::from(solved);
    coupled_dx = dx * power_of_two(dx_coupling(e) + kHeldAbove);
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block)
      add_product(gradient.blocks[block], coupled_dx,
                  slot.a.template load<Side::right, Turn::transposed>(lanes, block * kChunk));
  }

  // `from_state` is K dZ.
  __device__ void write_dv(const Rwkv7Backward& p, const Chunk& chunk, CarrySlot<S>& slot, const Exponents& e,
                           int shift, const Lanes& lanes, const Square& from_state) const {
    Square within = product(coupled_d_o, slot.triangles.rk.template load<Side::right, Turn::transposed>(lanes));
    add_product(within, coupled_dx, slot.triangles.ak.template load<Side::right, Turn::transposed>(lanes));
    const Square dv = from_state + within * (kTriangleToProduct * kHeldToOperand);
    Band(chunk.row_step, p.in.value_dim, S::first_value())
        .template write<typename S::T>(p.dv, chunk, dv * wide_power_of_two(e.k - kGrowingShift - shift), lanes,
                                       slot.d_o);
  }
};

// The first half of one token's step back: G += r do^T. Returns b^T G, the gradient of a^T S.
template <class S>
__device__ Values add_output_gradient(const Token<S>& token, State<S>& gradient, Values scaled_d_o) {
  Projection dsa;
  token.for_each_keys(
      [&](const auto& keys, float2(&pairs)[2]) {
#pragma unroll
        for (int half = 0; half < 2; ++half) pairs[half] = pairs[half] + keys.r() * scaled_d_o.of[half];
        dsa.add(pairs, keys.b());
      },
      gradient);
  return dsa.total();
}

// The second half: G <- diag(exp(w)) G + a dsa^T
template <class S>
__device__ void undo_transition(const Token<S>& token, State<S>& gradient, Values dsa) {
  token.for_each_keys(
      [&](const auto& keys, float2(&pairs)[2]) {
#pragma unroll
        for (int half = 0; half < 2; ++half) pairs[half] = pairs[half] * keys.decay() + keys.a() * dsa.of[half];
      },
      gradient);
}

// Through a stepwise chunk. With a tracer it also writes dv.
template <class S>
WARPGAUGE_APART void carry_tokens_in_memory(const Rwkv7Backward& p, bool has_d_o, Chunk chunk, Tracer<S> tracer,
                                            State<S>& gradient_in_memory) {
  State<S> gradient = gradient_in_memory;
  gradient.set_shift(0);
#pragma unroll 1
  for (int index = chunk.count - 1; index >= 0; --index) {
    const Token<S> token(p.in, chunk.row(index));
    const Values dsa = add_output_gradient(token, gradient, token.values(has_d_o ? p.d_o : nullptr) * p.in.scale);
    if (tracer.exists()) {
      Projection dv;
      token.for_each_keys([&](const auto& keys, float2(&pairs)[2]) { dv.add(pairs, keys.k()); }, gradient);
      token.write(dv.total(), p.dv);
      if (lane_col() == 0) tracer.write(index, dsa);
    }
    undo_transition(token, gradient, dsa);
  }
  gradient_in_memory = gradient;
}

template <class S>
__device__ void carry_tokens(const Rwkv7Backward& p, const Chunk& chunk, State<S>& gradient) {
  State<S> in_memory = gradient;
  carry_tokens_in_memory(p, true, chunk, {}, in_memory);
  gradient = in_memory;
}

}  // namespace warpgauge::rwkv7::chunked
