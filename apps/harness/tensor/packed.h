// A dense tensor in its own element type, which for bf16 is a quarter of the memory of a Tensor.
#pragma once

#include <memory>

#include "harness/tensor/tensor.h"

namespace warpgauge::harness {

// Copies share the elements.
struct Packed {
  std::shared_ptr<char> memory;
  View view;

  Packed() = default;
  // In host memory, and not initialised.
  Packed(Element type, const Shape& shape);
  Packed(Element type, const Tensor& tensor);

  int64_t count() const { return view.count(); }
  double operator[](int64_t position) const { return load_element(view.at(position), view.type); }
  // Whether `type` holds every element that fp32 holds.
  bool fits(Element type) const;
};

Views views_of(const std::map<std::string, Packed>& tensors);

}  // namespace warpgauge::harness
