// What a team of the backward kernel's consumers does with a chunk.
//
// First each warp holds 16 value columns, as in the forward pass. It finds U again, carries the state's gradient back
// and writes dV (gradient.cuh). Then the warps exchange their operands, and each sums over all values for 16 key
// channels (key_gradients.cuh).
#pragma once

#include "rwkv7/chunked/key_gradients.cuh"
#include "rwkv7/chunked/stepwise_backward.cuh"

namespace warpgauge::rwkv7::chunked {

// The part that needs the later chunks. `shift` is from gradient_shift_for.
template <bool kPlain, class S>
__device__ void carry_back(const Rwkv7Backward& p, const Chunk& chunk, BackwardSlot<S>& slot, const Exponents& e,
                           int shift, const Lanes& lanes, State<S>& gradient, Exchange<S>& exchange) {
  Square dv;
  const Carry<S> carry(gradient, shift, slot, e, !kPlain && slot.way == Way::steep, lanes,
                       [&](int block, const Operand<S::kParts>& dz) {
                         add_product(dv, dz, slot.k.template load<Side::right>(lanes, block * kChunk));
                         exchange.dz[S::warp()][block].store(lanes, dz);
                       });
  exchange.d_o[S::warp()].store(lanes, carry.d_o);
  exchange.dx[S::warp()].store(lanes, carry.dx);
  carry.write_dv(p, chunk, slot, e, shift, lanes, dv);
}

// Puts the initial state where a checkpoint would land.
template <class S>
__device__ void land_initial_state(const Rwkv7Inputs& in, int head, const Lanes& lanes, Exchange<S>& exchange) {
  // Pinning keeps the addresses from being worked out before the loop over chunks, and held through it.
  const int keys = pinned(in.key_dim), values = pinned(in.value_dim);
  State<S> state;
  state.load(StateMemory::at(in.initial_state, DType::fp32, head, keys * values), keys, values);
  state.set_shift(state.shift_for(state.exponent()));
#pragma unroll
  for (int block = 0; block < S::kBlocks; ++block)
    exchange.state[S::warp()][block].store(lanes, Operand<S::kParts>::from(state.blocks[block]));
  if (lane_id() < S::kBlocks) exchange.state_shifts[lane_id()][S::warp()] = state.shift;
  exchange.sync();
}

// The parts that need a checkpoint. Of a segment's chunks, last to first, a team takes one in `teams`.
template <class S>
class Team {
 public:
  __device__ Team(const Rwkv7Backward& p, const Segment& segment, Exchange<S>& exchange, int first_turn, int teams)
      : p_(p),
        exchange_(exchange),
        warp_(S::kConfig == kRelayConfig ? pinned(S::warp()) : uniform_warp_id()),
        teams_(teams),
        first_with_checkpoint_(segment.is_first() ? 1 : 0),
        chunk_(segment.chunks - 1 - first_turn),
        cursor_(segment.cursor(chunk_)),
        checkpoints_(p.in, p.checkpoints.data, segment, chunk_ - teams) {}

  // Unless another Team has brought the present chunk's checkpoint under way.
  __device__ void start() {
    checkpoints_.advance(teams_);
    fetch_checkpoint(chunk_);
  }

  __device__ int turn(const Segment& segment) const { return segment.chunks - 1 - chunk_; }

  __device__ bool has_chunk() const { return chunk_ >= 0; }
  __device__ bool has_checkpoint() const { return chunk_ >= first_with_checkpoint_; }
  __device__ Chunk chunk() const { return cursor_.chunk(); }
  __device__ const Lanes& lanes() const { return lanes_; }
  __device__ void advance() {
    chunk_ -= teams_;
    cursor_.advance(-teams_);
  }

