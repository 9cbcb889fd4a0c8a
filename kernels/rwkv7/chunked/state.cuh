// A consumer warp's part of the state: 16 value columns, transposed into blocks of (value, key).
#pragma once

#include "rwkv7/chunked/segment.cuh"
#include "rwkv7/chunked/slot.cuh"

namespace warpgauge::rwkv7::chunked {

// The larger of the state and what a chunk adds to it is kept between these powers of two. Above, there is room for the
// sums of a chunk, and below, for its quiet tokens and channels.
inline constexpr int kLowestTop = 2, kUsualTop = 4, kHighestTop = 5;
// A map only shrinks, and would need a new shift every other chunk. Nothing quiet is added to it.
inline constexpr float kLeastOfAMap = 0.25F;
// fp32 has long since lost a state that is this small.
inline constexpr int kLargestShift = 180;

// The true exponents of what a chunk adds to the state, and to its gradient.
__device__ inline int added_to_state(const Exponents& e) { return e.k + e.v - kGrowingShift; }
__device__ inline int added_to_gradient(const Exponents& e) { return e.r + e.d_o; }

template <class S>
struct State {
  Square blocks[S::kBlocks];
  int shift = 0;  // The blocks hold the state times 2^shift.

  // For a function apart, which is given the state in memory.
  __device__ State resumed() const {
    State copy = *this;
    copy.shift = uniform(shift);
    return copy;
  }

  // Calls `visit(element, key, value)`. A wide state is in memory wherever this is called.
  template <class Visit>
  __device__ void for_each(Visit visit) {
#pragma unroll S::kIsWide ? 16 : 4 * S::kBlocks
    for (int at = 0; at < 4 * S::kBlocks; ++at) {
      const int key = at / 4 * kChunk + Square::col(at % 4), value = S::first_value() + Square::row(at % 4);
      visit(blocks[at / 4].pairs[at % 4].x, key, value);
      visit(blocks[at / 4].pairs[at % 4].y, key + 1, value);
    }
  }

  __device__ void load(StateMemory memory, int keys, int values) {
    memory.visit([&](const auto* data) {
      for_each([&](float& element, int key, int value) {
        if (key < keys && value < values) element = data[key * values + value];
      });
    });
  }

  __device__ void store(StateMemory memory, int keys, int values) {
    set_shift(0);
    memory.visit([&](auto* data) {
      for_each([&](float element, int key, int value) {
        if (key < keys && value < values) data[key * values + value] = element;
      });
    });
  }

  // In true units, without moving the shift. The sizes are multiples of 8.
  __device__ void copy_to(float* matrix, int keys, int values) const {
    const float factor = wide_power_of_two(-shift);
    float* to = matrix + lane_col() * values + S::first_value() + lane_row();
#pragma unroll
    for (int at = 0; at < 2 * S::kBlocks; ++at, to += 8 * values) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float2 pair = blocks[at / 2].pairs[at % 2 * 2 + half] * factor;
        if (8 * at < keys && S::first_value() + 8 * half < values)
          __stwb(to + 8 * half, pair.x), __stwb(to + 8 * half + values, pair.y);
      }
    }
  }

  __device__ void set_identity(int keys) {
    for_each([&](float& element, int key, int value) { element = key == value && key < keys ? 1 : 0; });
  }

  __device__ void set_shift(int next) {
    if (next == shift) return;
    const int change = next - shift;
    const float one = power_of_two(change >> 1), other = power_of_two(change - (change >> 1));
#pragma unroll
    for (Square& block : blocks) block = block * one * other;
    shift = next;
  }

  // For the next chunk. Around a branch, a wide state would leave the registers. One factor serves it, since only what
  // fp32 has lost would need a second.
  __device__ void follow_shift(int next) {
    if constexpr (S::kIsWide) {
#pragma unroll
      for (Square& block : blocks) block = block * power_of_two(next - shift);
      shift = next;
    } else {
      set_shift(next);
    }
  }

  // Of the warp's elements, as they are held.
  __device__ float largest() const {
    float most = 0;
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block) most = fmaxf(most, blocks[block].largest());
    return warp_largest(most);
  }

  // The true exponent of the warp's largest finite element.
  __device__ int exponent() {
    float largest = this->largest();
    if (largest == INFINITY) {
      largest = 0;
      for_each(
          [&](float element, int, int) { largest = fmaxf(largest, fabsf(element) < INFINITY ? fabsf(element) : 0); });
      largest = warp_largest(largest);
    }
    return exponent_of(largest) - shift;
  }

  __device__ void scale(const KeyFactors<S::kSize>& factors) {
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block) factors.scale(blocks[block], block * kChunk);
  }

  __device__ static int shift_for(int top_exponent) { return min(kUsualTop - top_exponent, kLargestShift); }
};

