// A chunk of 16 tokens made ready for the tensor cores.
//
// With g the running sum of w in the chunk, the decay folds into the operands:
//   A = a exp(g - w),  R = r exp(g),  B = b exp(-g),  K = k exp(-g)
// What remains within the chunk is four triangles, such as strict(A K^T). None depends on the state, so one producer
// warp per chunk prepares them ahead. A chunk whose decay would overflow exp(-g), or that holds a NaN or an infinity,
// is left unscaled and marked to be taken token by token.
#pragma once

#include <cuda_pipeline.h>

#include "rwkv7/ring.cuh"
#include "rwkv7/tiles.cuh"

namespace warpgauge::rwkv7 {

// exp(50) leaves 2^42 of fp32's range for the operands themselves.
inline constexpr float kStrongestMeanDecay = -50.0F / kChunk;

struct Triangles {
  Tile<16> inverse;  // (I - strict(A B^T))^-1
  Tile<16> ak, rb, rk;
};

template <int kSize>
struct Slot {
  static constexpr bool kForBackward = false;
  Tile<kSize> a, r, b, k;
  union {
    Triangles triangles;
    Tile<kSize> step_decay;  // exp(w), if stepwise.
  };
  Bf16Tile<kSize> v;
  float total_decay[kSize];
  bool stepwise;
};

struct BackwardSlot : Slot<64> {
  static constexpr bool kForBackward = true;
  Tile<64> running_decay;  // exp(g)
  Bf16Tile<64> d_o;
};

// Where a chunk lies in the (tokens * heads, kSize) tensors.
template <int kSize>
struct Chunk {
  int64_t first_row;
  int row_step;
  int count;

  __device__ Chunk(const Head& head, int index)
      : first_row(head.row(index * kChunk)),
        row_step(head.row_step),
        count(min(kChunk, head.length - index * kChunk)) {}
  __device__ int pitch() const { return row_step * kSize; }
  __device__ int64_t row(int token) const { return first_row + token * row_step; }
  template <class T>
  __device__ T* in(const void* tensor) const {
    return static_cast<T*>(const_cast<void*>(tensor)) + first_row * kSize;
  }
};

// Calls `visit(token, byte)` for this lane's 16-byte pieces of 16 rows.
template <int kRowBytes, class Visit>
__device__ void for_each_piece(Visit visit) {
  constexpr int kPieces = kRowBytes / 16;
  static_assert(kPieces <= kWarp);
#pragma unroll
  for (int first = 0; first < kChunk; first += kWarp / kPieces)
    visit(first + lane_id() / kPieces, lane_id() % kPieces * 16);
}

// Copies the chunk's rows of a tensor to `row(token)`. Missing tokens become zeros, which change nothing.
template <class T, int kSize, class Row>
__device__ void start_copy(const void* tensor, const Chunk<kSize>& chunk, Row row) {
  const T* from = chunk.template in<T>(tensor);
  for_each_piece<kSize * sizeof(T)>([&](int token, int byte) {
    const auto to = static_cast<uint32_t>(__cvta_generic_to_shared(row(token))) + byte;
    const char* source = reinterpret_cast<const char*>(from) +
                         (min(token, chunk.count - 1) * chunk.pitch() * static_cast<int>(sizeof(T)) + byte);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(source),
                 "r"(token < chunk.count ? 16 : 0)
                 : "memory");
  });
}

// Brings a chunk's rows into L2, so that the copy is short once the slot is free.
template <class T, int kSize>
__device__ void prefetch(const void* tensor, const Chunk<kSize>& chunk) {
  const T* row = chunk.template in<T>(tensor) + min(lane_id() / 2, chunk.count - 1) * chunk.pitch();
#pragma unroll
  for (int at = 0; at < kSize; at += 128 / sizeof(T)) {
    prefetch_line(row + at + lane_id() % 2 * (64 / sizeof(T)));
  }
}

