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
      : first_row_(uniform(static_cast<uint32_t>(head.row(step)))),
        row_step_(uniform(head.row_step)),
        tokens_left_(uniform(head.length - step)) {}

  __device__ Chunk chunk() const { return {first_row_, row_step_, min(kChunk, tokens_left_)}; }
  __device__ int tokens_left() const { return tokens_left_; }
  __device__ void advance(int chunks) {
    first_row_ += static_cast<uint32_t>(row_step_) * (chunks * kChunk);
    tokens_left_ -= chunks * kChunk;
  }

 private:
  uint32_t first_row_;
  int row_step_, tokens_left_;
};

// The last packed sequence that starts at this token or before. The whole warp calls this.
__device__ inline int sequence_at(const Rwkv7Inputs& in, int64_t token) {
  int first = 0;
  for (int count = in.sequences; count > 1;) {
    const int step = (count - 1) / kWarp + 1;
    const int64_t own = int64_t{step} * lane_id();
    const int passed = max(__popc(__ballot_sync(kAllLanes, own < count && in.cu_seqlens[first + own] <= token)) - 1, 0);
    first += passed * step;
    count = min(step, count - passed * step);
  }
  return first;
}

// A long sequence that starts last would end long after the others. So the last 32 packed ones start longest first. The
// whole warp calls this.
__device__ inline int sequence_in_turn(const Rwkv7Inputs& in, int turn) {
  const int count = min(in.sequences, int64_t{kWarp}), first = in.sequences - count;
  if (in.cu_seqlens == nullptr || turn < first) return turn;
  const int64_t* bounds = in.cu_seqlens + first + min(lane_id(), count - 1);
  const unsigned chunks = (static_cast<unsigned>(bounds[1]) - static_cast<unsigned>(bounds[0])) / kChunk;
  unsigned key = lane_id() < count ? min(chunks + 1, UINT32_MAX / kWarp) * kWarp + lane_id() : 0;
#pragma unroll 1
  for (int earlier = first; earlier < turn; ++earlier) {
    if (key == __reduce_max_sync(kAllLanes, key)) key = 0;
  }
  return first + __reduce_max_sync(kAllLanes, key) % kWarp;
}

// The segments of cut sequences are the items, and after them come the places of uncut sequences.
//
// Packed sequences are found by a token that they hold, so that the many short ones of a server's batch cost no blocks.
// With segments of n tokens, segment j > 0 of a sequence is item start / n + j, and holds token n times that. Segment 0
// is item start / n in the second half of the items, and holds the next multiple of n.
struct Segment {
  int own_head;  // Among those that the launches serve.
  int heads;
  Head head;
  int number;    // Within its sequence, or negative if there is no such segment.
  int siblings;  // Segments of its sequence.
  int first_chunk = 0;
  int chunks;

  // `at` counts items and places, and heads within them. The whole warp calls this.
  __device__ Segment(const Rwkv7Inputs& in, const TimeSplit& split, unsigned at)
      : own_head(at % split.heads),
        heads(split.heads),
        head(in, sequence_of(in, split, at / heads) * in.heads + split.first_head + own_head),
        siblings(split.tokens == 0 ? 1 : max(head.length - 1, 0) / split.tokens + 1),
        chunks((head.length + kChunk - 1) / kChunk) {
    number = number_of(in, split, at / heads);
    if (split.tokens == 0) return;
    first_chunk = number * (split.tokens / kChunk);
    chunks = min(chunks - first_chunk, split.tokens / kChunk);
  }

  __device__ bool exists() const { return number >= 0 && number < siblings; }
  __device__ bool is_first() const { return number == 0; }
  __device__ bool is_last() const { return number == siblings - 1; }
  __device__ int step(int chunk) const { return (first_chunk + chunk) * kChunk; }
  __device__ Cursor cursor(int chunk) const { return {head, step(chunk)}; }

  // Among the boundary states and maps, of the sibling that is so many segments later.
  __device__ int64_t index(const Rwkv7Inputs& in, const TimeSplit& split, int later = 0) const {
    const int sibling = number + later;
    const int64_t item = in.cu_seqlens == nullptr
                             ? head.sequence * siblings + sibling
                             : head.start / split.tokens + (sibling == 0 ? split.items / 2 : sibling);
    return item * heads + own_head;
  }
  // Among the states that segments in series hand on.
  __device__ int64_t handed_index() const { return int64_t{head.sequence} * heads + own_head; }
  __device__ int64_t checkpoint(int chunk) const { return head.slot(step(chunk), kChunk) * heads + own_head; }

 private:
  __device__ static int sequence_of(const Rwkv7Inputs& in, const TimeSplit& split, int item) {
    const int items = split.items;
    if (item >= items) {
      if (split.places != in.sequences) return sequence_at(in, int64_t{item - items} * split.shortest);
      // The kernel of the shorter sequences fills the gaps at the end.
      return split.shortest > 0 ? item - items : sequence_in_turn(in, item - items);
    }
    if (in.cu_seqlens == nullptr) return item / (items / static_cast<int>(in.sequences));
    return sequence_at(in, int64_t{item < items / 2 ? item : item - items / 2 + 1} * split.tokens);
  }

  __device__ int number_of(const Rwkv7Inputs& in, const TimeSplit& split, int item) const {
    const int items = split.items;
    if (item >= items) {
      const bool is_owner =
          split.places == in.sequences || (head.start - 1 + split.shortest) / split.shortest == item - items;
      return is_owner && siblings == 1 && head.length >= split.shortest ? 0 : -1;
    }
    if (in.cu_seqlens == nullptr) return item - head.sequence * siblings;
    const int base = head.start / split.tokens;
    if (item < items / 2) return item > base ? item - base : -1;
    return item - items / 2 == base && siblings > 1 ? 0 : -1;
  }
};

enum class Direction { forwards, backwards };

// What Segment counts as `at`, for a block among those of all launches. In series, all heads take a segment before any
// takes its next.
__device__ inline unsigned segment_at(const Rwkv7Inputs& in, const TimeSplit& split, unsigned block,
                                      Direction direction) {
  if (!split.in_series()) return block;
  const unsigned heads = in.sequences * split.heads, each = static_cast<unsigned>(split.items) / in.sequences;
  const unsigned turn = block / heads, head = block % heads;
  const unsigned number = direction == Direction::forwards ? turn : each - 1 - turn;
  return (head / split.heads * each + number) * split.heads + head % split.heads;
}

// A pass over segments starts early, so that its producers fill their rings while the scan or the launch before it
// ends. Only the state has to wait. So must a block without work, or its launch could end before that one.
__device__ inline void await_boundaries(const TimeSplit& split) {
  if (split.tokens > 0) await_previous_kernel();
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
        maps(workspace == nullptr || split.in_series()
                 ? nullptr
                 : states + split.items * split.heads * in.key_dim * in.value_dim) {}

  __device__ StateMemory state(const Rwkv7Inputs& in, int64_t index) const {
    return StateMemory::at(states, DType::fp32, index, in.key_dim * in.value_dim);
  }
  __device__ StateMemory map(const Rwkv7Inputs& in, int64_t index) const {
    return StateMemory::at(maps, DType::fp32, index, in.key_dim * in.key_dim);
  }
};

}  // namespace warpgauge::rwkv7::chunked
