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

// Refuses shapes whose size in bytes could overflow.
int64_t count_of(const Shape& shape);
std::string describe(const Shape& shape);
View dense_view(void* data, Element type, const Shape& shape);

std::string name_of(Element type);
// Takes the usual spellings of the three floating types, such as "torch.bfloat16" and "half".
std::optional<Element> parse_floating_type(std::string name);

double round_to(Element type, double value);
Tensor rounded_to(Element type, Tensor tensor);
bool fits(Element type, const Tensor& tensor);

}  // namespace warpgauge::harness
