// A consumer warp of the forward kernel takes its columns of the state through the chunks. In the terms of slot.cuh:
//   U = inverse (A S + strict(A K^T) V)
//   O = R S + lower(R B^T) U + lower(R K^T) V
//   S <- diag(exp(g_last)) (S + B^T U + K^T V)
#pragma once

#include "rwkv7/chunked/band.cuh"
#include "rwkv7/chunked/range_test.cuh"
#include "rwkv7/chunked/stepwise.cuh"

namespace warpgauge::rwkv7::chunked {

struct Duties {
  bool has_values, writes_o;
  int saved_parts;  // Of checkpoints, or 0.
};

// Whether an outlier before this segment may have left its mark on the state that meets its first chunk.
template <class S>
__device__ bool starts_loud(const Ring<Slot<S>>& ring, State<S>& state) {
  ring.await_full();
  const Slot<S>& slot = ring.slot();
  const int added = added_to_state(slot.exponents);
  return slot.way != Way::stepwise && added > kZeroExponent / 2 && state.exponent() > added + kOutlierBits;
}

template <class S>
class Consumer {
 public:
  __device__ Consumer(const Rwkv7Forward& p, const Segment& segment, int first_chunk, Ring<Slot<S>> ring,
                      State<S>& state, Duties duties)
      : p_(p),
        state_(state),
        ring_(ring.own()),
        cursor_(segment.cursor(first_chunk)),
        band_(segment.head.row_step, p.in.value_dim, S::first_value()),
        checkpoints_(p.in, p.checkpoints.data, segment, first_chunk, duties.saved_parts),
        duties_(duties),
        left_(uniform(segment.chunks - first_chunk)),
        left_at_start_(segment.is_first() ? segment.chunks : -1) {
    if (!S::kIsWide) band_.pin();
  }

  __device__ int left() const { return left_; }
  __device__ Ring<Slot<S>> ring() const { return ring_; }

  // Until the first chunk that is not plain.
  __device__ __forceinline__ void take_plain_chunks() {
    const bool writes_o = duties_.writes_o, saves = duties_.saved_parts > 0;
    while (left_ > 0 && settle_shift(state_.exponent()).is_plain()) {
      if (saves && left_ != left_at_start_) {
        writes_o ? run_plain<true, true>(0) : run_plain<false, true>(0);
      } else {
        const int until_left = saves ? left_ - 1 : 0;
        writes_o ? run_plain<true, false>(until_left) : run_plain<false, false>(until_left);
        checkpoints_.advance(1);
      }
    }
  }

  __device__ __forceinline__ void take_any_chunks() {
    while (left_ > 0) {
      Slot<S>& slot = settle_shift(state_.exponent());
      const bool saves = duties_.saved_parts > 0 && left_ != left_at_start_;
      if (is_stepwise(slot))
        take_tokens(saves);
      else
        take_chunk<false>(slot, true, duties_.writes_o, saves);
      finish_chunk(true);
    }
  }

  // Until the first that must go token by token. `leave_traces()` comes before each chunk, and gives its Tracer.
  template <class Trace>
  __device__ __forceinline__ void take_wide_chunks(Trace leave_traces) {
    while (left_ > 0) {
      const Tracer<S> tracer = leave_traces();
      const float largest = state_.largest();
      if (largest == INFINITY) return;
      Slot<S>& slot = settle_shift(exponent_of(largest) - state_.shift);
      if (is_stepwise(slot)) return;
      take_chunk<false>(slot, true, duties_.writes_o, false, tracer);
      finish_chunk(false);
    }
  }

 private:
  using T = typename S::T;
  using Op = Operand<S::kParts>;

  // For the next chunk, whose slot it returns.
  __device__ Slot<S>& settle_shift(int exponent) {
    ring_.await_full();
    Slot<S>& slot = ring_.slot();
    const int added = slot.way == Way::stepwise ? kZeroExponent : added_to_state(slot.exponents);
    state_.follow_shift(state_.shift_for(max(exponent, added)));
    return slot;
  }

  __device__ bool is_stepwise(const Slot<S>& slot) const {
    return slot.way == Way::stepwise || slot.is_drowned_by(kUsualTop - state_.shift, added_to_state(slot.exponents));
  }

  // Starts at a chunk that the shift has just been settled for.
  template <bool kWritesO, bool kSaves>
  __device__ void run_plain(int until_left) {
    for (bool shift_is_settled = true; left_ > until_left; shift_is_settled = false) {
      ring_.await_full();
      if (!take_chunk<true>(ring_.slot(), shift_is_settled, kWritesO, kSaves)) return;
      finish_chunk(kSaves);
    }
  }

