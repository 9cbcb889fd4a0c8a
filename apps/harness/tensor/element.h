// The element types. Everything that differs between them is in this table.
#pragma once

#include <cfloat>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace warpgauge::harness {

enum class Element : uint8_t {
  bf16,
  fp16,
  fp32,
  fp64,
  fp8_e4m3,
  fp8_e5m2,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  boolean,
  fp8_e4m3fnuz,
  fp8_e5m2fnuz,
  fp8_e8m0,
  fp4x2,
  complex64
};

struct ElementInfo {
  // `quantised` values are floating, but coarse enough to be judged like integers. Of `opaque` ones the program only
  // moves the bits, and PyTorch reads them.
  enum class Kind { floating, quantised, integer, natural, boolean, opaque };
  Element type;
  std::string_view name;
  std::string_view long_name;  // As PyTorch and fixtures have it.
  int bytes;
  Kind kind;
  int dlpack_code;
  double tolerance = 0;
  double smallest_step = 0;  // Kernels may flush subnormal fp32 values, and so those of bf16.
  double largest = 0;
};

inline constexpr ElementInfo kElements[] = {
    {Element::bf16, "bf16", "bfloat16", 2, ElementInfo::Kind::floating, 4, 8e-3, 0x1p-126, 0x1.fep127},
    {Element::fp16, "fp16", "float16", 2, ElementInfo::Kind::floating, 2, 1e-3, 0x1p-24, 65504},
    {Element::fp32, "fp32", "float32", 4, ElementInfo::Kind::floating, 2, 1e-5, 0x1p-126, FLT_MAX},
    {Element::fp64, "fp64", "float64", 8, ElementInfo::Kind::floating, 2, 1e-10, DBL_MIN, DBL_MAX},
    {Element::fp8_e4m3, "fp8_e4m3", "float8_e4m3fn", 1, ElementInfo::Kind::quantised, 10},
    {Element::fp8_e5m2, "fp8_e5m2", "float8_e5m2", 1, ElementInfo::Kind::quantised, 12},
    {Element::int8, "int8", "int8", 1, ElementInfo::Kind::integer, 0},
    {Element::int16, "int16", "int16", 2, ElementInfo::Kind::integer, 0},
    {Element::int32, "int32", "int32", 4, ElementInfo::Kind::integer, 0},
    {Element::int64, "int64", "int64", 8, ElementInfo::Kind::integer, 0},
    {Element::uint8, "uint8", "uint8", 1, ElementInfo::Kind::natural, 1},
    {Element::uint16, "uint16", "uint16", 2, ElementInfo::Kind::natural, 1},
    {Element::uint32, "uint32", "uint32", 4, ElementInfo::Kind::natural, 1},
    {Element::uint64, "uint64", "uint64", 8, ElementInfo::Kind::natural, 1},
    {Element::boolean, "bool", "bool", 1, ElementInfo::Kind::boolean, 6},
    {Element::fp8_e4m3fnuz, "fp8_e4m3fnuz", "float8_e4m3fnuz", 1, ElementInfo::Kind::opaque, 11},
    {Element::fp8_e5m2fnuz, "fp8_e5m2fnuz", "float8_e5m2fnuz", 1, ElementInfo::Kind::opaque, 13},
    {Element::fp8_e8m0, "fp8_e8m0", "float8_e8m0fnu", 1, ElementInfo::Kind::opaque, 14},
    {Element::fp4x2, "fp4x2", "float4_e2m1fn_x2", 1, ElementInfo::Kind::opaque, 1},
    {Element::complex64, "complex64", "complex64", 8, ElementInfo::Kind::opaque, 5},
};

// Of fp32 values that went through products in TF32.
inline constexpr double kTf32Tolerance = 2e-3;

// The types that a case of a built-in operator can have.
inline constexpr Element kCaseTypes[] = {Element::bf16, Element::fp16, Element::fp32};

const ElementInfo& info_of(Element type);
inline std::string name_of(Element type) { return std::string(info_of(type).name); }
inline int64_t size_of(Element type) { return info_of(type).bytes; }
inline bool is_floating(Element type) { return info_of(type).kind == ElementInfo::Kind::floating; }
inline Element coarser(Element one, Element other) {
  return info_of(one).tolerance >= info_of(other).tolerance ? one : other;
}

// These take the usual spellings, such as "torch.bfloat16" and "half". The first refuses an unknown one.
Element element_named(const std::string& name);
std::optional<Element> parse_element(const std::string& name);
// Only those of kCaseTypes.
std::optional<Element> parse_case_type(const std::string& name);

}  // namespace warpgauge::harness
