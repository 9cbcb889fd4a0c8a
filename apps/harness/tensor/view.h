// The bits of elements, and strided views. Host and device code share this header.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "harness/tensor/element.h"

#ifdef __CUDACC__
#define WARPGAUGE_ANYWHERE __host__ __device__ inline
#else
#define WARPGAUGE_ANYWHERE inline
#endif

namespace warpgauge::harness {

template <class To, class From>
WARPGAUGE_ANYWHERE To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

WARPGAUGE_ANYWHERE float decode_bf16(uint16_t bits) { return same_bits<float>(uint32_t{bits} << 16); }

WARPGAUGE_ANYWHERE uint16_t encode_bf16(float value) {
  const auto bits = same_bits<uint32_t>(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return 0x7fc0;
  return static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

WARPGAUGE_ANYWHERE float decode_fp16(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7fffU;
  float value = static_cast<float>(magnitude) * 0x1p-24F;
  if (magnitude >= 0x400U) value = same_bits<float>((magnitude << 13) + ((magnitude >= 0x7c00U ? 224U : 112U) << 23));
  return (bits & 0x8000U) != 0 ? -value : value;
}

WARPGAUGE_ANYWHERE uint16_t encode_fp16(float value) {
  const uint32_t sign = (same_bits<uint32_t>(value) >> 16) & 0x8000U;
  const uint32_t bits = same_bits<uint32_t>(value) & 0x7fffffffU;
  const float magnitude = fabsf(value);
  if (bits > 0x7f800000U) return 0x7e00;
  if (magnitude >= 65520.0F) return static_cast<uint16_t>(sign | 0x7c00U);
  if (magnitude < 0x1p-14F) return static_cast<uint16_t>(sign | static_cast<uint32_t>(rintf(magnitude * 0x1p24F)));
  return static_cast<uint16_t>(sign | ((bits - (112U << 23) + 0xfffU + ((bits >> 13) & 1U)) >> 13));
}

// The two kinds of fp8 are fp16 with fewer bits: e5m2 has its range, and e4m3 is 256 times its lowest exponents.
WARPGAUGE_ANYWHERE float decode_fp8(uint8_t bits, bool is_e4m3) {
  if (!is_e4m3) return decode_fp16(static_cast<uint16_t>(bits << 8));
  if ((bits & 0x7fU) == 0x7fU) return NAN;
  return 256 * decode_fp16(static_cast<uint16_t>((bits & 0x80U) << 8 | (bits & 0x7fU) << 7));
}

WARPGAUGE_ANYWHERE uint8_t encode_fp8(float value, bool is_e4m3) {
  const uint32_t sign = (same_bits<uint32_t>(value) >> 24) & 0x80U;
  const int fraction_bits = is_e4m3 ? 3 : 2, least_exponent = is_e4m3 ? -6 : -14;
  const float magnitude = fabsf(value);
  if (!(magnitude <= (is_e4m3 ? 464.0F : 61439.0F))) return sign | (is_e4m3 || value != value ? 0x7fU : 0x7cU);
  const int own_exponent = static_cast<int>(same_bits<uint32_t>(magnitude) >> 23) - 127;
  const int exponent = own_exponent < least_exponent ? least_exponent : own_exponent;
  const auto steps = static_cast<int>(rintf(ldexpf(magnitude, fraction_bits - exponent)));
  return static_cast<uint8_t>(sign | (steps + ((exponent - least_exponent) << fraction_bits)));
}

// Calls `visit` with a null pointer to what holds an element. Types that C++ lacks are held as their bits.
template <class Visit>
WARPGAUGE_ANYWHERE auto with_storage(Element type, Visit visit) {
  switch (type) {
    case Element::fp32:
      return visit(static_cast<float*>(nullptr));
    case Element::fp64:
      return visit(static_cast<double*>(nullptr));
    case Element::int8:
      return visit(static_cast<int8_t*>(nullptr));
    case Element::int16:
      return visit(static_cast<int16_t*>(nullptr));
    case Element::int32:
      return visit(static_cast<int32_t*>(nullptr));
    case Element::int64:
      return visit(static_cast<int64_t*>(nullptr));
    case Element::uint16:
      return visit(static_cast<uint16_t*>(nullptr));
    case Element::uint32:
      return visit(static_cast<uint32_t*>(nullptr));
    case Element::uint64:
    case Element::complex64:
      return visit(static_cast<uint64_t*>(nullptr));
    default:
      return visit(static_cast<uint8_t*>(nullptr));
  }
}

WARPGAUGE_ANYWHERE double load_element(const void* at, Element type) {
  if (type == Element::bf16) return decode_bf16(*static_cast<const uint16_t*>(at));
  if (type == Element::fp16) return decode_fp16(*static_cast<const uint16_t*>(at));
  if (type == Element::fp8_e4m3 || type == Element::fp8_e5m2)
    return decode_fp8(*static_cast<const uint8_t*>(at), type == Element::fp8_e4m3);
  return with_storage(type, [=]<class T>(T*) { return static_cast<double>(*static_cast<const T*>(at)); });
}

WARPGAUGE_ANYWHERE void store_element(void* at, Element type, double value) {
  if (type == Element::bf16)
    *static_cast<uint16_t*>(at) = encode_bf16(static_cast<float>(value));
  else if (type == Element::fp16)
    *static_cast<uint16_t*>(at) = encode_fp16(static_cast<float>(value));
  else if (type == Element::fp8_e4m3 || type == Element::fp8_e5m2)
    *static_cast<uint8_t*>(at) = encode_fp8(static_cast<float>(value), type == Element::fp8_e4m3);
  else
    with_storage(type, [=]<class T>(T*) { *static_cast<T*>(at) = static_cast<T>(value); });
}

WARPGAUGE_ANYWHERE uint64_t load_bits(const void* at, int bytes) {
  if (bytes == 1) return *static_cast<const uint8_t*>(at);
  if (bytes == 2) return *static_cast<const uint16_t*>(at);
  return bytes == 4 ? *static_cast<const uint32_t*>(at) : *static_cast<const uint64_t*>(at);
}

// The SplitMix64 finaliser.
WARPGAUGE_ANYWHERE uint64_t scramble(uint64_t value) {
  value += 0x9e3779b97f4a7c15ULL;
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9ULL;
  value = (value ^ (value >> 27)) * 0x94d049bb133111ebULL;
  return value ^ (value >> 31);
}

struct View {
  static constexpr int kMaxRank = 8;
  char* data = nullptr;
  Element type = Element::uint8;
  int element_bytes = 1;
  int rank = 0;
  int64_t shape[kMaxRank] = {};
  int64_t strides[kMaxRank] = {};  // In elements.
  bool dense = false;

  WARPGAUGE_ANYWHERE int64_t count() const {
    int64_t total = 1;
    for (int axis = 0; axis < rank; ++axis) total *= shape[axis];
    return total;
  }

  // The address of the element at a row-major position.
  WARPGAUGE_ANYWHERE char* at(int64_t position) const {
    if (dense) return data + position * element_bytes;
    int64_t offset = 0;
    for (int axis = rank - 1; axis > 0; --axis) {
      // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): dense_view refuses a rank above kMaxRank.
      offset += position % shape[axis] * strides[axis];
      position /= shape[axis];
    }
    return data + (offset + position * strides[0]) * element_bytes;
  }

  // One element's term of a checksum that may be added up in any order.
  WARPGAUGE_ANYWHERE uint64_t checksum_term(int64_t position) const {
    return scramble(scramble(position) ^ load_bits(at(position), element_bytes));
  }
};

// Makes other values of the same signs and ranges out of a tensor's own.
struct Variation {
  double factor = 1;
  int64_t shift = 0;  // Positions by which the elements rotate.
};

WARPGAUGE_ANYWHERE void convert_element(const View& from, const View& to, int64_t position, int64_t count,
                                        Variation variation) {
  const int64_t source = position + variation.shift;
  const char* element = from.at(source < count ? source : source - count);
  if (from.type == to.type && to.element_bytes == 8 && variation.factor == 1) {  // A double would lose bits.
    *reinterpret_cast<uint64_t*>(to.at(position)) = load_bits(element, 8);
  } else {
    store_element(to.at(position), to.type, variation.factor * load_element(element, from.type));
  }
}

}  // namespace warpgauge::harness
