// Eight neighbouring columns of a row, the unit in which selections read.
#pragma once

#include "common/ranking.cuh"
#include "select/plan.h"

namespace warpgauge::select {

template <class T, bool kRagged>
struct Group {
  using Rank = Ranking<T>;
  static constexpr int kSize = Vector<T>::kSize;
  Vector<T> parts[kGroup / kSize];

  // Columns past the end read as -inf, and lose ties by their index.
  __device__ static Group load(const T* row, int group, int cols) {
    Group loaded;
#pragma unroll
    for (int part = 0; part < kGroup / kSize; ++part) {
      const int col = group * kGroup + part * kSize;
      const bool direct = !kRagged || (col <= cols - kSize && aligned_to(16, row));
      loaded.parts[part] = direct ? Vector<T>::load(row + col) : Vector<T>::gather(row + col, 0, cols - col, -INFINITY);
    }
    return loaded;
  }

  __device__ static uint32_t larger(uint32_t one, uint32_t other) {
    if constexpr (Rank::kNarrow) {
      return bit_cast<uint32_t>(__hmax2_nan(bit_cast<Pair<T>>(one), bit_cast<Pair<T>>(other)));
    } else {
      return __float_as_uint(max_or_nan(__uint_as_float(one), __uint_as_float(other)));
    }
  }

  __device__ float operator[](int element) const { return parts[element / kSize][element % kSize]; }
  __device__ uint32_t word(int at) const { return parts[at / 4].words[at % 4]; }

  __device__ typename Rank::Key key_of_maximum(int group) const {
    uint32_t maximum = word(0);
#pragma unroll
    for (int at = 1; at < static_cast<int>(sizeof parts / 4); ++at) maximum = larger(maximum, word(at));
    if constexpr (Rank::kNarrow) maximum = larger(maximum, __byte_perm(maximum, 0, 0x1032));
    return Rank::key(Rank::ordered(maximum), 0, group);
  }

  __device__ typename Rank::Key key(int element, int group) const {
    return Rank::key(Rank::ordered(word(element * 4 / kSize)), element % 2, group * kGroup + element);
  }
};

}  // namespace warpgauge::select