  // Returns the state's shift. Sums over values need one shift in all warps.
  __device__ int solve_again(const BackwardSlot<S>& slot, const Exponents& e) {
    await_copies();
    const int least_shift = __reduce_min_sync(kAllLanes, exchange_.state_shifts[warp_][lane_id() % S::kBlocks]);
    const Scales scales{e, min(least_shift, kHighestTop - added_to_state(e))};
    const Operand<1> v = scaled_values<typename S::T>(
        slot.v.template load<Side::left, Turn::transposed>(lanes_, warp_ * kChunk), kValueShift - e.v);
    exchange_.v[warp_].store(lanes_, v);
    Square x = product(v * power_of_two(scales.v()), slot.triangles.ak.template load<Side::right>(lanes_)) *
               kTriangleToProduct;
    const int change = scales.state_shift - own_state_shift();
    const bool is_shifted = __any_sync(kAllLanes, change != 0);
    // Loads cannot pass stores, so those come in batches.
    constexpr int kBatch = 4 / S::kParts;
#pragma unroll
    for (int first = 0; first < S::kBlocks; first += kBatch) {
      Op state[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        state[i] = checkpoint(first + i) * power_of_two(change);
        add_product(x, state[i], slot.a.template load<Side::right>(lanes_, (first + i) * kChunk));
      }
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (is_shifted) exchange_.state[warp_][first + i].store(lanes_, state[i]);
      }
    }
    exchange_.u[warp_].store(lanes_, Op::from(product(Op::from(x * kProductToSolved),
                                                      slot.triangles.inverse.template load<Side::right>(lanes_))));
    return scales.state_shift;
  }

  // Calls `after_reading` while the exchange is whole, once this warp has taken its operands.
  template <bool kPlain, class Then>
  __device__ void write_key_gradients(BackwardSlot<S>& slot, const Scales& scales, Then after_reading) {
    const Rwkv7Inputs& in = p_.in;
    const Band band(chunk().row_step, in.key_dim, warp_ * kChunk);
    const auto fetch = [&](const void* tensor, auto& tile) { band.start_copy(tensor, chunk(), tile); };
    // The gradients of kk and a need their values, and a steep chunk needs all four inputs.
    const bool steep = !kPlain && slot.way == Way::steep;
    if (is_gated(in) && !steep) {
      __syncwarp();
      fetch(in.kk, slot.v), fetch(in.a, slot.d_o);
    }
    exchange_.sync();
    if (steep) fetch(a_source(in), slot.a), fetch(in.r, slot.r), fetch(b_source(in), slot.b), fetch(in.k, slot.k);
    KeyGradients<S> keys(exchange_, lanes_, warp_);
    after_reading();
    exchange_.sync();
    commit_copies();
    fetch_checkpoint(chunk_ - teams_);
    commit_copies();
    if (steep) return SteepGradients<S>(p_, slot, exchange_, scales, keys.state_terms()).finish(chunk(), band);
    keys.finish(p_, slot, scales, chunk(), band);
  }

  // Writes all of a chunk's gradients token by token, and carries G back through it.
  __device__ void take_tokens(const Head& head, State<S>& gradient) {
    await_copies();
    Checkpoints<S> own = checkpoints_;
    own.advance(teams_);
    State<S> in_memory = gradient;
    take_tokens_back(p_, chunk(), has_checkpoint() ? -1 : head.index, own, in_memory, exchange_);
    gradient = in_memory;
    exchange_.sync();
    fetch_checkpoint(chunk_ - teams_);
  }

 private:
  using Op = Operand<S::kParts>;

  // The next one, into this warp's blocks of the exchange, once no warp reads them any more.
  __device__ void fetch_checkpoint(int chunk) {
    if (chunk < first_with_checkpoint_) return;
    const int warps_with_values = (p_.in.value_dim + kChunk - 1) / kChunk;
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block)
      checkpoints_.start_copy(block, warp_ < warps_with_values, exchange_.state[warp_][block]);
    if (lane_id() < S::kBlocks)
      checkpoints_.start_shift_copy(min(lane_id(), warps_with_values - 1), exchange_.state_shifts[warp_][lane_id()]);
    checkpoints_.advance(-teams_);
  }

  __device__ Op checkpoint(int block) const { return exchange_.state[warp_][block].template load<Side::left>(lanes_); }
  __device__ int own_state_shift() const { return exchange_.state_shifts[warp_][warp_]; }

  const Rwkv7Backward& p_;
  Exchange<S>& exchange_;
  const int warp_;  // Where warps branch on it, it must be known as uniform, or every warp issues all the branches.
  const int teams_;
  const int first_with_checkpoint_;
  int chunk_;
  Cursor cursor_;
  Checkpoints<S> checkpoints_;
  const Lanes lanes_;
};

}  // namespace warpgauge::rwkv7::chunked
