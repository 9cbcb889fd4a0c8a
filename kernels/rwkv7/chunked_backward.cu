// The gradients 16 tokens at a time on tensor cores, for bf16 with K = V = 64. In the terms of chunked_forward.cu, with
// Z the state before its final decay and X = inverse^-1 U:
//   dU = lower(R B^T)^T dO + B dZ        dX = inverse^T dU
//   dV = lower(R K^T)^T dO + strict(A K^T)^T dX + K dZ        dS = dZ + R^T dO + A^T dX
//   dA = dX S^T + strict(dX U^T) B + strict(dX V^T) K         dR = dO S^T + lower(dO U^T) B + lower(dO V^T) K
//   dB = U dZ^T + strict(dX U^T)^T A + lower(dO U^T)^T R      dK = V dZ^T + strict(dX V^T)^T A + lower(dO V^T)^T R
//
// The first two lines split by value column, like the forward pass. The last two sum over values, so the same four
// warps exchange their results and split those by key channel. Each chunk's S comes from a checkpoint.
#include "rwkv7/chunk_state.cuh"

namespace warpgauge::rwkv7 {
namespace {

constexpr int kSize = 64;
constexpr int kSlots = 3;
constexpr int kConsumers = kSize / 16;
using BackwardRing = Ring<kSlots, kConsumers * kWarp>;
using State = Fragment<kSize>;

struct Shared {
  BackwardSlot slots[kSlots];
  Tile<kSize> state[kConsumers], dz[kConsumers];  // (value, key)
  Tile<kSize> u, dx;                              // (token, value)
  union {
    Tile<16> d_triangles[4];                       // Of AB, AK, RB and RK.
    float partial[kConsumers][kGradients][kSize];  // Of one token, if stepwise.
  };
};

__device__ int first_key() { return 16 * warp_id(); }

__device__ void step_values(const Rwkv7Backward& p, const Chunk<kSize>& chunk, const BackwardSlot& slot,
                            const State& state, State& gradient, Shared& shared) {
  const Triangles& triangles = slot.triangles;
  const Square d_o = transposed_block(slot.d_o, first_value());
  gradient.scale_columns(slot.total_decay);
  const State dz = gradient.rounded();
  Square du, dx, dv;
  add_product(du, d_o, triangles.rb);
  add_product_transposed(du, dz, slot.b);
  const Square u = solve<kSize>(state, transposed_block(slot.v, first_value()), slot);
  add_product(dx, du.rounded(), triangles.inverse);
  dx = dx.rounded();
  add_product_transposed(dv, dz, slot.k);
  add_product(dv, d_o, triangles.rk);
  add_product(dv, dx, triangles.ak);
  add_product(gradient, d_o, slot.r);
  add_product(gradient, dx, slot.a);

  state.store(shared.state[warp_id()]);
  dz.store(shared.dz[warp_id()]);
  u.store_transposed(shared.u, first_value());
  dx.store_transposed(shared.dx, first_value());
  write_transposed(dv, chunk.in<Bf16>(p.dv) + first_value(), chunk.pitch(), chunk.count);
}

// With respect to the scaled operands, for this warp's 16 key channels.
struct KeyGradients {
  Square a, r, b, k;
  Square total_decay;  // Its columns sum to the gradient of the last g through the state.
};

__device__ KeyGradients through_states(const BackwardSlot& slot, Shared& shared) {
  KeyGradients d;
  Square triangle;
  const bool of_a = warp_id() < 2;
#pragma unroll
  for (int part = 0; part < kConsumers; ++part) {
    const Square dx = Square::load(shared.dx, 16 * part), d_o = Square::load(slot.d_o, 16 * part);
    const Square left = Square::from([&](int i) { return of_a ? dx.pairs[i] : d_o.pairs[i]; });
    if (warp_id() % 2 == 0)
      add_product_transposed(triangle, left, shared.u, 16 * part);
    else
      add_product_transposed(triangle, left, slot.v, 16 * part);
    add_product(d.a, dx, shared.state[part], first_key());
    add_product(d.r, d_o, shared.state[part], first_key());
    add_product(d.b, Square::load(shared.u, 16 * part), shared.dz[part], first_key());
    add_product(d.k, Square::load(slot.v, 16 * part), shared.dz[part], first_key());
    const Square state = Square::load(shared.state[part], first_key()), dz = Square::load(shared.dz[part], first_key());
    d.total_decay = Square::from([&](int i) { return d.total_decay.pairs[i] + state.pairs[i] * dz.pairs[i]; });
  }
  triangle.lower(of_a ? 1 : 0).rounded().store(shared.d_triangles[warp_id()]);
  const Square b = Square::load(slot.b, first_key()), k = Square::load(slot.k, first_key());
  d.total_decay = Square::from(
      [&](int i) { return d.total_decay.pairs[i] + b.pairs[i] * d.b.pairs[i] + k.pairs[i] * d.k.pairs[i]; });
  return d;
}

__device__ void add_through_triangles(KeyGradients& d, const BackwardSlot& slot, const Shared& shared) {
  const auto both_ways = [&](const Tile<16>& triangle, Square& d_left, const Tile<kSize>& left, Square& d_right,
                             const Tile<kSize>& right) {
    add_product(d_left, Square::load(triangle), right, first_key());
    add_product(d_right, Square::load_transposed(triangle), left, first_key());
  };
  both_ways(shared.d_triangles[0], d.a, slot.a, d.b, slot.b);
  both_ways(shared.d_triangles[3], d.r, slot.r, d.k, slot.k);
  both_ways(shared.d_triangles[1], d.a, slot.a, d.k, slot.k);
  both_ways(shared.d_triangles[2], d.r, slot.r, d.b, slot.b);
}

// The sum over this lane's row and the later ones of its eight.
__device__ float2 sum_onwards(float2 value) {
#pragma unroll
  for (int step = 4; step < kWarp; step *= 2) {
    const float2 later{__shfl_down_sync(kAllLanes, value.x, step), __shfl_down_sync(kAllLanes, value.y, step)};
    if (lane_id() + step < kWarp) value = value + later;
  }
  return value;
}

// w at a token enters g there and at every later token. Both sides of each triangle were computed from the same rounded
// operands, so the terms that must cancel do so to fp32 precision.
__device__ Square decay_gradient(const KeyGradients& d, const BackwardSlot& slot) {
  const auto times = [&](const Tile<kSize>& operand, const Square& gradient, int i) {
    return operand.pair(Square::row(i), first_key() + Square::col(i)) * gradient.pairs[i];
  };
  const auto dg = [&](int i) {
    return times(slot.a, d.a, i) + times(slot.r, d.r, i) - times(slot.b, d.b, i) - times(slot.k, d.k, i);
  };
  Square dw;
#pragma unroll
  for (int i = 0; i < Square::kPairs; i += 2) {
    const float2 share = d.total_decay.pairs[i] + d.total_decay.pairs[i + 1];
    const float2 late = sum_onwards(dg(i + 1)) + float2{strided_sum(share.x, 4), strided_sum(share.y, 4)};
    const float2 all_late{__shfl_sync(kAllLanes, late.x, lane_id() % 4), __shfl_sync(kAllLanes, late.y, lane_id() % 4)};
    dw.pairs[i] = sum_onwards(dg(i)) + all_late - times(slot.a, d.a, i);
    dw.pairs[i + 1] = late - times(slot.a, d.a, i + 1);
  }
  return dw;
}

// kk and a at this lane's positions, fetched before they are needed.
struct Sources {
  uint32_t first[Square::kPairs] = {}, second[Square::kPairs] = {};

