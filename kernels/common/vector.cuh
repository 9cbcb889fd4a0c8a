// Sixteen bytes of elements, and conversions to and from fp32.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "common/ptx.cuh"
#include "warpgauge/common.h"

namespace warpgauge {

template <class T>
inline constexpr bool kIsBf16 = std::is_same_v<T, __nv_bfloat16>;

template <class T>
using Pair = std::conditional_t<kIsBf16<T>, __nv_bfloat162, __half2>;

template <class To, class From>
__device__ To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

template <class T>
__device__ uint32_t bits_of(T value) {
  return bit_cast<std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>>(value);
}

template <class T>
__device__ float2 unpack_pair(uint32_t word) {
  if constexpr (kIsBf16<T>)
    return {__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000U)};
  else
    return __half22float2(bit_cast<__half2>(word));
}

template <class T>
__device__ uint32_t pack_pair(float low, float high) {
  if constexpr (kIsBf16<T>)
    return bit_cast<uint32_t>(__floats2bfloat162_rn(low, high));
  else
    return bit_cast<uint32_t>(__floats2half2_rn(low, high));
}

template <class T>
struct alignas(16) Vector {
  static constexpr int kSize = 16 / sizeof(T);
  uint32_t words[4];

  __device__ static Vector load(const void* from) { return bit_cast<Vector>(*static_cast<const uint4*>(from)); }
  // What will not be read again leaves L2 first.
  __device__ static Vector load_once(const void* from) {
    return bit_cast<Vector>(__ldcs(static_cast<const uint4*>(from)));
  }
  __device__ void store(void* to) const { *static_cast<uint4*>(to) = bit_cast<uint4>(*this); }

  // The first four elements.
  __device__ static Vector load_quad(const T* from) {
    if constexpr (kSize == 4) return load(from);
    const uint2 words = *reinterpret_cast<const uint2*>(from);
    return {{words.x, words.y}};
  }

  __device__ void store_quad(T* to) const {
    if constexpr (kSize == 4)
      store(to);
    else
      *reinterpret_cast<uint2*>(to) = {words[0], words[1]};
  }

  // Loads elements `first` to `last` - 1 one by one, at any alignment. The others become `filler`.
  __device__ static Vector gather(const T* from, int first, int last, float filler) {
    Vector vector{};
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      const T value = i >= first && i < last ? from[i] : T(filler);
      vector.words[i * 4 / kSize] |= bits_of(value) << (i * 8 * sizeof(T) % 32);
    }
    return vector;
  }

  __device__ T element(int i) const {
    if constexpr (kSize == 4)
      return __uint_as_float(words[i]);
    else
      return bit_cast<T>(static_cast<uint16_t>(words[i / 2] >> (i % 2 * 16)));
  }

  __device__ void scatter(T* to, int first, int last) const {
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      if (i >= first && i < last) to[i] = element(i);
    }
  }

  // Builds a vector from `element(i)`, an fp32 value.
  template <class Element>
  __device__ static Vector from(Element element) {
    Vector vector;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kSize == 4)
        vector.words[i] = __float_as_uint(element(i));
      else
        vector.words[i] = pack_pair<T>(element(2 * i), element(2 * i + 1));
    }
    return vector;
  }

  __device__ float operator[](int i) const {
    if constexpr (kSize == 4)
      return __uint_as_float(words[i]);
    else
      return i % 2 == 0 ? unpack_pair<T>(words[i / 2]).x : unpack_pair<T>(words[i / 2]).y;
  }

  // Ignores NaN.
  __device__ float largest() const {
    if constexpr (kSize == 4) {
      return fmaxf(fmaxf((*this)[0], (*this)[1]), fmaxf((*this)[2], (*this)[3]));
    } else {
      const auto pair = [&](int i) { return bit_cast<Pair<T>>(words[i]); };
      const float2 both =
          unpack_pair<T>(bit_cast<uint32_t>(__hmax2(__hmax2(pair(0), pair(1)), __hmax2(pair(2), pair(3)))));
      return fmaxf(both.x, both.y);
    }
  }
};

inline constexpr float kLog2E = 1.4426950408889634F;

__device__ inline float fast_exp(float x) { return fast_exp2(x * kLog2E); }

// For the few loads of a kernel that is not worth a copy for each type.
__device__ inline float load_float(const void* tensor, DType dtype, int64_t at) {
  if (dtype == DType::fp32) return static_cast<const float*>(tensor)[at];
  const uint16_t bits = static_cast<const uint16_t*>(tensor)[at];
  return dtype == DType::bf16 ? __uint_as_float(uint32_t{bits} << 16) : float(bit_cast<__half>(bits));
}

__device__ inline void store_float(void* tensor, DType dtype, int64_t at, float value) {
  if (dtype == DType::fp32)
    static_cast<float*>(tensor)[at] = value;
  else
    static_cast<uint16_t*>(tensor)[at] = dtype == DType::bf16 ? bits_of(__nv_bfloat16(value)) : bits_of(__half(value));
}

}  // namespace warpgauge
