// The gradients 16 tokens at a time on tensor cores, for bf16 with K = V = 64. In the terms of chunked_forward.cu, with
// Z the state before its final decay and X = inverse^-1 U:
//   dU = lower(R B^T)^T dO + B dZ        dX = inverse^T dU
//   dV = lower(R K^T)^T dO + strict(A K^T)^T dX + K dZ        dS = dZ + R^T dO + A^T dX
//   dA = dX S^T + strict(dX U^T) B + strict(dX V^T) K         dR = dO S^T + lower(dO U^T) B + lower(dO V^T) K
//   dB = U dZ^T + strict(dX U^T)^T A + lower(dO U^T)^T R      dK = V dZ^T + strict(dX V^T)^T A + lower(dO V^T)^T R
//
// The first two lines split by value column, like the forward pass, and run on four value warps. The last two sum over
// values, so four key warps follow one chunk behind and split them by key channel. Each chunk's S is a checkpoint.
#include <algorithm>

#include "rwkv7/chunk_state.cuh"

namespace warpgauge::rwkv7 {
namespace {

constexpr int kSize = 64;
constexpr int kFewestSlots = 1;
constexpr int kMostSlots = 4;
constexpr int kTeam = kSize / 16;  // Warps of each kind.
constexpr int kTeamThreads = kTeam * kWarp;
enum Barrier { kValueWarps = 1, kKeyWarps };
using State = Fragment<kSize>;

// What the value warps hand to the key warps. The slots follow it in shared memory.
struct alignas(16) Exchange {
  Tile<kSize> state[kTeam], dz[kTeam];      // (value, key)
  LeftOperand u[kTeam], dx[kTeam];          // (token, value)
  Tile<16> d_triangles[4];                  // Of AB, AK, RB and RK.
  float partial[kTeam][kGradients][kSize];  // Of one token, if stepwise.
  Signal full, free;                        // Not bar.arrive, whose ordering racecheck does not see here.