// Watches the operands that a state turns into, to learn cheaply whether its shift still suits it.
class TopWatch {
 public:
  template <int kParts>
  __device__ void see(const Operand<kParts>& operand) {
#pragma unroll
    for (const uint32_t word : operand.words[0]) largest_ = __hmax2(largest_, __habs2(bit_cast<__half2>(word)));
  }

  // `added` is the true exponent of what the chunk adds.
  __device__ bool is_in_window(int added, int shift, bool is_map) const {
    const float mine = __hmax(largest_.x, largest_.y);
    const bool too_large = (mine >= 2 << kHighestTop) | (added + shift > kHighestTop);
    const bool large_enough =
        (mine >= (is_map ? kLeastOfAMap : 1 << kLowestTop)) | (added + shift >= kLowestTop) | (shift == kLargestShift);
    return !__any_sync(kAllLanes, too_large) & __any_sync(kAllLanes, large_enough);
  }

 private:
  __half2 largest_ = bit_cast<__half2>(0U);
};

// A chunk's checkpoint is the state's operands as they were, in the layout of a Block, and each warp's shift. A
// sequence's first chunk has none.
template <class S>
class Checkpoints {
 public:
  // They may hold fewer parts than the operands that are stored.
  __device__ Checkpoints(const Rwkv7Inputs& in, void* memory, const Segment& segment, int chunk, int parts = S::kParts)
      : parts_(S::kParts == 1 ? 1 : parts),
        key_blocks_(pinned((in.key_dim + kChunk - 1) / kChunk)),
        bytes_each_(pinned(Config{S::kSize, parts_}.checkpoint_bytes(in.key_dim, in.value_dim))),
        heads_(segment.heads),
        own_(pinned(S::warp() * key_blocks_ * parts_ * kWords + lane_id())),
        start_(static_cast<char*>(memory) + segment.checkpoint(chunk) * bytes_each_) {}

  __device__ void advance(int chunks) { start_ += int64_t{chunks * heads_} * bytes_each_; }
  __device__ void start_shift_copy(int warp, int& to) const { copy_word(shared_address(&to), shift_at(warp)); }
  // A whole sector, since memory has to read one before it can write part of it.
  __device__ void store_shift(int shift) const {
    if (lane_id() < 8) shift_at(S::warp())[lane_id()] = shift;
  }

  __device__ void store(int block, const Operand<S::kParts>& operand) const {
#pragma unroll
    for (int part = 0; part < S::kParts; ++part) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (block < key_blocks_ && part < parts_) __stcs(at(block, part) + i * kWarp, operand.words[part][i]);
      }
    }
  }

  // For a warp that is not all padding.
  __device__ void load(State<S>& state) const {
    state.shift = *shift_at(S::warp());
#pragma unroll
    for (int block = 0; block < S::kBlocks; ++block) {
      Operand<S::kParts> operand{};
#pragma unroll
      for (int i = 0; i < 4 * S::kParts; ++i)
        operand.words[i / 4][i % 4] = block < key_blocks_ ? at(block, i / 4)[i % 4 * kWarp] : 0;
      state.blocks[block] = operand.values();
    }
  }

  // A warp that is all padding gets zeros.
  __device__ void start_copy(int block, bool has_values, Block<S::kParts>& to) const {
#pragma unroll
    for (int part = 0; part < S::kParts; ++part)
      copy_or_zero(shared_address(to.words[part]) + 16 * lane_id(), at(block, part) + 3 * lane_id(),
                   has_values && block < key_blocks_);
  }

 private:
  static constexpr int kWords = 4 * kWarp;  // Of one part of a block.

  __device__ int* shift_at(int warp) const { return reinterpret_cast<int*>(start_ + bytes_each_) - 8 * (warp + 1); }
  __device__ uint32_t* at(int block, int part) const {
    return reinterpret_cast<uint32_t*>(start_) + own_ + (block * parts_ + part) * kWords;
  }

  int parts_, key_blocks_, bytes_each_, heads_, own_;
  char* start_;
};

}  // namespace warpgauge::rwkv7::chunked
