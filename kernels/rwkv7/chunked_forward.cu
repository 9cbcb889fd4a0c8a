// The recurrence 16 tokens at a time on tensor cores, for bf16 with K = V = 64 or 128. In the terms of chunk.cuh:
//   U = inverse (A S + strict(A K^T) V)
//   O = R S + lower(R B^T) U + lower(R K^T) V
//   S <- diag(exp(g_last)) (S + B^T U + K^T V)
//
// One block runs a head. Producer warps prepare chunks ahead, and each consumer warp keeps 16 columns of the state in
// its accumulators, so nothing but the inputs and o touches global memory.
#include <algorithm>

#include "rwkv7/chunk_state.cuh"

namespace warpgauge::rwkv7 {
namespace {

// At head size 128, more than four producers would leave too few registers.
template <int kSize>
constexpr int kMostSlots = kSize == 64 ? 7 : 4;
constexpr int kFewestSlots = 2;

template <bool kWritesO, int kSize>
__device__ void consume(const Rwkv7Forward& p, const Chunk<kSize>& chunk, const Slot<kSize>& slot,
                        Fragment<kSize>& state) {
  const Square v = transposed_block(slot.v, first_value());
  const Fragment<kSize> before = state.rounded();
  Square o;
  if (kWritesO) add_product_transposed(o, before, slot.r);
  const Square u = solve(before, v, slot);
  add_product(state, v, slot.k);
  add_product(state, u, slot.b);
  state.scale_columns(slot.total_decay);
  if (!kWritesO) return;
  add_product_transposed(o, v, slot.triangles.rk);
  add_product_transposed(o, u, slot.triangles.rb);
  write_transposed(o, chunk.template in<Bf16>(p.o) + first_value(), chunk.pitch(), chunk.count);
}

template <int kSize>
__device__ void consume_stepwise(const Rwkv7Forward& p, const Chunk<kSize>& chunk, const Slot<kSize>& slot,
                                 Fragment<kSize>& state, bool writes_o) {
#pragma unroll 1
  for (int token = 0; token < chunk.count; ++token) {
    advance(state, slot, token);
    if (writes_o) write_values<kSize>(project(state, slot.r, token), p.o, chunk.row(token));
  }
}

template <int kSize, class W>
__global__ void __launch_bounds__(kSize == 64 ? 512 : 384)
    chunked_kernel(const __grid_constant__ Rwkv7Forward p, int slot_count, int blocks_per_head) {
  Slot<kSize>* slots = dynamic_shared<Slot<kSize>>();
  const Head head(p.in, blockIdx.x / blocks_per_head);
  const Duty duty(blocks_per_head);
  Ring ring = Ring::open(slot_count, head, 2 * kSize);
  if (const int producer = uniform_warp_id() - kSize / 16; producer >= 0)
    return produce<W, kSize>(p.in, nullptr, head, ring, producer, slots);

  Fragment<kSize> state = load_state<kSize>(p.in.initial_state, head);
  for (; ring.running(); ring.advance()) {
    if constexpr (kSize == 64) {
      if (p.checkpoints.data != nullptr && duty.covers(ring.turn()))
        PackedPart::write(state,
                          static_cast<PackedState*>(p.checkpoints.data)[head.checkpoint(ring.turn() * kChunk, kChunk)]);
    }
    const Chunk<kSize> chunk(head, ring.turn());
    const Slot<kSize>& slot = slots[ring.slot];
    const bool writes_o = p.o != nullptr && duty.covers(ring.turn());
    ring.await_full();
    if (slot.stepwise)
      consume_stepwise(p, chunk, slot, state, writes_o);
    else if (!writes_o)
      consume<false>(p, chunk, slot, state);
    else
      consume<true>(p, chunk, slot, state);
    ring.release();
  }
  if (duty.first == 0) store_state(state, p.final_state, head);
}

// With more heads than multiprocessors, two blocks of four slots each keep the tensor cores busier than one of seven.
template <int kSize>
Status launch_sized(const Rwkv7Forward& args, Stream stream) {
  const int64_t heads = args.in.sequences * args.in.heads;
  const int fitting = (current_device().shared_bytes - 1024) / sizeof(Slot<kSize>);
  const int slots = std::min(fitting, heads > current_device().multiprocessors ? 4 : kMostSlots<kSize>);
  // In place, one block could overwrite the initial state before the other has read it.
  const bool in_place = args.final_state != nullptr && args.final_state == args.in.initial_state;
  const int blocks_per_head = in_place ? 1 : Duty::blocks_per_head(heads);
  const Grid grid{heads * blocks_per_head, 2 * kSize + slots * kWarp,
                  static_cast<int64_t>(slots * sizeof(Slot<kSize>))};
  return launch("chunked", args.in.fp32_w ? chunked_kernel<kSize, float> : chunked_kernel<kSize, Bf16>, grid, stream,
                args, slots, blocks_per_head);
}

}  // namespace

size_t chunked_forward_shared_bytes(int head_size) {
  return kFewestSlots * (head_size == 64 ? sizeof(Slot<64>) : sizeof(Slot<128>));
}

Status launch_chunked(const Rwkv7Forward& args, Stream stream) {
  return args.in.key_dim == 64 ? launch_sized<64>(args, stream) : launch_sized<128>(args, stream);
}

}  // namespace warpgauge::rwkv7