// The inputs land in the rows of the tiles that they turn into, and w in step_decay.
template <class W, int kSize, class Target>
__device__ void copy_inputs(const Rwkv7Inputs& in, const void* d_o, const Chunk<kSize>& chunk, Target& slot) {
  const auto rows_of = [](auto& tile) { return [&tile](int token) { return tile.row(token); }; };
  start_copy<W>(in.w, chunk, rows_of(slot.step_decay));
  start_copy<Bf16>(a_source(in), chunk, rows_of(slot.a));
  start_copy<Bf16>(b_source(in), chunk, rows_of(slot.b));
  start_copy<Bf16>(in.r, chunk, rows_of(slot.r));
  start_copy<Bf16>(in.k, chunk, rows_of(slot.k));
  start_copy<Bf16>(in.v, chunk, rows_of(slot.v));
  if constexpr (Target::kForBackward) start_copy<Bf16>(d_o, chunk, rows_of(slot.d_o));
  __pipeline_commit();
}

template <class W, int kSize>
__device__ void prefetch_inputs(const Rwkv7Inputs& in, const void* d_o, const Chunk<kSize>& chunk) {
  prefetch<W>(in.w, chunk);
  prefetch<Bf16>(a_source(in), chunk);
  prefetch<Bf16>(b_source(in), chunk);
  prefetch<Bf16>(in.r, chunk);
  prefetch<Bf16>(in.k, chunk);
  prefetch<Bf16>(in.v, chunk);
  if (d_o != nullptr) prefetch<Bf16>(d_o, chunk);
}

// Turns the copied rows into the scaled operands. Returns the strongest sum of w among this lane's channels.
template <class W, int kSize, class Target>
__device__ float scale_in_place(const Rwkv7Inputs& in, Target& slot) {
  constexpr int kPairs = kSize / (2 * kWarp);
  constexpr int kBatch = 4;  // Rows that the warp reads before it overwrites any of them.
  const bool gated = is_gated(in);
  const float sign = gated ? -1 : 1;
  float2 g[kPairs] = {};
  float2 decay[kPairs];
#pragma unroll
  for (float2& pair : decay) pair = {1, 1};
#pragma unroll 1
  for (int first = 0; first < kChunk; first += kBatch) {
    struct {
      float2 w, first, second, r, k;
    } raw[kBatch * kPairs];
    const auto channel = [](int i) { return 2 * (i % kPairs * kWarp + lane_id()); };
    const auto row = [&](auto& tile, int i) { return tile.row(first) + i / kPairs * tile.kPitch; };
#pragma unroll
    for (int i = 0; i < kBatch * kPairs; ++i) {
      const auto narrow = [&](Tile<kSize>& tile) {
        return unpack_pair<Bf16>(__float_as_uint(row(tile, i)[channel(i) / 2]));
      };
      const float2 w = sizeof(W) == 4 ? *reinterpret_cast<const float2*>(row(slot.step_decay, i) + channel(i))
                                      : narrow(slot.step_decay);
      raw[i] = {w, narrow(slot.a), narrow(slot.b), narrow(slot.r), narrow(slot.k)};
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kBatch * kPairs; ++i) {
      const auto store = [&](Tile<kSize>& tile, float2 pair) {
        *reinterpret_cast<float2*>(row(tile, i) + channel(i)) = pair;
      };
      float2& so_far = decay[i % kPairs];
      store(slot.a, to_tf32(raw[i].first * so_far * sign));
      const float2 sum = g[i % kPairs] = g[i % kPairs] + raw[i].w;
      so_far = {fast_exp(sum.x), fast_exp(sum.y)};
      const float2 growth{fast_exp(-sum.x), fast_exp(-sum.y)};
      store(slot.r, to_tf32(raw[i].r * so_far * in.scale));
      store(slot.b, to_tf32((gated ? raw[i].first * raw[i].second : raw[i].second) * growth));
      store(slot.k, to_tf32(raw[i].k * growth));
      if constexpr (Target::kForBackward) store(slot.running_decay, so_far);
    }
  }
  float strongest = 0;
#pragma unroll
  for (int pair = 0; pair < kPairs; ++pair) {
    reinterpret_cast<float2*>(slot.total_decay)[pair * kWarp + lane_id()] = decay[pair];
    strongest = fminf(strongest, fminf(g[pair].x, g[pair].y));
  }
  return strongest;
}

// As far as this lane's pieces go.
template <int kSize>
__device__ bool is_finite(const Bf16Tile<kSize>& tile) {
  const auto zero = bit_cast<__nv_bfloat162>(0U);
  __nv_bfloat162 probe = zero;
  for_each_piece<2 * kSize>([&](int token, int byte) {
    const auto piece = Vector<Bf16>::load(&tile.data[token][byte / 2]);
#pragma unroll
    for (const uint32_t word : piece.words) probe = __hfma2(bit_cast<__nv_bfloat162>(word), zero, probe);
  });
  return __hbeq2(probe, zero);
}

