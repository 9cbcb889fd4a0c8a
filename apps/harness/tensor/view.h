// Element types and strided views. Host and device code share this header.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define WARPGAUGE_ANYWHERE __host__ __device__ inline
#else
#define WARPGAUGE_ANYWHERE inline
#endif

namespace warpgauge::harness {

enum class Element { bf16, fp16, fp32, fp64, byte, int16, int32, uint32, int64 };

WARPGAUGE_ANYWHERE bool is_floating(Element type) { return type <= Element::fp64; }

WARPGAUGE_ANYWHERE int64_t size_of(Element type) {
  if (type == Element::byte) return 1;
  if (type == Element::bf16 || type == Element::fp16 || type == Element::int16) return 2;
  return type == Element::fp64 || type == Element::int64 ? 8 : 4;
}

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

WARPGAUGE_ANYWHERE double load_element(const void* at, Element type) {
  switch (type) {
    case Element::bf16:
      return decode_bf16(*static_cast<const uint16_t*>(at));
    case Element::fp16:
      return decode_fp16(*static_cast<const uint16_t*>(at));
    case Element::fp32:
      return *static_cast<const float*>(at);
    case Element::fp64:
      return *static_cast<const double*>(at);
    case Element::byte:
      return *static_cast<const uint8_t*>(at);
    case Element::int16:
      return *static_cast<const int16_t*>(at);
    case Element::int32:
      return *static_cast<const int32_t*>(at);
    case Element::uint32:
      return *static_cast<const uint32_t*>(at);
    default:
      return static_cast<double>(*static_cast<const int64_t*>(at));
  }
}

WARPGAUGE_ANYWHERE void store_element(void* at, Element type, double value) {
  switch (type) {
    case Element::bf16:
      *static_cast<uint16_t*>(at) = encode_bf16(static_cast<float>(value));
      break;
    case Element::fp16:
      *static_cast<uint16_t*>(at) = encode_fp16(static_cast<float>(value));
      break;
    case Element::fp32:
      *static_cast<float*>(at) = static_cast<float>(value);
      break;
    case Element::fp64:
      *static_cast<double*>(at) = value;
      break;
    case Element::byte:
      *static_cast<uint8_t*>(at) = static_cast<uint8_t>(value);
      break;
    case Element::int16:
      *static_cast<int16_t*>(at) = static_cast<int16_t>(value);
      break;
    case Element::int32:
      *static_cast<int32_t*>(at) = static_cast<int32_t>(value);
      break;
    case Element::uint32:
      *static_cast<uint32_t*>(at) = static_cast<uint32_t>(value);
      break;
    default:
      *static_cast<int64_t*>(at) = static_cast<int64_t>(value);
  }
}

WARPGAUGE_ANYWHERE uint64_t load_bits(const void* at, Element type) {
  switch (size_of(type)) {
    case 1:
      return *static_cast<const uint8_t*>(at);
    case 2:
      return *static_cast<const uint16_t*>(at);
    case 4:
      return *static_cast<const uint32_t*>(at);
    default:
      return *static_cast<const uint64_t*>(at);
  }
}

// The SplitMix64 finaliser.
WARPGAUGE_ANYWHERE uint64_t scramble(uint64_t value) {
  value += 0x9e3779b97f4a7c15ULL;
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9ULL;
  value = (value ^ (value >> 27)) * 0x94d049bb133111ebULL;
  return value ^ (value >> 31);
}

struct View {
  static constexpr int kMaxRank = 4;
  char* data = nullptr;
  Element type = Element::byte;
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
    if (dense) return data + position * size_of(type);
    int64_t offset = 0;
    for (int axis = rank - 1; axis > 0; --axis) {
      // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): dense_view refuses a rank above kMaxRank.
      offset += position % shape[axis] * strides[axis];
      position /= shape[axis];
    }
    return data + (offset + position * strides[0]) * size_of(type);
  }

  // One element's term of a checksum that may be added up in any order.
  WARPGAUGE_ANYWHERE uint64_t checksum_term(int64_t position) const {
    return scramble(scramble(position) ^ load_bits(at(position), type));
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
  store_element(to.at(position), to.type,
                variation.factor * load_element(from.at(source < count ? source : source - count), from.type));
}

}  // namespace warpgauge::harness
