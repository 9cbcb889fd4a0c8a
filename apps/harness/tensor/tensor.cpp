#include "harness/tensor/tensor.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "harness/base/errors.h"
#include "harness/base/text.h"

namespace warpgauge::harness {

Tensor::Tensor(Shape extents) : shape(std::move(extents)), values(count_of(shape)) {}

int64_t count_of(const Shape& shape) {
  constexpr int64_t kLimit = int64_t{1} << 48;
  int64_t nonzero = 1;
  for (const int64_t extent : shape) {
    if (extent < 0 || extent > kLimit / nonzero)
      refuse("shape {} is beyond the limit of 2^48 elements", describe(shape));
    nonzero *= std::max<int64_t>(extent, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : nonzero;
}

std::string describe(const Shape& shape) { return fmt::format("({})", fmt::join(shape, ", ")); }

View dense_view(void* data, Element type, const Shape& shape) {
  View view{.data = static_cast<char*>(data), .type = type, .rank = static_cast<int>(shape.size()), .dense = true};
  int64_t stride = 1;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    view.shape[axis] = shape[axis];
    view.strides[axis] = stride;
    stride *= shape[axis];
  }
  return view;
}

std::string name_of(Element type) {
  static constexpr std::array kNames{"bf16", "fp16", "fp32", "fp64", "byte", "int16", "int32", "uint32", "int64"};
  return kNames.at(static_cast<size_t>(type));
}

std::optional<Element> parse_floating_type(std::string name) {
  name = normalised_name(name);
  name.erase(0, name.rfind('.') + 1);
  if (name == "bf16" || name == "bfloat16") return Element::bf16;
  if (name == "fp16" || name == "f16" || name == "float16" || name == "half") return Element::fp16;
  if (name == "fp32" || name == "f32" || name == "float32" || name == "float") return Element::fp32;
  return std::nullopt;
}

double round_to(Element type, double value) {
  if (type == Element::bf16) return decode_bf16(encode_bf16(static_cast<float>(value)));
  if (type == Element::fp16) return decode_fp16(encode_fp16(static_cast<float>(value)));
  return type == Element::fp32 ? static_cast<float>(value) : value;
}

Tensor rounded_to(Element type, Tensor tensor) {
  for (double& value : tensor.values) value = round_to(type, value);
  return tensor;
}

bool fits(Element type, const Tensor& tensor) {
  return std::ranges::all_of(tensor.values,
                             [&](double value) { return std::isnan(value) || round_to(type, value) == value; });
}

}  // namespace warpgauge::harness
