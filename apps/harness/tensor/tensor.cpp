#include "harness/tensor/tensor.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "harness/base/errors.h"

namespace warpgauge::harness {

namespace {

// Makes the common types constants, so that loops over elements have no switch in them.
template <class Body>
void with_element(Element type, Body body) {
  if (type == Element::bf16) return body(std::integral_constant<Element, Element::bf16>());
  if (type == Element::fp32) return body(std::integral_constant<Element, Element::fp32>());
  body(type);
}

template <class Visit>
void for_each_element(const View& view, Visit visit) {
  const int64_t count = view.count();
  // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): a view with gaps has 1 to kMaxRank axes.
  const int64_t run = view.dense ? count : view.shape[view.rank - 1];
  const int64_t step = (view.dense ? 1 : view.strides[view.rank - 1]) * size_of(view.type);
  with_element(view.type, [&](auto type) {
    for (int64_t first = 0; first < count; first += run) {
      char* start = view.at(first);
      for (int64_t at = 0; at < run; ++at) visit(start + at * step, first + at, type);
    }
  });
}

}  // namespace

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
  if (shape.size() > View::kMaxRank) refuse("shape {} has more than {} axes", describe(shape), View::kMaxRank);
  View view{.data = static_cast<char*>(data),
            .type = type,
            .element_bytes = info_of(type).bytes,
            .rank = static_cast<int>(shape.size()),
            .dense = true};
  int64_t stride = 1;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    view.shape[axis] = shape[axis];
    view.strides[axis] = stride;
    stride *= shape[axis];
  }
  return view;
}

Tensor rounded_to(Element type, Tensor tensor) {
  with_element(type, [&](auto constant) {
    for (double& value : tensor.values) value = round_to(constant, value);
  });
  return tensor;
}

Shape shape_of(const View& view) { return {view.shape, view.shape + view.rank}; }

View window(View whole, const Shape& origin, const Shape& extents) {
  bool has_outer_steps = false;
  for (int axis = 0; axis < whole.rank; ++axis) {
    whole.data += origin[axis] * whole.strides[axis] * size_of(whole.type);
    whole.dense = whole.dense && (!has_outer_steps || whole.shape[axis] == extents[axis]);
    whole.shape[axis] = extents[axis];
    has_outer_steps = has_outer_steps || extents[axis] > 1;
  }
  return whole;
}

Tensor read_view(const View& view) {
  Tensor tensor(shape_of(view));
  for_each_element(
      view, [&](const char* at, int64_t position, auto type) { tensor.values[position] = load_element(at, type); });
  return tensor;
}

void write_view(const View& view, const Tensor& tensor) {
  for_each_element(view,
                   [&](char* at, int64_t position, auto type) { store_element(at, type, tensor.values[position]); });
}

}  // namespace warpgauge::harness
