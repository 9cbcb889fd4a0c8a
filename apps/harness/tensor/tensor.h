#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/tensor/view.h"

namespace warpgauge::harness {

using Shape = std::vector<int64_t>;

// A host tensor. Doubles hold every supported element exactly.
struct Tensor {
  Shape shape;
  std::vector<double> values;

  Tensor() = default;
  explicit Tensor(Shape extents);
  Tensor(Shape extents, std::vector<double> contents) : shape(std::move(extents)), values(std::move(contents)) {}
  int64_t count() const { return static_cast<int64_t>(values.size()); }
};

using Tensors = std::map<std::string, Tensor>;
using Views = std::map<std::string, View>;

// Refuses shapes whose size in bytes could overflow.
int64_t count_of(const Shape& shape);
std::string describe(const Shape& shape);
View dense_view(void* data, Element type, const Shape& shape);

inline double round_to(Element type, double value) {
  if (type == Element::bf16) return decode_bf16(encode_bf16(static_cast<float>(value)));
  if (type == Element::fp16) return decode_fp16(encode_fp16(static_cast<float>(value)));
  return type == Element::fp32 ? static_cast<float>(value) : value;
}

Tensor rounded_to(Element type, Tensor tensor);

Shape shape_of(const View& view);
// The block of these extents that starts at `origin`.
View window(View whole, const Shape& origin, const Shape& extents);
// These two are for host memory.
Tensor read_view(const View& view);
void write_view(const View& view, const Tensor& tensor);

}  // namespace warpgauge::harness