// Replaces a strictly lower triangle L by (I - L)^-1, by substitution in fp32 with a column per lane.
__device__ inline void invert(Tile<16>& triangle) {
  float column[16];
  __syncwarp();
#pragma unroll
  for (int row = 0; row < 16; ++row) {
    column[row] = row == lane_id() ? 1 : 0;
#pragma unroll
    for (int first = 0; first < row; first += 4) {
      const auto entries = Vector<float>::load(&triangle.at(row, first));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (first + i < row) column[row] += entries[i] * column[first + i];
      }
    }
  }
  __syncwarp();
#pragma unroll
  for (int row = 0; row < 16; ++row) {
    if (lane_id() < 16) triangle.at(row, lane_id()) = to_tf32(column[row]);
  }
}

// Returns whether the operands were finite, as far as this lane can see.
template <int kSize>
__device__ bool build_triangles(Slot<kSize>& slot) {
  Square ab, ak, rb, rk;
  __syncwarp();
#pragma unroll 2
  for (int col = 0; col < kSize; col += 16) {
    const Square a = Square::load(slot.a, col), r = Square::load(slot.r, col);
    add_product_transposed(ab, a, slot.b, col);
    add_product_transposed(ak, a, slot.k, col);
    add_product_transposed(rb, r, slot.b, col);
    add_product_transposed(rk, r, slot.k, col);
  }
  ab.lower(1).store(slot.triangles.inverse);
  ak.lower(1).rounded().store(slot.triangles.ak);
  rb.lower(0).rounded().store(slot.triangles.rb);
  rk.lower(0).rounded().store(slot.triangles.rk);
  invert(slot.triangles.inverse);
  // These two blocks along the diagonal see every row of every operand.
  const float2 probe = ab.pairs[0] + ab.pairs[3] + rk.pairs[0] + rk.pairs[3];
  return isfinite(probe.x + probe.y);
}

template <int kSize>
__device__ void store_unscaled(const Rwkv7Inputs& in, const Chunk<kSize>& chunk, Slot<kSize>& slot) {
#pragma unroll 1
  for (int at = lane_id(); at < chunk.count * kSize; at += kWarp) {
    const int token = at / kSize, col = at % kSize;
    const Channel channel = load_channel<Bf16>(in, chunk.row(token), col);
    slot.a.at(token, col) = channel.a;
    slot.r.at(token, col) = channel.r;
    slot.b.at(token, col) = channel.b;
    slot.k.at(token, col) = channel.k;
    slot.step_decay.at(token, col) = channel.decay;
  }
}

// A producer warp's whole life. The backward pass takes the chunks last to first.
template <class W, int kSize, class Target>
__device__ void produce(const Rwkv7Inputs& in, const void* d_o, const Head& head, Ring ring, int producer,
                        Target* slots) {
  const auto chunk_at = [&](int turn) {
    return Chunk<kSize>(head, Target::kForBackward ? ring.turns - 1 - turn : turn);
  };
  Target& slot = slots[producer];
  for (ring.slot = producer; ring.running(); ++ring.round) {
    const Chunk<kSize> chunk = chunk_at(ring.turn());
    ring.await_free();
    copy_inputs<W>(in, d_o, chunk, slot);
    if (ring.turn() + ring.slots < ring.turns) prefetch_inputs<W>(in, d_o, chunk_at(ring.turn() + ring.slots));
    __pipeline_wait_prior(0);
    __syncwarp();
    bool safe = scale_in_place<W, kSize>(in, slot) >= kStrongestMeanDecay * chunk.count;
    safe &= build_triangles<kSize>(slot);
    safe &= is_finite(slot.v);
    // A lone token's dw can be exactly zero, which a difference of sums would miss.
    if constexpr (Target::kForBackward) safe &= is_finite(slot.d_o) && chunk.count > 1;
    __syncwarp();
    safe = __all_sync(kAllLanes, safe);
    if (!safe) store_unscaled(in, chunk, slot);
    if (lane_id() == 0) slot.stepwise = !safe;
    ring.publish();
  }
}

}  // namespace warpgauge::rwkv7
