#include "harness/tensor/packed.h"

namespace warpgauge::harness {

Packed::Packed(Element type, const Shape& shape)
    : memory(static_cast<char*>(operator new(count_of(shape) * size_of(type))),
             [](char* data) { operator delete(data); }),
      view(dense_view(memory.get(), type, shape)) {}

Packed::Packed(Element type, const Tensor& tensor) : Packed(type, tensor.shape) { write_view(view, tensor); }

bool Packed::fits(Element type) const {
  for (int64_t at = 0, end = count(); at < end; ++at) {
    const double value = round_to(Element::fp32, (*this)[at]);
    if (!std::isnan(value) && round_to(type, value) != value) return false;
  }
  return true;
}

Views views_of(const std::map<std::string, Packed>& tensors) {
  Views views;
  for (const auto& [name, tensor] : tensors) views[name] = tensor.view;
  return views;
}

}  // namespace warpgauge::harness
