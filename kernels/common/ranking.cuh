// The ranking of top-k and SSE as one integer comparison: NaN first, then by value with -0 = +0, then by lower index.
#pragma once

#include "common/vector.cuh"

namespace warpgauge {

// The order of the value in the high half, and the complement of the index in the low half.
template <class T, int kIndexBits = 15>
struct Ranking {
  static constexpr bool kNarrow = sizeof(T) == 2;
  using Key = std::conditional_t<kNarrow, int32_t, int64_t>;
  using Bits = std::make_unsigned_t<Key>;
  static constexpr int kHalf = 8 * sizeof(T);
  static_assert(kIndexBits < kHalf);
  static constexpr int kLastIndex = (1U << kIndexBits) - 1;
  static constexpr Key kLowest = kNarrow ? INT32_MIN : INT64_MIN;

  // Orders each element of a word as a signed integer. On the GPU, adding zero makes -0 positive and NaN canonical.
  __device__ static uint32_t ordered(uint32_t word) {
    if constexpr (kNarrow) {
      word = bit_cast<uint32_t>(__hadd2_rn(bit_cast<Pair<T>>(word), bit_cast<Pair<T>>(0U)));
      return word ^ (signs_of_halves(word) & 0x7fff7fffU);
    } else {
      return flip_negative(__float_as_uint(__fadd_rn(__uint_as_float(word), 0.0F)));
    }
  }

  // The key of element `half` of an ordered word.
  __device__ static Key key(uint32_t ordered_word, int half, int index) {
    if constexpr (kNarrow)
      return __byte_perm(kLastIndex - index, ordered_word, half == 0 ? 0x5410 : 0x7610);
    else
      return Bits{ordered_word} << 32 | static_cast<uint32_t>(kLastIndex - index);
  }

  __device__ static Key key(T value, int index) { return key(ordered(bits_of(value)), 0, index); }
  __device__ static int index(Key key) { return kLastIndex - static_cast<int>(key & kLastIndex); }

  __device__ static float value(Key key) {
    const uint32_t bits = flip_negative(static_cast<uint32_t>(static_cast<Bits>(key) >> (2 * kHalf - 32)));
    if constexpr (kNarrow)
      return unpack_pair<T>(bits).y;
    else
      return __uint_as_float(bits);
  }

  // Puts the index half on top, so that a descending sort gives ascending indices. Its own inverse.
  __device__ static Key swap_halves(Key key) {
    return static_cast<Bits>(key) << kHalf | static_cast<Bits>(key) >> kHalf;
  }

 private:
  __device__ static uint32_t flip_negative(uint32_t bits) {
    return bits ^ (static_cast<int32_t>(bits) >> 31 & 0x7fffffff);
  }
};

// The same ranking without the index, as a cost: the less, the better. No value costs as much as kNever.
inline constexpr uint32_t kNever = UINT32_MAX;

__device__ inline uint32_t flip_positive(uint32_t bits) {
  return bits ^ (~(static_cast<int32_t>(bits) >> 31) & 0x7fffffff);
}
__device__ inline uint32_t cost_of(float value) { return flip_positive(__float_as_uint(__fadd_rn(value, 0.0F))); }
__device__ inline float value_of(uint32_t cost) { return __uint_as_float(flip_positive(cost)); }

}  // namespace warpgauge