  __device__ void await_free(int round) {
    if (round > 0) free.wait(round - 1);
  }
};

__device__ int first_key() { return 16 * (warp_id() - kTeam); }
__device__ void sync_value_warps() { barrier_wait<kTeamThreads>(kValueWarps); }
__device__ void sync_key_warps() { barrier_wait<kTeamThreads>(kKeyWarps); }

// Takes the state's gradient back through a chunk. Leaves the rounded dZ in `dz`, and returns dX.
__device__ Square carry_gradient(const BackwardSlot& slot, const Square& d_o, State& gradient, State& dz) {
  gradient.scale_columns(slot.total_decay);
  dz = gradient.rounded();
  Square du, dx;
  add_product(du, d_o, slot.triangles.rb);
  add_product_transposed(du, dz, slot.b);
  add_product(gradient, d_o, slot.r);
  add_product(dx, du.rounded(), slot.triangles.inverse);
  dx = dx.rounded();
  add_product(gradient, dx, slot.a);
  return dx;
}

__device__ void carry_gradient_only(const BackwardSlot& slot, int count, State& gradient) {
  if (!slot.stepwise) {
    State dz;
    carry_gradient(slot, transposed_block(slot.d_o, first_value()), gradient, dz);
    return;
  }
#pragma unroll 1
  for (int token = count - 1; token >= 0; --token) {
    const Values d_o = values_at(slot.d_o, token);
    gradient =
        State::from([&](int i) { return gradient.pairs[i] + slot.r.pair(token, State::col(i)) * d_o.of[i % 2]; });
    const Values dsa = project(gradient, slot.b, token);
    gradient = State::from([&](int i) {
      return gradient.pairs[i] * slot.step_decay.pair(token, State::col(i)) +
             slot.a.pair(token, State::col(i)) * dsa.of[i % 2];
    });
  }
}

__device__ void step_values(const Rwkv7Backward& p, const Chunk<kSize>& chunk, const BackwardSlot& slot,
                            const PackedPart& checkpoint, State& gradient, Exchange& exchange, int round) {
  const Square d_o = transposed_block(slot.d_o, first_value());
  State dz;
  const Square dx = carry_gradient(slot, d_o, gradient, dz);
  Square dv;
  add_product_transposed(dv, dz, slot.k);
  add_product(dv, d_o, slot.triangles.rk);
  add_product(dv, dx, slot.triangles.ak);
  const State state = checkpoint.unpacked();
  const Square u = solve<kSize>(state, transposed_block(slot.v, first_value()), slot);
  write_transposed(dv, chunk.in<Bf16>(p.dv) + first_value(), chunk.pitch(), chunk.count);

  exchange.await_free(round);
  state.store(exchange.state[warp_id()]);
  dz.store(exchange.dz[warp_id()]);
  exchange.u[warp_id()].store_transposed(u);
  exchange.dx[warp_id()].store_transposed(dx);
}

// With respect to the scaled operands, for this warp's 16 key channels.
struct KeyGradients {
  Square a, r, b, k;
  float2 total_decay[2] = {};  // Summed over rows of lanes, the gradient of the last g through the state.
};

// Each key warp also forms one triangle's gradient, from the operands that it has loaded anyway.
__device__ KeyGradients through_states(const BackwardSlot& slot, const Exchange& exchange, Square& triangle) {
  const auto either = [](bool first, const Square& one, const Square& other) {
    return Square::from([&](int i) { return first ? one.pairs[i] : other.pairs[i]; });
  };
  const int which = warp_id() - kTeam;
  KeyGradients d;
  float2 state_dots[2] = {};  // For channels lane_row() and lane_row() + 8.
#pragma unroll 2
  for (int part = 0; part < kTeam; ++part) {
    const Square dx = exchange.dx[part].load(), d_o = Square::load(slot.d_o, 16 * part);
    const Square u = exchange.u[part].load(), v = Square::load(slot.v, 16 * part);
    const Square state = Square::load_transposed(exchange.state[part], first_key()),
                 dz = Square::load_transposed(exchange.dz[part], first_key());
    add_product_transposed(triangle, either(which < 2, dx, d_o), either(which % 2 == 0, u, v));
    add_product_transposed(d.a, dx, state);
    add_product_transposed(d.r, d_o, state);
    add_product_transposed(d.b, u, dz);
    add_product_transposed(d.k, v, dz);
#pragma unroll
    for (int i = 0; i < Square::kPairs; ++i) state_dots[i % 2] = state_dots[i % 2] + state.pairs[i] * dz.pairs[i];
  }
  triangle = triangle.lower(which < 2 ? 1 : 0).rounded();

  const Square b = Square::load(slot.b, first_key()), k = Square::load(slot.k, first_key());
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float dot = lanes_sum(state_dots[half].x + state_dots[half].y, 4);
    const float2 mine{__shfl_sync(kAllLanes, dot, 4 * lane_col()), __shfl_sync(kAllLanes, dot, 4 * lane_col() + 4)};
    if (lane_row() == 0) d.total_decay[half] = mine;
#pragma unroll
    for (int i = 2 * half; i < 2 * half + 2; ++i)
      d.total_decay[half] = d.total_decay[half] + b.pairs[i] * d.b.pairs[i] + k.pairs[i] * d.k.pairs[i];
  }
  return d;
}

__device__ void add_through_triangles(KeyGradients& d, const BackwardSlot& slot, const Exchange& exchange) {
  const auto both_ways = [&](const Tile<16>& triangle, Square& d_left, const Tile<kSize>& left, Square& d_right,
                             const Tile<kSize>& right) {
    add_product(d_left, Square::load(triangle), right, first_key());
    add_product(d_right, Square::load_transposed(triangle), left, first_key());
  };
  both_ways(exchange.d_triangles[0], d.a, slot.a, d.b, slot.b);
  both_ways(exchange.d_triangles[3], d.r, slot.r, d.k, slot.k);
  both_ways(exchange.d_triangles[1], d.a, slot.a, d.k, slot.k);
  both_ways(exchange.d_triangles[2], d.r, slot.r, d.b, slot.b);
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
    const float2 share = d.total_decay[i / 2];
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
    if (!is_gated(in)) return;
    const int64_t start = chunk.first_row * kSize + first_key() + lane_col();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int64_t pair = (start + min(Square::row(half), chunk.count - 1) * chunk.pitch()) >> 1;
#pragma unroll
      for (int i = half; i < Square::kPairs; i += 2) {
        first[i] = static_cast<const uint32_t*>(in.kk)[pair + i / 2 * 4];
        second[i] = static_cast<const uint32_t*>(in.a)[pair + i / 2 * 4];
      }
    }
  }
};

