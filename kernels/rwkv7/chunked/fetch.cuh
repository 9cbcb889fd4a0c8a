// Brings a chunk's inputs from global memory into a slot.
#pragma once

#include "rwkv7/chunked/segment.cuh"
#include "rwkv7/chunked/slot.cuh"

namespace warpgauge::rwkv7::chunked {

// This lane's 16-byte pieces of tensors that have one width. Missing tokens and channels become zeros, which change
// nothing.
template <int kElementBytes, int kSize>
class Pieces {
 public:
  __device__ Pieces(const Chunk& chunk, int width)
      : start_(chunk.first_row * width * kElementBytes),
        pitch_(chunk.row_step * width * kElementBytes),
        row_bytes_(width * kElementBytes),
        count_(chunk.count) {}

  template <class Row, int kRows>
  __device__ void copy(const void* tensor, Row (&rows)[kRows]) const {
    const int byte = lane_id() % kPerRow * 16, first = lane_id() / kPerRow;
    const char* from = static_cast<const char*>(tensor) + start_;
    const uint32_t to = shared_address(&rows[first]) + byte;
#pragma unroll
    for (int token = 0; token < kChunk; token += kWarp / kPerRow) {
      const bool exists = first + token < count_ && byte < row_bytes_;
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to + token * static_cast<int>(sizeof(Row))),
                   "l"(from + (exists ? (first + token) * pitch_ + byte : 0)), "r"(exists ? 16 : 0)
                   : "memory");
    }
  }

  // Into L2, so that the copy is short once the slot is free.
  __device__ void prefetch(const void* tensor) const {
    const char* row = static_cast<const char*>(tensor) + start_ + min(lane_id() / 2, count_ - 1) * pitch_;
#pragma unroll
    for (int byte = 0; byte < kSize * kElementBytes; byte += 128)
      prefetch_line(row + min(byte + lane_id() % 2 * 64, row_bytes_ - 1));
  }

 private:
  static constexpr int kPerRow = kSize * kElementBytes / 16;
  static_assert(kPerRow <= kWarp);
  int64_t start_;
  int pitch_, row_bytes_, count_;
};

// What a block reads beside the key-wide inputs. Either may be null.
struct ValueSources {
  const void* v;
  const void* d_o;
};

// Calls `move(pieces, tensor, rows)` for each input.
template <class S, class Target, class Move>
__device__ void for_each_input(const Rwkv7Inputs& in, ValueSources sources, const Chunk& chunk, Target& slot,
                               Move move) {
  const Pieces<2, S::kSize> keys(chunk, in.key_dim), values(chunk, in.value_dim);
  if (in.fp32_w)
    move(Pieces<4, S::kSize>(chunk, in.key_dim), in.w, slot.step_decay.data);
  else
    move(keys, in.w, slot.step_decay.data);
  move(keys, a_source(in), slot.a.data[0]);
  move(keys, b_source(in), slot.b.data[0]);
  move(keys, in.r, slot.r.data[0]);
  move(keys, in.k, slot.k.data[0]);
  if (sources.v != nullptr) move(values, sources.v, slot.v.data[0]);
  if constexpr (Target::kForBackward) move(values, sources.d_o, slot.d_o.data[0]);
}

__device__ inline void await_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncwarp();
}

}  // namespace warpgauge::rwkv7::chunked
