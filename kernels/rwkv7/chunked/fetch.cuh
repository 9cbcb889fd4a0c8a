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

  __device__ void copy(const void* tensor, void* tile) const {
#pragma unroll
    for (unsigned first_piece = 0; first_piece < kPerRow; first_piece += kWarp) {
      const unsigned piece = first_piece + lane_id() % kAtOnce, first = lane_id() / kAtOnce;
      const int present = piece < per_row_ ? count_ - static_cast<int>(first) : 0;
      const int own = piece_offset(first, piece);
#pragma unroll
      for (int token = 0; token < kChunk; token += kWarp / kAtOnce) {
        copy_or_zero(shared_address(tile) + moved(own, token, 0),
                     static_cast<const uint4*>(tensor) + (start_ + (first + token) * pitch_ + piece), token < present);
      }
    }
  }

 private:
  static constexpr unsigned kPerRow = kSize * kElementBytes / 16, kAtOnce = kPerRow < kWarp ? kPerRow : kWarp;
  uint32_t per_row_, start_, pitch_;
  int count_;
};

// The tensors that a block reads beside r, w and k.
struct Sources {
  const void *first, *second;  // Of a and b.
  bool has_values = true;      // Else v and do count as zero.
  bool has_outliers = false;
  const void* d_o = nullptr;
  bool has_initial_gradient = false;

  __host__ explicit Sources(const Rwkv7Inputs& in) : first(a_source(in)), second(b_source(in)) {}
  __host__ explicit Sources(const Rwkv7Backward& p)
      : first(a_source(p.in)), second(b_source(p.in)), d_o(p.d_o), has_initial_gradient(p.dinitial_state != nullptr) {}
};

template <class S, class Target>
__device__ void start_copies(const Rwkv7Inputs& in, const Sources& sources, const Chunk& chunk, Target& slot) {
  const Pieces<2, S::kSize> keys(chunk, in.key_dim), values(chunk, in.value_dim);
  keys.copy(sources.first, &slot.a);
  keys.copy(sources.second, &slot.b);
  keys.copy(in.r, &slot.r);
  keys.copy(in.k, &slot.k);
  if (sources.has_values) {
    values.copy(in.v, &slot.v);
    if constexpr (Target::kForBackward) values.copy(sources.d_o, &slot.d_o);
  }
  if (in.fp32_w)
    Pieces<4, S::kSize>(chunk, in.key_dim).copy(in.w, &slot.w);
  else
    keys.copy(in.w, &slot.w);
}

}  // namespace warpgauge::rwkv7::chunked