__device__ void write_key_gradients(const Rwkv7Backward& p, const Chunk<kSize>& chunk, const BackwardSlot& slot,
                                    const KeyGradients& d, const Sources& sources) {
  Square dr, dk, d_first, d_second;
#pragma unroll
  for (int i = 0; i < Square::kPairs; ++i) {
    const int token = Square::row(i), channel = first_key() + Square::col(i);
    const float2 decay = slot.running_decay.pair(token, channel);
    const float2 growth{fast_reciprocal(decay.x), fast_reciprocal(decay.y)};
    const float2 earlier_decay = slot.running_decay.pair(max(token - 1, 0), channel);
    const float2 da = token == 0 ? d.a.pairs[i] : d.a.pairs[i] * earlier_decay;
    const float2 db = d.b.pairs[i] * growth;
    const float2 first = unpack_pair<Bf16>(sources.first[i]), second = unpack_pair<Bf16>(sources.second[i]);
    const float2 low = low_rank_gradient(is_gated(p.in), first.x, second.x, da.x, db.x),
                 high = low_rank_gradient(is_gated(p.in), first.y, second.y, da.y, db.y);
    dr.pairs[i] = d.r.pairs[i] * decay * p.in.scale;
    dk.pairs[i] = d.k.pairs[i] * growth;
    d_first.pairs[i] = {low.x, high.x};
    d_second.pairs[i] = {low.y, high.y};
  }
  const auto write_to = [&](void* tensor, const Square& square) {
    write(square, chunk.in<Bf16>(tensor) + first_key(), chunk.pitch(), chunk.count);
  };
  const Square dw = decay_gradient(d, slot);
  write_to(p.dr, dr);
  write_to(p.dk, dk);
  write_to(a_source_gradient(p), d_first);
  write_to(b_source_gradient(p), d_second);
  if (!p.in.fp32_w) return write_to(p.dw, dw);
#pragma unroll
  for (int i = 0; i < Square::kPairs; ++i) {
    if (Square::row(i) < chunk.count)
      *reinterpret_cast<float2*>(chunk.in<float>(p.dw) + Sources::offset(chunk, i)) = dw.pairs[i];
  }
}

// One token by the formulas of recurrent_backward.cu.
__device__ void step_back(const Rwkv7Backward& p, int64_t row, const BackwardSlot& slot, int token, const State& before,
                          State& gradient, Exchange& exchange) {
  const Values v = values_at(slot.v, token), d_o = values_at(slot.d_o, token), sa = project(before, slot.a, token);
  gradient = State::from([&](int i) { return gradient.pairs[i] + slot.r.pair(token, State::col(i)) * d_o.of[i % 2]; });
  write_values<kSize>(project(gradient, slot.k, token), p.dv, row);
  const Values dsa = project(gradient, slot.b, token);
  sync_value_warps();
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
      if (lane_row() == 0) *reinterpret_cast<float2*>(&exchange.partial[warp_id()][kind][col]) = sum;
    }
  }
  sync_value_warps();
  if (threadIdx.x >= kSize) return;
  float sums[kGradients] = {};
#pragma unroll
  for (int at = 0; at < kTeam * kGradients; ++at)
    sums[at % kGradients] += exchange.partial[at / kGradients][at % kGradients][threadIdx.x];
  store_channel_gradients<Bf16>(p, row, threadIdx.x, sums);
}

// Rebuilds each token's state from that of every fourth token, as undoing a decay would divide by zero.
__device__ void consume_stepwise(const Rwkv7Backward& p, const Chunk<kSize>& chunk, const BackwardSlot& slot,
                                 const PackedPart& start, State& gradient, Exchange& exchange) {
  const auto replay = [&](State state, int first, int last) {
#pragma unroll 1
    for (int token = first; token < last; ++token) advance<kSize>(state, slot, token);
    return state;
  };
#pragma unroll 1
  for (int first = (chunk.count - 1) / 4 * 4; first >= 0; first -= 4) {
    const State at_first = replay(start.unpacked(), 0, first);
#pragma unroll 1
    for (int token = min(first + 4, chunk.count) - 1; token >= first; --token)
      step_back(p, chunk.row(token), slot, token, replay(at_first, first, token), gradient, exchange);
  }
}

