// Writes a warp's squares of (token, channel) to global memory.
#pragma once

#include "rwkv7/chunked/segment.cuh"
#include "rwkv7/chunked/tiles.cuh"

namespace warpgauge::rwkv7::chunked {

// For one band of 16 channels in the tensors of one width. A lane writes four channels of two tokens, so that each
// store fills whole 32-byte sectors, and counts such quads in 32 bits.
class Writer {
 public:
  __device__ Writer(int row_step, int width, int first_col)
      : per_row_(width / 4U),
        offset_(lane_row() * row_step * per_row_ + (first_col + col()) / 4U),
        half_step_(8 * row_step * per_row_),
        row_(first_col + col() < width ? lane_row() : kChunk) {}

  __device__ Writer& pin() {
    per_row_ = pinned(per_row_), offset_ = pinned(offset_), half_step_ = pinned(half_step_), row_ = pinned(row_);
    return *this;
  }

  template <class T>
  __device__ void write(void* tensor, const Chunk& chunk, const Square& square) const {
    if constexpr (sizeof(T) == 4) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint2 x = traded(__float_as_uint(square.pairs[half].x), __float_as_uint(square.pairs[half + 2].x)),
                    y = traded(__float_as_uint(square.pairs[half].y), __float_as_uint(square.pairs[half + 2].y));
        if (exists(chunk, half)) static_cast<uint4*>(tensor)[quad(chunk, half)] = {x.x, y.x, x.y, y.y};
      }
    } else {
      const auto word = [&](int i) { return pack_pair<T>(square.pairs[i].x, square.pairs[i].y); };
      write_words(tensor, chunk, {word(0), word(1), word(2), word(3)});
    }
  }

  template <class T>
  __device__ void write_transposed(void* tensor, const Chunk& chunk, const Square& square) const {
    const auto word = [&](int i) { return transposed(pack_pair<T>(square.pairs[i].x, square.pairs[i].y)); };
    write_words(tensor, chunk, {word(0), word(2), word(1), word(3)});
  }

 private:
  __device__ static bool is_odd() { return lane_id() % 2 != 0; }
  __device__ static int col() { return lane_col() + (is_odd() ? 6 : 0); }
  __device__ bool exists(const Chunk& chunk, int half) const { return row_ + 8 * half < chunk.count; }
  __device__ uint32_t quad(const Chunk& chunk, int half) const {
    return chunk.first_row * per_row_ + offset_ + half * half_step_;
  }

  // Even lanes end with the left quarter's words of themselves and their neighbour, and odd lanes with the right's.
  __device__ static uint2 traded(uint32_t left, uint32_t right) {
    const uint32_t received = __shfl_xor_sync(kAllLanes, is_odd() ? left : right, 1);
    return {is_odd() ? received : left, is_odd() ? right : received};
  }

  __device__ void write_words(void* tensor, const Chunk& chunk, const uint32_t (&words)[4]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint2 both = traded(words[half], words[half + 2]);
      store_if_below(row_ + 8 * half, chunk.count, static_cast<uint2*>(tensor) + quad(chunk, half), both);
    }
  }

  uint32_t per_row_, offset_, half_step_;
  int row_;
};

}  // namespace warpgauge::rwkv7::chunked
