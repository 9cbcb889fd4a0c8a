// A chunk of 16 tokens made ready for the tensor cores, and the ring of slots that passes chunks between warps.
//
// With g the running sum of w in the chunk, the decay folds into the operands:
//   A = a exp(g - w),  R = r exp(g),  B = b exp(-g),  K = k exp(-g)
// What remains within the chunk is four triangles, such as strict(A K^T). None depends on the state, so one producer
// warp per chunk prepares them ahead. A chunk whose decay would overflow exp(-g), or that holds a NaN or an infinity,
// is left unscaled and marked to be taken token by token.
#pragma once

#include <cuda_pipeline.h>

#include "rwkv7/kernels.cuh"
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

// Slot i belongs to producer warp i, and has one named barrier for "full" and one for "free".
template <int kSlots, int kConsumerThreads>
struct Ring {
  static constexpr int kThreads = kConsumerThreads + kSlots * kWarp;

  __device__ static int producer() { return warp_id() - kConsumerThreads / kWarp; }
  __device__ static void await_free(int turn) {
    if (turn >= kSlots) wait(2 + kSlots + turn % kSlots);
  }
  __device__ static void publish(int turn) { arrive(2 + turn % kSlots); }
  __device__ static void await_full(int turn) { wait(2 + turn % kSlots); }
  __device__ static void release(int turn, int turns) {
    if (turn + kSlots < turns) arrive(2 + kSlots + turn % kSlots);
  }
  __device__ static void sync_consumers() { asm volatile("bar.sync 1, %0;" ::"n"(kConsumerThreads) : "memory"); }

 private:
  __device__ static void wait(int id) {
    asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(kConsumerThreads + kWarp) : "memory");
  }
  __device__ static void arrive(int id) {
    __syncwarp();
    asm volatile("bar.arrive %0, %1;" ::"r"(id), "n"(kConsumerThreads + kWarp) : "memory");
  }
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

// Two neighbouring channels of all 16 tokens, as loaded. Missing tokens are zeros, which change nothing.
template <bool kFp32W>
struct ChannelPair {
  using W = std::conditional_t<kFp32W, float2, uint32_t>;
  W w[kChunk];
  uint32_t r[kChunk], k[kChunk], first[kChunk], second[kChunk];

  template <int kSize>
  __device__ void load(const Rwkv7Inputs& in, const Chunk<kSize>& chunk, int channel) {
    const auto fetch = [&]<class Word>(const void* tensor, Word(&words)[kChunk]) {
      const Word* from = static_cast<const Word*>(tensor) + (chunk.first_row * kSize + channel) / 2;
      const int pitch = chunk.pitch() / 2;
      if (chunk.count == kChunk) {
#pragma unroll
        for (int token = 0; token < kChunk; ++token) words[token] = from[token * pitch];
      } else {
#pragma unroll
        for (int token = 0; token < kChunk; ++token) words[token] = token < chunk.count ? from[token * pitch] : Word{};
      }
    };
    fetch(in.w, w);
    fetch(in.r, r);
    fetch(in.k, k);
    fetch(a_source(in), first);
    fetch(b_source(in), second);
  }

  // Returns the stronger of the two channels' sums of w.
  template <class Target>
  __device__ float store_scaled(const Rwkv7Inputs& in, Target& slot, int channel) const {
    const bool gated = is_gated(in);
    float2 g{0, 0};
    float2 decay{1, 1};
#pragma unroll
    for (int token = 0; token < kChunk; ++token) {
      const float2 one = unpack_pair<Bf16>(first[token]), other = unpack_pair<Bf16>(second[token]);
      const float2 low = low_rank(gated, one.x, other.x), high = low_rank(gated, one.y, other.y);
      slot.a.set_pair(token, channel, to_tf32(float2{low.x, high.x} * decay));
      if constexpr (kFp32W)
        g = g + w[token];
      else
        g = g + unpack_pair<Bf16>(w[token]);
      decay = {fast_exp(g.x), fast_exp(g.y)};
      const float2 growth{fast_exp(-g.x), fast_exp(-g.y)};
      slot.r.set_pair(token, channel, to_tf32(unpack_pair<Bf16>(r[token]) * decay * in.scale));
      slot.b.set_pair(token, channel, to_tf32(float2{low.y, high.y} * growth));
      slot.k.set_pair(token, channel, to_tf32(unpack_pair<Bf16>(k[token]) * growth));
      if constexpr (Target::kForBackward) slot.running_decay.set_pair(token, channel, decay);
    }
    *reinterpret_cast<float2*>(&slot.total_decay[channel]) = decay;
    return fminf(g.x, g.y);
  }
};

// Calls `visit(token, col)` for this lane's 16-byte pieces of a bf16 tile.
template <int kSize, class Visit>
__device__ void for_each_piece(Visit visit) {
#pragma unroll
  for (int first = 0; first < kChunk * kSize / 8; first += kWarp)
    visit((first + lane_id()) / (kSize / 8), lane_id() % (kSize / 8) * 8);
}

template <int kSize>
__device__ void start_copy(Bf16Tile<kSize>& tile, const void* tensor, const Chunk<kSize>& chunk) {
  for_each_piece<kSize>([&](int token, int col) {
    if (token < chunk.count)
      __pipeline_memcpy_async(&tile.data[token][col], chunk.template in<Bf16>(tensor) + token * chunk.pitch() + col,
                              16);
    else
      Vector<Bf16>{}.store(&tile.data[token][col]);
  });
  __pipeline_commit();
}

// Looks at the pieces that this lane copied.
template <int kSize>
__device__ bool is_finite(const Bf16Tile<kSize>& tile) {
  const auto zero = bit_cast<__nv_bfloat162>(0U);
  __nv_bfloat162 probe = zero;
  for_each_piece<kSize>([&](int token, int col) {
    const auto piece = Vector<Bf16>::load(&tile.data[token][col]);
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
#pragma unroll 4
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
#pragma unroll 4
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
template <class Ring, int kSlots, int kSize, bool kFp32W, class Target>
__device__ void produce(const Rwkv7Inputs& in, const void* d_o, const Head& head, Target& slot) {
  const int turns = ceil_div(head.length, kChunk);
  for (int turn = Ring::producer(); turn < turns; turn += kSlots) {
    const Chunk<kSize> chunk(head, Target::kForBackward ? turns - 1 - turn : turn);
    ChannelPair<kFp32W> channels;
    channels.load(in, chunk, 2 * lane_id());
    Ring::await_free(turn);
    start_copy(slot.v, in.v, chunk);
    if constexpr (Target::kForBackward) start_copy(slot.d_o, d_o, chunk);
    float strongest = channels.store_scaled(in, slot, 2 * lane_id());
    if constexpr (kSize > 2 * kWarp) {
      channels.load(in, chunk, 2 * (kWarp + lane_id()));
      strongest = fminf(strongest, channels.store_scaled(in, slot, 2 * (kWarp + lane_id())));
    }
    bool safe = build_triangles<kSize>(slot) && strongest >= kStrongestMeanDecay * chunk.count;
    __pipeline_wait_prior(0);
    safe = safe && is_finite(slot.v);
    // A lone token's dw can be exactly zero, which a difference of sums would miss.
    if constexpr (Target::kForBackward) safe = safe && chunk.count > 1 && is_finite(slot.d_o);
    __syncwarp();
    safe = __all_sync(kAllLanes, safe);
    if (!safe) store_unscaled(in, chunk, slot);
    if (lane_id() == 0) slot.stepwise = !safe;
    Ring::publish(turn);
  }
}

}  // namespace warpgauge::rwkv7
