// The recurrence 16 tokens at a time on tensor cores, for bf16 with K = V = 64 or 128. In the terms of chunk.cuh:
//   U = inverse (A S + strict(A K^T) V)
//   O = R S + lower(R B^T) U + lower(R K^T) V
//   S <- diag(exp(g_last)) (S + B^T U + K^T V)
//
// One block runs a head. Producer warps prepare chunks ahead, and each consumer warp keeps 16 columns of the state in
// its accumulators, so nothing but the inputs and o touches global memory.
#include "rwkv7/chunk_state.cuh"

namespace warpgauge::rwkv7 {
namespace {

// As many as let two blocks of head size 64 share an H100's multiprocessor, and one of 128 fit an A100's.
template <int kSize>
constexpr int kSlots = kSize == 64 ? 4 : 3;

template <int kSize>
using ForwardRing = Ring<kSlots<kSize>, 2 * kSize>;

template <int kSize>
__device__ void consume(const Rwkv7Forward& p, const Chunk<kSize>& chunk, const Slot<kSize>& slot,
                        Fragment<kSize>& state) {
  const Square v = transposed_block(slot.v, first_value());
  const Fragment<kSize> before = state.rounded();
  Square o;
  if (p.o != nullptr) add_product_transposed(o, before, slot.r);
  const Square u = solve(before, v, slot);
  add_product(state, v, slot.k);
  add_product(state, u, slot.b);
  state.scale_columns(slot.total_decay);
  if (p.o == nullptr) return;
  add_product_transposed(o, v, slot.triangles.rk);
  add_product_transposed(o, u, slot.triangles.rb);
  write_transposed(o, chunk.template in<Bf16>(p.o) + first_value(), chunk.pitch(), chunk.count);
}

template <int kSize>
__device__ void consume_stepwise(const Rwkv7Forward& p, const Chunk<kSize>& chunk, const Slot<kSize>& slot,
                                 Fragment<kSize>& state) {
#pragma unroll 1
  for (int token = 0; token < chunk.count; ++token) {
    advance(state, slot, token);
    if (p.o != nullptr) write_values<kSize>(project(state, slot.r, token), p.o, chunk.row(token));
  }
}

template <int kSize, bool kFp32W>
__global__ void __launch_bounds__(ForwardRing<kSize>::kThreads, kSize == 64 ? 2 : 1)
    chunked_kernel(const __grid_constant__ Rwkv7Forward p) {
  using Ring = ForwardRing<kSize>;
  Slot<kSize>* slots = dynamic_shared<Slot<kSize>>();
  const Head head(p.in, blockIdx.x);
  if (Ring::producer() >= 0)
    return produce<Ring, kSlots<kSize>, kSize, kFp32W>(p.in, nullptr, head, slots[Ring::producer()]);

  Fragment<kSize> state = load_state<kSize>(p.in.initial_state, head);
  const int turns = ceil_div(head.length, kChunk);
  for (int turn = 0; turn < turns; ++turn) {
    if constexpr (kSize == 64) {
      if (p.checkpoints.data != nullptr)
        PackedPart::write(state, static_cast<PackedState*>(p.checkpoints.data)[head.checkpoint(turn * kChunk, kChunk)]);
    }
    const Chunk<kSize> chunk(head, turn);
    const Slot<kSize>& slot = slots[turn % kSlots<kSize>];
    Ring::await_full(turn);
    if (slot.stepwise)
      consume_stepwise(p, chunk, slot, state);
    else
      consume(p, chunk, slot, state);
    Ring::release(turn, turns);
  }
  store_state(state, p.final_state, head);
}

template <int kSize>
Status launch_sized(const Rwkv7Forward& args, Stream stream) {
  const Grid grid{args.in.sequences * args.in.heads, ForwardRing<kSize>::kThreads, kSlots<kSize> * sizeof(Slot<kSize>)};
  return launch("chunked", args.in.fp32_w ? chunked_kernel<kSize, true> : chunked_kernel<kSize, false>, grid, stream,
                args);
}

}  // namespace

size_t chunked_forward_shared_bytes(int head_size) {
  return head_size == 64 ? kSlots<64> * sizeof(Slot<64>) : kSlots<128> * sizeof(Slot<128>);
}

Status launch_chunked(const Rwkv7Forward& args, Stream stream) {
  return args.in.key_dim == 64 ? launch_sized<64>(args, stream) : launch_sized<128>(args, stream);
}

}  // namespace warpgauge::rwkv7
