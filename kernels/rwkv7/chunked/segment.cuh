// The stretch of one head that a block works on, and its chunks.
#pragma once

#include "rwkv7/chunked/tiles.cuh"
#include "rwkv7/plan.h"
#include "rwkv7/states.cuh"

namespace warpgauge::rwkv7::chunked {

// Where a chunk lies in the (tokens * heads, width) tensors. The plan keeps their quads of elements below 2^32.
struct Chunk {
  uint32_t first_row;
  int row_step;
  int count;

  __device__ int64_t row(int token) const { return first_row + static_cast<uint32_t>(token * row_step); }
};

// Goes through a segment's chunks with one addition for each.
class Cursor {
 public:
  __device__ Cursor(const Head& head, int step)
      : first_row_(pinned(static_cast<uint32_t>(head.row(step)))),
        row_step_(pinned(head.row_step)),
        tokens_left_(pinned(head.length - step)) {}

  __device__ Chunk chunk() const { return {first_row_, row_step_, min(kChunk, tokens_left_)}; }
  __device__ void advance(int chunks) {
    first_row_ += static_cast<uint32_t>(row_step_) * (chunks * kChunk);
    tokens_left_ -= chunks * kChunk;
  }

 private:
  uint32_t first_row_;
  int row_step_, tokens_left_;
};

// Packed sequence s owns the items from start / segment tokens + s on. These never overlap, and need no prefix sum.
__device__ inline int first_item(const Rwkv7Inputs& in, const TimeSplit& split, int sequence) {
  if (split.tokens == 0) return sequence;
  if (in.cu_seqlens == nullptr) return sequence * (static_cast<int>(split.items) / static_cast<int>(in.sequences));
  return static_cast<int>(min(max(in.cu_seqlens[sequence], int64_t{0}), in.tokens)) / split.tokens + sequence;
}

__device__ inline int sequence_of(const Rwkv7Inputs& in, const TimeSplit& split, int item) {
  if (split.tokens == 0) return item;
  if (in.cu_seqlens == nullptr) return item / first_item(in, split, 1);
  int low = 0;
  for (int high = in.sequences; high - low > 1;) {
    const int middle = low + (high - low) / 2;
    (first_item(in, split, middle) <= item ? low : high) = middle;
  }
  return low;
}

__device__ inline int segments_of(const Head& head, const TimeSplit& split) {
  return split.tokens == 0 ? 1 : max(head.length - 1, 0) / split.tokens + 1;
}

struct Segment {
  Head head;
  int64_t index;  // Among the boundary states and maps.
  int number;     // Within its sequence.
  int siblings;   // Segments of its sequence.
  int first_chunk = 0;
  int chunks;

  // `at` counts items, and heads within them.
  __device__ Segment(const Rwkv7Inputs& in, const TimeSplit& split, unsigned at)
      : head(in, sequence_of(in, split, at / in.heads) * in.heads + at % in.heads),
        index(at),
        number(at / in.heads - first_item(in, split, head.sequence)),
        siblings(segments_of(head, split)),
        chunks((head.length + kChunk - 1) / kChunk) {
    if (split.tokens == 0) return;
    first_chunk = number * (split.tokens / kChunk);
    chunks = min(chunks - first_chunk, split.tokens / kChunk);
  }

  __device__ bool exists() const { return number >= 0 && number < siblings; }
  __device__ bool is_first() const { return number == 0; }
  __device__ bool is_last() const { return number == siblings - 1; }
  __device__ int step(int chunk) const { return (first_chunk + chunk) * kChunk; }
  __device__ Cursor cursor(int chunk) const { return {head, step(chunk)}; }
};

enum class Direction { forwards, backwards };

// What Segment counts as `at`, for a block among those of all launches. In series, all heads take a segment before any
// takes its next.
__device__ inline unsigned segment_at(const Rwkv7Inputs& in, const TimeSplit& split, unsigned block,
                                      Direction direction) {
  if (!split.in_series()) return block;
  const unsigned heads = in.sequences * in.heads, each = first_item(in, split, 1);
  const unsigned turn = block / heads, head = block % heads;
  const unsigned number = direction == Direction::forwards ? turn : each - 1 - turn;
  return (head / in.heads * each + number) * in.heads + head % in.heads;
}

// In series, each launch but the first starts early, so that its producers fill their rings while the one before ends.
// Only the state has to wait. So must a block without work, or its launch could end before that one.
__device__ inline void await_series(const TimeSplit& split) {
  if (split.in_series()) await_previous_kernel();
}

// A segment maps its first state to its last as S -> M S + N. Two blocks find N and M before the outputs are made.
enum class Task { outputs, offset, map };

// For each segment of a split sequence, the (K, V) state that it starts from and the (K, K) map that it applies. In
// series there is only one state for each head, which its segments hand on.
struct Boundaries {
  float* states;
  float* maps;

  __host__ Boundaries(const Rwkv7Inputs& in, const TimeSplit& split, void* workspace)
      : states(static_cast<float*>(workspace)),
        maps(workspace == nullptr || split.in_series() ? nullptr
                                                       : states + split.items * in.heads * in.key_dim * in.value_dim) {}

  __device__ StateMemory state(const Rwkv7Inputs& in, int64_t index) const {
    return StateMemory::at(states, DType::fp32, index, in.key_dim * in.value_dim);
  }
  __device__ StateMemory map(const Rwkv7Inputs& in, int64_t index) const {
    return StateMemory::at(maps, DType::fp32, index, in.key_dim * in.key_dim);
  }
};

}  // namespace warpgauge::rwkv7::chunked