  __device__ static int offset(const Chunk<kSize>& chunk, int i) {
    return Square::row(i) * chunk.pitch() + first_key() + Square::col(i);
  }

  __device__ Sources(const Rwkv7Inputs& in, const Chunk<kSize>& chunk) {
#pragma unroll
    for (int i = 0; i < Square::kPairs; ++i) {
      if (!is_gated(in) || Square::row(i) >= chunk.count) continue;
      first[i] = *reinterpret_cast<const uint32_t*>(chunk.in<Bf16>(in.kk) + offset(chunk, i));
      second[i] = *reinterpret_cast<const uint32_t*>(chunk.in<Bf16>(in.a) + offset(chunk, i));
    }
  }
};

__device__ void write_key_gradients(const Rwkv7Backward& p, const Chunk<kSize>& chunk, const BackwardSlot& slot,
                                    const KeyGradients& d, const Sources& sources) {
  const Square dw = decay_gradient(d, slot);
#pragma unroll
  for (int i = 0; i < Square::kPairs; ++i) {
    const int token = Square::row(i), channel = first_key() + Square::col(i);
    if (token >= chunk.count) continue;
    const auto write = [&](void* tensor, float2 pair) {
      *reinterpret_cast<uint32_t*>(chunk.in<Bf16>(tensor) + Sources::offset(chunk, i)) =
          pack_pair<Bf16>(pair.x, pair.y);
    };
    const float2 decay = slot.running_decay.pair(token, channel);
    const float2 growth{__fdividef(1, decay.x), __fdividef(1, decay.y)};
    const float2 da = token == 0 ? d.a.pairs[i] : d.a.pairs[i] * slot.running_decay.pair(token - 1, channel);
    const float2 db = d.b.pairs[i] * growth;
    const float2 first = unpack_pair<Bf16>(sources.first[i]), second = unpack_pair<Bf16>(sources.second[i]);
    const float2 low = low_rank_gradient(is_gated(p.in), first.x, second.x, da.x, db.x),
                 high = low_rank_gradient(is_gated(p.in), first.y, second.y, da.y, db.y);
    write(p.dr, d.r.pairs[i] * decay * p.in.scale);
    write(p.dk, d.k.pairs[i] * growth);
    write(a_source_gradient(p), {low.x, high.x});
    write(b_source_gradient(p), {low.y, high.y});
    if (p.in.fp32_w)
      *reinterpret_cast<float2*>(chunk.in<float>(p.dw) + Sources::offset(chunk, i)) = dw.pairs[i];
    else
      write(p.dw, dw.pairs[i]);
  }
}

// One token by the formulas of recurrent_backward.cu.
__device__ void step_back(const Rwkv7Backward& p, int64_t row, const BackwardSlot& slot, int token, const State& before,
                          State& gradient, Shared& shared) {
  const Values v = values_at(slot.v, token), d_o = values_at(slot.d_o, token), sa = project(before, slot.a, token);
  gradient = State::from([&](int i) { return gradient.pairs[i] + slot.r.pair(token, State::col(i)) * d_o.of[i % 2]; });
  write_values<kSize>(project(gradient, slot.k, token), p.dv, row);
  const Values dsa = project(gradient, slot.b, token);
  BackwardRing::sync_consumers();
#pragma unroll
  for (int first = 0; first < State::kPairs; first += 2) {
    const int col = State::col(first);
    const float2 decay = slot.step_decay.pair(token, col);
    float2 sums[kGradients] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float2& pair = gradient.pairs[first + half];
      sums[kR] = sums[kR] + advanced_pair<kSize>(before, first + half, slot, token, sa, v) * d_o.of[half];
      sums[kW] = sums[kW] + pair * before.pairs[first + half] * decay;
      sums[kK] = sums[kK] + pair * v.of[half];
      sums[kA] = sums[kA] + before.pairs[first + half] * dsa.of[half];
      sums[kB] = sums[kB] + pair * sa.of[half];
      pair = pair * decay + slot.a.pair(token, col) * dsa.of[half];
    }
#pragma unroll
    for (int kind = 0; kind < kGradients; ++kind) {
      const float2 sum{strided_sum(sums[kind].x, 4), strided_sum(sums[kind].y, 4)};
      if (lane_row() == 0) *reinterpret_cast<float2*>(&shared.partial[warp_id()][kind][col]) = sum;
    }
  }
  BackwardRing::sync_consumers();
  if (threadIdx.x >= kSize) return;
  float sums[kGradients] = {};
#pragma unroll
  for (int at = 0; at < kConsumers * kGradients; ++at)
    sums[at % kGradients] += shared.partial[at / kGradients][at % kGradients][threadIdx.x];
  store_channel_gradients<Bf16>(p, row, threadIdx.x, sums);
}

// Rebuilds each token's state from that of every fourth token, as undoing a decay would divide by zero.
__device__ void consume_stepwise(const Rwkv7Backward& p, const Chunk<kSize>& chunk, const BackwardSlot& slot,
                                 const State& start, State& gradient, Shared& shared) {
  const auto replay = [&](State state, int first, int last) {
#pragma unroll 1
    for (int token = first; token < last; ++token) advance<kSize>(state, slot, token);
    return state;
  };
#pragma unroll 1
  for (int first = (chunk.count - 1) / 4 * 4; first >= 0; first -= 4) {
    const State at_first = replay(start, 0, first);
#pragma unroll 1
    for (int token = min(first + 4, chunk.count) - 1; token >= first; --token)
      step_back(p, chunk.row(token), slot, token, replay(at_first, first, token), gradient, shared);
  }
}

template <bool kFp32W>
__global__ void __launch_bounds__(BackwardRing::kThreads, 1) backward_kernel(const __grid_constant__ Rwkv7Backward p) {
  Shared& shared = *dynamic_shared<Shared>();
  const Head head(p.in, blockIdx.x);
  if (BackwardRing::producer() >= 0)
    return produce<BackwardRing, kSlots, kSize, kFp32W>(p.in, p.d_o, head, shared.slots[BackwardRing::producer()]);

  const int turns = ceil_div(head.length, kChunk);
  PackedPart checkpoint;
  const auto fetch_checkpoint = [&](int index) {
    if (index >= 0)
      checkpoint.load(static_cast<const PackedState*>(p.checkpoints.data)[head.checkpoint(index * kChunk, kChunk)]);
  };
  fetch_checkpoint(turns - 1);
  State gradient = load_state<kSize>(p.dfinal_state, head);
  for (int turn = 0; turn < turns; ++turn) {
    const Chunk<kSize> chunk(head, turns - 1 - turn);
    const BackwardSlot& slot = shared.slots[turn % kSlots];
    const State state = checkpoint.unpacked();
    fetch_checkpoint(turns - 2 - turn);
    BackwardRing::await_full(turn);
    if (slot.stepwise) {
      consume_stepwise(p, chunk, slot, state, gradient, shared);
    } else {
      const Sources sources(p.in, chunk);
      step_values(p, chunk, slot, state, gradient, shared);
      BackwardRing::sync_consumers();
      KeyGradients d = through_states(slot, shared);
      BackwardRing::sync_consumers();
      add_through_triangles(d, slot, shared);
      write_key_gradients(p, chunk, slot, d, sources);
    }
    BackwardRing::release(turn, turns);
  }
  store_state(gradient, p.dinitial_state, head);
}

}  // namespace

size_t chunked_backward_shared_bytes() { return sizeof(Shared); }

Status launch_chunked(const Rwkv7Backward& args, Stream stream) {
  const Grid grid{args.in.sequences * args.in.heads, BackwardRing::kThreads, sizeof(Shared)};
  return launch("chunked", args.in.fp32_w ? backward_kernel<true> : backward_kernel<false>, grid, stream, args);
}

}  // namespace warpgauge::rwkv7