  __device__ void finish_chunk(bool saves) {
    ring_.release();
    ring_.advance();
    cursor_.advance(1);
    if (saves) checkpoints_.advance(1);
    --left_;
  }

  // Returns false, with the state unchanged, if a chunk is not plain after all, or the state has outgrown its shift.
  // Asking only halfway keeps both questions off the path that each chunk waits for.
  template <bool kPlain>
  __device__ __forceinline__ bool take_chunk(Slot<S>& slot, bool shift_is_settled, bool writes_o, bool saves,
                                             const Tracer<S>& tracer = {}) {
    const Exponents e = slot.exponents;
    const auto& triangles = slot.triangles;
    const Operand<1> raw_v = slot.v.template load<Side::left, Turn::transposed>(lanes_, band_.first_col());
    const Op ak = triangles.ak.template load<Side::right>(lanes_);
    // This keeps the compiler from putting those loads off until the state waits for them.
    if (!kPlain) __syncwarp();
    // V and U take the factors that K and B lack, so that their products add to the state as it is.
    const Operand<1> v = scaled_values<T>(raw_v, state_.shift + e.k - kGrowingShift);
    const Square from_values = product(v, ak) * (kTriangleToProduct * kProductToSolved);
    Square x, o;
    TopWatch watch;
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block) {
      const Op operand = Op::from(state_.blocks[block]);
      add_product(x, operand, slot.a.template load<Side::right>(lanes_, block * kChunk));
      if (writes_o) add_product(o, operand, slot.r.template load<Side::right>(lanes_, block * kChunk));
      if (saves) checkpoints_.store(block, operand);
      watch.see(operand);
    }
    const Square solved =
        product(Op::from(x * kProductToSolved + from_values), triangles.inverse.template load<Side::right>(lanes_));
    const bool is_unfit =
        !watch.is_in_window(added_to_state(e), state_.shift, !writes_o && !saves && !duties_.has_values) &
        !shift_is_settled;
    if (kPlain && (is_unfit | !slot.is_plain())) return false;
    if (!kPlain && slot.way == Way::steep) state_.scale(triangles.early_decay);
    if (saves) checkpoints_.store_shift(state_.shift);
    if (tracer.exists())
      tracer.write(solved * wide_power_of_two(e.a - kSolvedShift - state_.shift), cursor_.chunk().count);

    const Op u = Op::from(solved * power_of_two(e.a + e.b - kGrowingShift - kSolvedShift));
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block)
      add_product(state_.blocks[block], v, slot.k.template load<Side::right, Turn::transposed>(lanes_, block * kChunk));
    if (writes_o) {
      Square within = product(v, triangles.rk.template load<Side::right>(lanes_));
      add_product(within, u, triangles.rb.template load<Side::right>(lanes_));
      o = (o + within * kTriangleToProduct) * wide_power_of_two(e.r - kShrinkingShift - state_.shift);
    }
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block)
      add_product(state_.blocks[block], u, slot.b.template load<Side::right, Turn::transposed>(lanes_, block * kChunk));
    if (writes_o) band_.write<T>(p_.o, cursor_.chunk(), o, lanes_, slot.v);
    state_.scale(slot.late_decay);
    return true;
  }

  __device__ void take_tokens(bool saves) {
    if (saves) {
#pragma unroll
      for (int block = 0; block < S::kBlocks; ++block) checkpoints_.store(block, Op::from(state_.blocks[block]));
      checkpoints_.store_shift(state_.shift);
    }
    State<S> in_memory = state_;
    advance_tokens(p_.in, duties_.has_values ? p_.in.v : nullptr, duties_.writes_o ? p_.o : nullptr, cursor_.chunk(),
                   {}, in_memory);
    state_ = in_memory;
  }

  const Rwkv7Forward& p_;
  State<S>& state_;
  Ring<Slot<S>> ring_;
  Cursor cursor_;
  Band band_;
  Checkpoints<S> checkpoints_;
  const Lanes lanes_;
  const Duties duties_;
  int left_;
  const int left_at_start_;  // Of the sequence, where no checkpoint is saved.
};

template <class S>
WARPGAUGE_APART void take_the_rest(const Rwkv7Forward& p, Segment segment, int left, Ring<Slot<S>> ring, Duties duties,
                                   State<S>& state_in_memory) {
  __builtin_assume(__isShared(&p));
  State<S> state = state_in_memory.resumed();
  segment = uniform(segment);
  Consumer<S>(p, segment, segment.chunks - uniform(left), ring, state, uniform(duties)).take_any_chunks();
  state_in_memory = state;
}

}  // namespace warpgauge::rwkv7::chunked
