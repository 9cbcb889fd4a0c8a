#include "harness/model/part.h"

#include "harness/base/machine.h"
#include "harness/model/operator.h"

namespace warpgauge::harness {
namespace {

constexpr int64_t kPartElements = 1 << 18;
constexpr double kWorkingBytesPerElement = 32;

void resize(Case& part, const std::string& symbol, int64_t extent) {
  part.sizes[symbol] = extent;
  for (auto* specs : {&part.inputs, &part.outputs}) {
    for (TensorSpec& spec : *specs) {
      for (size_t axis = 0; axis < spec.axes.size(); ++axis) {
        if (spec.axes[axis] == symbol) spec.shape[axis] = extent;
      }
    }
  }
}

int64_t pieces_of(int64_t size, int64_t extent) { return (size + extent - 1) / extent; }

}  // namespace

Shape Part::origin_of(const TensorSpec& spec) const {
  Shape start;
  for (const std::string& symbol : spec.axes) start.push_back(origin.contains(symbol) ? origin.at(symbol) : 0);
  return start;
}

View Part::window_of(const TensorSpec& spec, const View& whole) const {
  return window(whole, origin_of(spec), spec.shape);
}

void Part::read_inputs(Backend& backend, const Views& whole) {
  require_memory(working_bytes(), "the smallest part that this case splits into");
  for (const TensorSpec& spec : inputs) values[spec.name] = backend.read(window_of(spec, whole.at(spec.name)));
}

double Part::working_bytes() const { return kWorkingBytesPerElement * static_cast<double>(element_count()); }

Partition::Partition(const Case& whole) : whole_(whole) {
  Case part = whole;
  for (const std::string& symbol : whole.op->independent) {
    if (symbol == whole.indivisible) continue;
    const int64_t size = whole.size(symbol);
    if (part.element_count() <= kPartElements || size == 0) break;
    extents_[symbol] = pieces_of(size, pieces_of(part.element_count(), kPartElements));
    resize(part, symbol, extents_[symbol]);
    count_ *= pieces_of(size, extents_[symbol]);
  }
}

Part Partition::at(int64_t index) const {
  Part part{whole_};
  for (const std::string& symbol : whole_.op->independent) part.origin[symbol] = 0;
  for (const auto& [symbol, extent] : extents_) {
    const int64_t pieces = pieces_of(whole_.size(symbol), extent);
    part.origin[symbol] = index % pieces * extent;
    resize(part, symbol, std::min(extent, whole_.size(symbol) - part.origin[symbol]));
    index /= pieces;
  }
  whole_.op->narrow(part, part.origin);
  return part;
}

}  // namespace warpgauge::harness
