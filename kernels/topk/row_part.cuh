// A block's part of a wide row, read as aligned vectors, of which the first may begin before the row.
#pragma once

#include "select/run.cuh"
#include "topk/selection.cuh"

namespace warpgauge::topk {

template <class T>
struct RowPart {
  static constexpr int kParts = Run<T>::kParts, kSize = Vector<T>::kSize;
  const T* x;
  int lead;  // Elements of the first vector that lie before the row.
  int length = 0;

  __device__ explicit RowPart(const T* first) : x(first), lead(reinterpret_cast<uintptr_t>(first) % 16 / sizeof(T)) {}

  __device__ static Vector<T> lowest() {
    return Vector<T>::from([](int) { return -INFINITY; });
  }
  // A word of maxima, in which NaN wins.
  __device__ static uint32_t larger(uint32_t one, uint32_t other) { return Group<T, false>::larger(one, other); }
  __device__ static uint32_t tops_of(const Vector<T>& vector) {
    return larger(larger(vector.words[0], vector.words[1]), larger(vector.words[2], vector.words[3]));
  }
  __device__ static uint32_t top_of(uint32_t tops) { return sizeof(T) == 2 ? larger(tops, tops >> 16) : tops; }

  __device__ int vectors_of(int elements) const {
    return elements == 0 ? 0 : (int64_t{lead} + elements + kSize - 1) / kSize;
  }
  __device__ int vectors() const { return vectors_of(length); }
  __device__ const T* address(int vector) const { return x - lead + int64_t{vector} * kSize; }
  // Those that end inside.
  __device__ int whole_vectors() const { return (static_cast<unsigned>(lead) + length) / kSize; }
  // Whether the vectors from `first` up to `last` lie wholly inside.
  __device__ bool holds(int first, int last) const { return (first > 0 || lead == 0) && last < whole_vectors(); }

  // What lies outside the row reads as -inf. Its two ends come last, so that all other loads are in flight at once.
  template <int kCount, class VectorAt>
  __device__ void load(Vector<T> (&loaded)[kCount], VectorAt vector_at) const {
    bool cut = false;
    const auto first_col = [&](int i) { return vector_at(i) * kSize - lead; };
    const auto is_whole = [&](int col) { return col >= 0 && col <= length - kSize; };
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int col = first_col(i);
      loaded[i] = is_whole(col) ? Vector<T>::load(x + col) : lowest();
      cut |= !is_whole(col) && col < length;
    }
    if (!cut) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int col = first_col(i);
      if (!is_whole(col) && col < length) loaded[i] = Vector<T>::gather(x + col, -col, length - col, -INFINITY);
    }
  }
};

}  // namespace warpgauge::topk
