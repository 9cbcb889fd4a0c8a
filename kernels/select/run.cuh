// 128 bytes of neighbouring columns in one thread's registers, and comparisons of them all with a threshold.
#pragma once

#include "select/group.cuh"

namespace warpgauge::select {

// Numbers the values of a type in order and without gaps. Both zeros are 0, and every NaN is kTop.
template <class T>
struct Levels {
  static constexpr bool kNarrow = sizeof(T) == 2;
  static constexpr uint32_t kSign = 1U << (8 * sizeof(T) - 1);
  static constexpr int kInfinity = !kNarrow ? 0x7f800000 : kIsBf16<T> ? 0x7f80 : 0x7c00;
  static constexpr int kTop = kInfinity + 1;
  static constexpr int kBottom = -kInfinity - 1;  // Below every value.
  static constexpr int kBinade = kInfinity & -kInfinity;

  // Of a word's first element, which if NaN must be positive.
  __device__ static int of(uint32_t word) {
    const int magnitude = min(static_cast<int>(word & (kSign - 1)), kTop);
    return (word & kSign) != 0 ? -magnitude : magnitude;
  }

  // The value in each element of a word.
  __device__ static uint32_t word(int level) { return (level < 0 ? kSign - level : level) * (kNarrow ? 0x10001U : 1U); }
  __device__ static float value(int level) { return Vector<T>{{word(level)}}[0]; }
};

template <class T>
struct Run {
  using Level = Levels<T>;
  static constexpr int kCols = kRunBytes / sizeof(T);
  static constexpr int kParts = kRunBytes / 16;
  static constexpr int kWords = kRunBytes / 4;
  // A bit for each column.
  using Marks = std::conditional_t<Level::kNarrow, uint64_t, uint32_t>;
  Vector<T> parts[kParts];

  __device__ int top_level() const {
    uint32_t tops[2] = {word(0), word(1)};
#pragma unroll
    for (int at = 2; at < kWords; ++at) tops[at % 2] = Group<T, false>::larger(tops[at % 2], word(at));
    const uint32_t top = Group<T, false>::larger(tops[0], tops[1]);
    return Level::of(Level::kNarrow ? Group<T, false>::larger(top, top >> 16) : top);
  }

  // `level` is neither kTop nor kBottom. NaN is above all.
  __device__ int count_above(int level) const {
    const uint32_t limit = Level::word(level);
    if constexpr (Level::kNarrow) {
      Pair<T> counts[2] = {pair(0), pair(0)};
#pragma unroll
      for (int at = 0; at < kWords; ++at)
        counts[at % 2] = __hadd2(counts[at % 2], __hgtu2(pair(word(at)), pair(limit)));
      const float2 both = unpack_pair<T>(bit_cast<uint32_t>(__hadd2(counts[0], counts[1])));
      return static_cast<int>(both.x + both.y);
    } else {
      float counts[2] = {};
#pragma unroll
      for (int at = 0; at < kWords; ++at) counts[at % 2] += is_above(at, limit) ? 1.0F : 0.0F;
      return static_cast<int>(counts[0] + counts[1]);
    }
  }

  __device__ Marks marks_above(int level) const {
    if (level == Level::kTop || level == Level::kBottom) return level == Level::kTop ? 0 : ~Marks{0};
    const uint32_t limit = Level::word(level);
    Marks marks = 0;
    if constexpr (Level::kNarrow) {
#pragma unroll
      for (int first = 0; first < kWords; first += 8) {
        uint32_t halves = 0;
#pragma unroll
        for (int i = 0; i < 8; ++i) halves |= __hgtu2_mask(pair(word(first + i)), pair(limit)) & 0x20001U << 2 * i;
        marks |= Marks{(halves | halves >> 16) & 0xffff} << 2 * first;
      }
    } else {
#pragma unroll
      for (int at = 0; at < kWords; ++at) marks |= is_above(at, limit) ? 1U << at : 0;
    }
    return marks;
  }

 private:
  __device__ uint32_t word(int at) const { return parts[at / 4].words[at % 4]; }
  __device__ static Pair<T> pair(uint32_t word) { return bit_cast<Pair<T>>(word); }
  __device__ bool is_above(int at, uint32_t limit) const {
    return !(__uint_as_float(word(at)) <= __uint_as_float(limit));
  }
};

}  // namespace warpgauge::select