__device__ void run_value_warp(const Rwkv7Backward& p, const Head& head, Ring ring, Duty duty,
                               const BackwardSlot* slots, Exchange& exchange) {
  const auto checkpoint_at = [&](int index) {
    return static_cast<const PackedState*>(p.checkpoints.data) + head.checkpoint(index * kChunk, kChunk);
  };
  State gradient = load_state<kSize>(p.dfinal_state, head);
  for (; ring.running(); ring.advance()) {
    const int index = ring.turns - 1 - ring.turn();
    const Chunk<kSize> chunk(head, index);
    const BackwardSlot& slot = slots[ring.slot];
    if (!duty.covers(ring.turn())) {
      ring.await_full();
      carry_gradient_only(slot, chunk.count, gradient);
      ring.release();
      ring.release();  // For the key warps, which skip this turn.
      continue;
    }
    PackedPart checkpoint;
    checkpoint.load(*checkpoint_at(index));
    if (index >= 2 && 128 * threadIdx.x < sizeof(PackedState))
      prefetch_line(reinterpret_cast<const char*>(checkpoint_at(index - 2)) + 128 * threadIdx.x);
    ring.await_full();
    if (slot.stepwise) {
      exchange.await_free(duty.round(ring.turn()));
      consume_stepwise(p, chunk, slot, checkpoint, gradient, exchange);
    } else {
      step_values(p, chunk, slot, checkpoint, gradient, exchange, duty.round(ring.turn()));
    }
    exchange.full.arrive();
    ring.release();
  }
  if (duty.first == 0) store_state(gradient, p.dinitial_state, head);
}

__device__ void run_key_warp(const Rwkv7Backward& p, const Head& head, Ring ring, Duty duty, const BackwardSlot* slots,
                             Exchange& exchange) {
  for (; ring.running(); ring.advance()) {
    if (!duty.covers(ring.turn())) continue;
    const Chunk<kSize> chunk(head, ring.turns - 1 - ring.turn());
    const BackwardSlot& slot = slots[ring.slot];
    const Sources sources(p.in, chunk);
    exchange.full.wait(duty.round(ring.turn()));
    ring.await_full();
    if (slot.stepwise) {
      exchange.free.arrive();
    } else {
      Square triangle;
      KeyGradients d = through_states(slot, exchange, triangle);
      exchange.free.arrive();
      sync_key_warps();
      triangle.store(exchange.d_triangles[warp_id() - kTeam]);
      sync_key_warps();
      add_through_triangles(d, slot, exchange);
      write_key_gradients(p, chunk, slot, d, sources);
    }
    ring.release();
  }
}

template <class W>
__global__ void __launch_bounds__(2 * kTeamThreads + kMostSlots * kWarp)
    backward_kernel(const __grid_constant__ Rwkv7Backward p, int slot_count, int blocks_per_head) {
  Exchange* exchange = dynamic_shared<Exchange>();
  BackwardSlot* slots = reinterpret_cast<BackwardSlot*>(exchange + 1);
  const Head head(p.in, blockIdx.x / blocks_per_head);
  const Duty duty(blocks_per_head);
  if (threadIdx.x == 0) {
    exchange->full.expect_threads(kTeamThreads);
    exchange->free.expect_threads(kTeamThreads);
  }
  const Ring ring = Ring::open(slot_count, head, 2 * kTeamThreads);
  const int warp = uniform_warp_id();
  if (warp < kTeam)
    run_value_warp(p, head, ring, duty, slots, *exchange);
  else if (warp < 2 * kTeam)
    run_key_warp(p, head, ring, duty, slots, *exchange);
  else
    produce<W, kSize>(p.in, p.d_o, head, ring, warp - 2 * kTeam, slots);
}

}  // namespace

size_t chunked_backward_shared_bytes() { return sizeof(Exchange) + kFewestSlots * sizeof(BackwardSlot); }

Status launch_chunked(const Rwkv7Backward& args, Stream stream) {
  const int slots =
      std::min<int>(kMostSlots, (current_device().shared_bytes - 1024 - sizeof(Exchange)) / sizeof(BackwardSlot));
  const int64_t heads = args.in.sequences * args.in.heads;
  const int blocks_per_head = Duty::blocks_per_head(heads);
  const Grid grid{heads * blocks_per_head, 2 * kTeamThreads + slots * kWarp,
                  static_cast<int64_t>(sizeof(Exchange) + slots * sizeof(BackwardSlot))};
  return launch("chunked", args.in.fp32_w ? backward_kernel<float> : backward_kernel<Bf16>, grid, stream, args, slots,
                blocks_per_head);
}

}  // namespace warpgauge::rwkv7
