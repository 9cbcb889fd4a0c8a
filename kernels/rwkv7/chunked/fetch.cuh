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

  // Into L2, so that the copy is short once the slot is free.
  __device__ void prefetch(const void* tensor) const {
    const uint32_t row = start_ + min(lane_id() / 2, count_ - 1) * pitch_;
#pragma unroll
    for (unsigned piece = 0; piece < kPerRow; piece += 8)
      prefetch_line(static_cast<const uint4*>(tensor) + (row + min(piece + lane_id() % 2 * 4, per_row_ - 1)));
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
  const void* d_o;

  __host__ Sources(const Rwkv7Inputs& in, const void* d_o = nullptr)
      : first(a_source(in)), second(b_source(in)), has_values(true), d_o(d_o) {}
};

// Calls `move(pieces, tensor, rows)` for each input.
template <class S, class Target, class Move>
__device__ void for_each_input(const Rwkv7Inputs& in, const Sources& sources, const Chunk& chunk, Target& slot,
                               Move move) {
  const Pieces<2, S::kSize> keys(chunk, in.key_dim), values(chunk, in.value_dim);
  move(keys, sources.first, slot.a.data[0]);
  move(keys, sources.second, slot.b.data[0]);
  move(keys, in.r, slot.r.data[0]);
  move(keys, in.k, slot.k.data[0]);
  if (sources.has_values) {
    move(values, in.v, slot.v.data[0]);
    if constexpr (Target::kForBackward) move(values, sources.d_o, slot.d_o.data[0]);
  }
  if (in.fp32_w)
    move(Pieces<4, S::kSize>(chunk, in.key_dim), in.w, slot.step_decay.data);
  else
    move(keys, in.w, slot.step_decay.data);
}

template <class S, class Target>
__device__ void start_copies(const Rwkv7Inputs& in, const Sources& sources, const Chunk& chunk, Target& slot) {
  for_each_input<S>(in, sources, chunk, slot,
                    [](const auto& pieces, const void* tensor, auto& rows) { pieces.copy(tensor, rows); });
}

}  // namespace warpgauge::rwkv7::chunked
