#include "harness/check/buffers.h"

#include <algorithm>

#include "harness/base/errors.h"

namespace warpgauge::harness {
namespace {

constexpr int64_t kGuardBytes = 4096;

uint64_t checksum_of_pattern(int64_t count, uint8_t pattern) {
  uint64_t sum = 0;
  for (int64_t at = 0; at < count; ++at) sum += scramble(scramble(at) ^ pattern);
  return sum;
}

}  // namespace

View layout_of(const TensorSpec& spec) {
  View view = dense_view(nullptr, spec.type, spec.shape);
  if (spec.padding > 0 || spec.transposed) {
    view.dense = false;
    view.strides[0] = spec.transposed ? 1 : spec.shape[1] + spec.padding;
    view.strides[1] = spec.transposed ? spec.shape[0] + spec.padding : 1;
  }
  return view;
}

Buffer::Buffer(Backend& backend, const TensorSpec& spec, bool guarded) : backend_(&backend) {
  const int64_t element = size_of(spec.type);
  const int64_t count = count_of(spec.shape);
  const int64_t length = spec.transposed ? spec.shape.front() : spec.shape.back();
  const int64_t lines = count == 0 ? 0 : count / length;
  const int64_t pitch = length + spec.padding;
  const int64_t extent = count == 0 ? 0 : (count_of({lines, pitch}) - spec.padding) * element;
  const int64_t after = guarded ? kGuardBytes : 0;
  const int64_t before = after + spec.offset * element;
  bytes_ = before + extent + after;
  memory_ = backend.allocate(bytes_);

  view_ = layout_of(spec);
  view_.data = memory_.get() + before;
  guards_.emplace_back("before the start", dense_view(memory_.get(), Element::byte, {before}));
  guards_.emplace_back("past the end", dense_view(view_.data + extent, Element::byte, {after}));
  if (spec.padding > 0 && lines > 1) {
    guards_.emplace_back("between the rows", View{view_.data + length * element,
                                                  Element::byte,
                                                  2,
                                                  {lines - 1, spec.padding * element},
                                                  {pitch * element, 1}});
  }
}

std::string Buffer::damage(uint8_t pattern) const {
  for (const auto& [where, guard] : guards_) {
    if (backend_->checksum(guard) != checksum_of_pattern(guard.count(), pattern)) return where;
  }
  return "";
}

BufferSet::BufferSet(Backend& backend, const Case& problem, size_t workspace_bytes, bool guarded)
    : backend_(backend),
      problem_(problem),
      call_{.problem = &problem, .workspace_bytes = workspace_bytes, .stream = backend.stream()} {
  for (const TensorSpec& spec : problem.inputs) {
    call_.inputs[spec.name] = inputs_.emplace(spec.name, Buffer(backend, spec, guarded)).first->second.view();
  }
  for (const TensorSpec& spec : problem.outputs) {
    for (int copy = 0; copy < spec.copies; ++copy) {
      call_.outputs[spec.name].push_back(
          spec.overwrites.empty() ? written_.emplace(spec.name, Buffer(backend, spec, guarded))->second.view()
                                  : call_.inputs.at(spec.overwrites));
    }
  }
  if (workspace_bytes > 0) {
    const TensorSpec scratch{.type = Element::byte, .shape = {static_cast<int64_t>(workspace_bytes)}};
    call_.workspace = written_.emplace("the workspace", Buffer(backend, scratch, guarded))->second.view().data;
  }
}

void BufferSet::load_inputs(InputSet set, uint8_t pattern) {
  pattern_ = pattern;
  for (const TensorSpec& spec : problem_.inputs) {
    const Buffer& buffer = inputs_.at(spec.name);
    buffer.poison(pattern);
    if (!problem_.given.contains(spec.name)) {
      backend_.generate(buffer.view(), spec.fill, set == InputSet::first ? problem_.seed : ~problem_.seed);
    } else if (set == InputSet::first || !is_floating(spec.type)) {
      backend_.write(buffer.view(), problem_.given.at(spec.name));
    } else {
      Tensor shrunk = problem_.given.at(spec.name);  // Keeps signs and ranges, so the inputs stay valid.
      for (double& value : shrunk.values) value *= 0.75;
      backend_.write(buffer.view(), shrunk);
    }
    if (std::ranges::count(problem_.outputs, spec.name, &TensorSpec::overwrites) == 0)
      input_checksums_[spec.name] = backend_.checksum(buffer.view());
  }
}

void BufferSet::poison_outputs() const {
  for (const auto& [name, buffer] : written_) buffer.poison(pattern_);
}

void BufferSet::require_intact() const {
  const auto require_guards = [&](const auto& buffers) {
    for (const auto& [name, buffer] : buffers) {
      const std::string where = buffer.damage(pattern_);
      if (!where.empty()) throw WrongResult(fmt::format("wrote out of bounds, {} of {}", where, name));
    }
  };
  require_guards(written_);
  require_guards(inputs_);
  for (const auto& [name, checksum] : input_checksums_) {
    if (backend_.checksum(inputs_.at(name).view()) != checksum) throw WrongResult("changed its input " + name);
  }
}

std::map<std::string, uint64_t> BufferSet::output_checksums() const {
  std::map<std::string, uint64_t> checksums;
  for (const auto& [name, copies] : call_.outputs) {
    checksums[name] = backend_.checksum(copies.front());
    for (size_t copy = 1; copy < copies.size(); ++copy) {
      if (backend_.checksum(copies[copy]) != checksums[name])
        throw WrongResult(fmt::format("copy {} of {} differs from copy 0", copy, name));
    }
  }
  return checksums;
}

}  // namespace warpgauge::harness
