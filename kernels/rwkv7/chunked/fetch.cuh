// Brings a chunk's inputs from global memory into a slot.
#pragma once

#include "rwkv7/chunked/segment.cuh"
#include "rwkv7/chunked/slot.cuh"

namespace warpgauge::rwkv7::chunked {

// A lane's 16-byte pieces of the tensors that have one width. Pieces are counted in 32 bits, which makes an address one
// instruction. Missing tokens and channels become zeros, which change nothing.
template <int kElementBytes, int kSize>
class Pieces {
 public:
  __device__ Pieces(const Chunk& chunk, int width)
      : per_row_(width / (16 / kElementBytes)),
        start_(chunk.first_row * per_row_),
        pitch_(chunk.row_step * per_row_),
        count_(chunk.count) {}

  template <class Row, int kRows>
  __device__ void copy(const void* tensor, Row (&rows)[kRows]) const {
    const unsigned piece = lane_id() % kPerRow, first = lane_id() / kPerRow;
    const int present = piece < per_row_ ? count_ - static_cast<int>(first) : 0;
    const uint32_t to = shared_address(&rows[first]) + 16 * piece;
#pragma unroll
    for (int token = 0; token < kChunk; token += kWarp / kPerRow) {
      copy_or_zero(to + token * static_cast<int>(sizeof(Row)),
                   static_cast<const uint4*>(tensor) + (start_ + (first + token) * pitch_ + piece), token < present);
    }
  }

 private:
  static constexpr unsigned kPerRow = kSize * kElementBytes / 16;
  static_assert(kPerRow <= kWarp);
  uint32_t per_row_, start_, pitch_;
  int count_;
};

// The tensors that a block reads beside r, w and k.
struct Sources {
  const void *first, *second;  // Of a and b.
  bool has_values;             // Else v and do count as zero.
  bool has_outliers = false;
  bool prefetches = getenv("WG_PREFETCH") != nullptr;
  const void* d_o;

  __host__ explicit Sources(const Rwkv7Inputs& in, const void* d_o = nullptr)
      : first(a_source(in)), second(b_source(in)), has_values(true), d_o(d_o) {}
};

template <class S, class Target>
__device__ void start_copies(const Rwkv7Inputs& in, const Sources& sources, const Chunk& chunk, Target& slot) {
  const Pieces<2, S::kSize> keys(chunk, in.key_dim), values(chunk, in.value_dim);
  keys.copy(sources.first, slot.a.data[0]);
  keys.copy(sources.second, slot.b.data[0]);
  keys.copy(in.r, slot.r.data[0]);
  keys.copy(in.k, slot.k.data[0]);
  if (sources.has_values) {
    values.copy(in.v, slot.v.data[0]);
    if constexpr (Target::kForBackward) values.copy(sources.d_o, slot.d_o.data[0]);
  }
  if (in.fp32_w)
    Pieces<4, S::kSize>(chunk, in.key_dim).copy(in.w, slot.w.data);
  else
    keys.copy(in.w, slot.w.data);
}

// Asks L2 for a chunk that is to be copied later.
template <class S, class Target>
__device__ void prefetch_chunk(const Rwkv7Inputs& in, const Sources& sources, const Chunk& chunk) {
  const int token = lane_id() / 2;
  if (token >= chunk.count) return;
  const uint32_t row = chunk.first_row + token * chunk.row_step;
  const auto ask = [&](const void* tensor, int width, int most) {
#pragma unroll
    for (int first = 0; first < most; first += 64) {
      const unsigned piece = first / 8 + lane_id() % 2 * 4;
      if (piece < width / 8U) prefetch(static_cast<const uint4*>(tensor) + (row * (width / 8U) + piece));
    }
  };
  for (const void* tensor : {sources.first, sources.second, in.r, in.k}) ask(tensor, in.key_dim, S::kSize);
  in.fp32_w ? ask(in.w, 2 * in.key_dim, 2 * S::kSize) : ask(in.w, in.key_dim, S::kSize);
  if (!sources.has_values) return;
  ask(in.v, in.value_dim, S::kSize);
  if constexpr (Target::kForBackward) ask(sources.d_o, in.value_dim, S::kSize);
}

}  // namespace warpgauge::rwkv7::chunked
