// 16 x 16 matrices in a warp's registers, and their products on tensor cores.
//
// Lane 4g + t holds columns 2t and 2t + 1 of row g in each 8 x 8 quarter. Quarter i starts at row 8 (i % 2) and column
// 8 (i / 2). Sums and operands share this layout, so a result becomes the next operand with no shuffle.
#pragma once

#include "common/tiles/ptx.cuh"
#include "common/warp.cuh"

namespace warpgauge::tiles {

inline constexpr int kSquareSide = 16;

// Makes the compiler keep a value in a register, where it would compute it again in every round of a loop.
template <class Value>
__device__ Value pinned(Value value) {
  return __shfl_sync(kAllLanes, value, lane_id());
}

__device__ inline int lane_row() { return lane_id() / 4; }
__device__ inline int lane_col() { return lane_id() % 4 * 2; }

__device__ inline float2 operator*(float2 one, float2 other) { return {one.x * other.x, one.y * other.y}; }
__device__ inline float2 operator*(float2 pair, float factor) { return {pair.x * factor, pair.y * factor}; }
__device__ inline float2 operator+(float2 one, float2 other) { return {one.x + other.x, one.y + other.y}; }
__device__ inline float2 operator-(float2 one, float2 other) { return {one.x - other.x, one.y - other.y}; }

// Stands for the exponent of zero. Sums of a few of these stay far below any true exponent.
inline constexpr int kZeroExponent = -10'000;

__device__ inline int exponent_of(float magnitude) {
  return magnitude == 0 ? kZeroExponent : (__float_as_int(magnitude) >> 23) - 127;
}

// Zero below fp32's normal range, and the largest power above it.
__device__ inline float power_of_two(int exponent) {
  return __int_as_float(__viaddmin_s32_relu(exponent, 127, 254) << 23);
}
// The same down to the smallest subnormal number.
__device__ inline float wide_power_of_two(int exponent) {
  return power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1));
}

// Two elements times a power of two, by which bf16 can be multiplied while it is packed.
template <class T>
__device__ float2 unpack_scaled(uint32_t word, float factor) {
  if constexpr (kIsBf16<T>)
    return unpack_pair<T>(bit_cast<uint32_t>(__hmul2(bit_cast<Pair<T>>(word), __float2bfloat162_rn(factor))));
  else
    return unpack_pair<T>(word) * factor;
}

// Of numbers that are not negative. NaN is the largest.
__device__ inline float warp_largest(float magnitude) {
  return __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(magnitude)));
}

// In fp32.
struct Square {
  float2 pairs[4] = {};

  __device__ static int row(int i) { return lane_row() + i % 2 * 8; }
  __device__ static int col(int i) { return lane_col() + i / 2 * 8; }

  template <class Make>
  __device__ static Square from(Make pair_at) {
    return {{pair_at(0), pair_at(1), pair_at(2), pair_at(3)}};
  }

  __device__ Square operator*(float factor) const {
    return from([&](int i) { return pairs[i] * factor; });
  }
  __device__ Square operator+(const Square& other) const {
    return from([&](int i) { return pairs[i] + other.pairs[i]; });
  }

  __device__ Square operator*(const Square& other) const {
    return from([&](int i) { return pairs[i] * other.pairs[i]; });
  }
  __device__ Square operator-(const Square& other) const {
    return from([&](int i) { return pairs[i] - other.pairs[i]; });
  }

  // Keeps the entries at least `gap` below the diagonal.
  __device__ Square lower(int gap) const {
    const auto on_diagonal = [&](float2 pair) {
      return float2{lane_col() + gap <= lane_row() ? pair.x : 0, lane_col() + gap < lane_row() ? pair.y : 0};
    };
    return {{on_diagonal(pairs[0]), pairs[1], {}, on_diagonal(pairs[3])}};
  }

  // Of this lane's entries. Ignores NaN.
  __device__ float largest() const {
    float most = 0;
#pragma unroll
    for (const float2 pair : pairs) most = fmaxf(most, fmaxf(fabsf(pair.x), fabsf(pair.y)));
    return most;
  }
};

// Calls `make(i, odd)` for each element.
template <class Make>
__device__ Square by_element(Make make) {
  return Square::from([&](int i) { return float2{make(i, 0), make(i, 1)}; });
}
__device__ inline float element(const Square& square, int i, int odd) {
  return odd != 0 ? square.pairs[i].y : square.pairs[i].x;
}

// A pair of numbers as the sum of kParts fp16 pairs.
template <int kParts>
__device__ void split(float2 pair, uint32_t& high, uint32_t& low) {
  high = pack_pair<__half>(pair.x, pair.y);
  if constexpr (kParts == 2) {
    const float2 rest = pair - unpack_pair<__half>(high);
    low = pack_pair<__half>(rest.x, rest.y);
  }
}

// In 16-bit words.
template <int kParts>
struct Operand {
  uint32_t words[kParts][4];

  __device__ static Operand from(const Square& square) {
    Operand operand;
#pragma unroll
    for (int i = 0; i < 4; ++i) split<kParts>(square.pairs[i], operand.words[0][i], operand.words[kParts - 1][i]);
    return operand;
  }

  template <class T = __half>
  __device__ Square values() const {
    return Square::from([&](int i) {
      const float2 high = unpack_pair<T>(words[0][i]);
      return kParts == 1 ? high : high + unpack_pair<T>(words[kParts - 1][i]);
    });
  }

  // `factor` is a power of two that fp16 holds, or less.
  __device__ Operand operator*(float factor) const {
    Operand scaled;
#pragma unroll
    for (int i = 0; i < 4 * kParts; ++i)
      scaled.words[i / 4][i % 4] =
          bit_cast<uint32_t>(__hmul2(bit_cast<__half2>(words[i / 4][i % 4]), __float2half2_rn(factor)));
    return scaled;
  }
};

template <class T = __half>
__device__ void multiply_words(Square& sum, const uint32_t (&left)[4], const uint32_t (&right)[4]) {
  multiply_quarters<T>(sum.pairs, left, right);
}

// sum += left right^T, without the product of two low parts.
template <int kLeft, int kRight>
__device__ void add_product(Square& sum, const Operand<kLeft>& left, const Operand<kRight>& right) {
  if constexpr (kLeft == 2) multiply_words(sum, left.words[1], right.words[0]);
  if constexpr (kRight == 2) multiply_words(sum, left.words[0], right.words[1]);
  multiply_words(sum, left.words[0], right.words[0]);
}

template <int kLeft, int kRight>
__device__ Square product(const Operand<kLeft>& left, const Operand<kRight>& right) {
  Square sum;
  add_product(sum, left, right);
  return sum;
}

}  // namespace warpgauge::tiles
