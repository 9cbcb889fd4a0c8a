#include "harness/check/buffers.h"

#include <algorithm>

#include "harness/base/errors.h"
#include "harness/model/operator.h"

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
  if (!spec.strides.empty() && !std::equal(spec.strides.begin(), spec.strides.end(), view.strides)) {
    view.dense = false;
    std::ranges::copy(spec.strides, view.strides);
  } else if (spec.padding > 0 || spec.transposed) {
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
  count_of({lines, pitch});
  view_ = layout_of(spec);
  int64_t extent = count == 0 ? 0 : element;
  for (int axis = 0; count > 0 && axis < view_.rank; ++axis)
    extent += (view_.shape[axis] - 1) * view_.strides[axis] * element;
  const int64_t after = guarded ? kGuardBytes : 0;
  const int64_t before = after + spec.offset * element;
  bytes_ = before + extent + after;
  memory_ = backend.allocate(bytes_);

  view_.data = memory_.get() + before;
  guards_.emplace_back("before the start", dense_view(memory_.get(), Element::uint8, {before}));
  guards_.emplace_back("past the end", dense_view(view_.data + extent, Element::uint8, {after}));
  if (spec.padding > 0 && lines > 1) {
    guards_.emplace_back("between the rows", View{view_.data + length * element,
                                                  Element::uint8,
                                                  1,
                                                  2,
                                                  {lines - 1, spec.padding * element},
                                                  {pitch * element, 1}});
  }
}

InputSource::InputSource(Backend& backend, const Case& problem) : backend_(backend), problem_(problem) {
  if (problem.op->has_example) return;
  for (const auto& [name, tensor] : problem.given) given_[name] = backend.resident(tensor);
}

void InputSource::fill(const Views& views, Draw draw) const {
  if (problem_.op->has_example) return problem_.oracle->draw(backend_, views, draw);
  for (const TensorSpec& spec : problem_.inputs) {
    if (!views.contains(spec.name)) continue;
    if (given_.contains(spec.name))
      backend_.convert(given_.at(spec.name).view, views.at(spec.name), variation(spec, draw));
    else
      backend_.generate(views.at(spec.name), spec.fill, seed_of(draw));
  }
}

uint64_t InputSource::seed_of(Draw draw) const {
  if (draw == Draw::own) return problem_.seed;
  return draw == Draw::second ? ~problem_.seed : scramble(scramble(problem_.seed) + static_cast<uint64_t>(draw));
}

// Shrinking keeps signs and ranges, and rotating keeps lines whole, so the inputs stay valid. Indices and offsets
// belong to their places, and rotate only where they are all that there is.
Variation InputSource::variation(const TensorSpec& spec, Draw draw) const {
  const int64_t count = count_of(spec.shape);
  if (draw == Draw::own || count == 0 || (!is_floating(spec.type) && is_floating(problem_.dtype))) return {};
  const uint64_t bits = scramble(seed_of(draw));
  const auto lines = static_cast<uint64_t>(count / spec.shape.back());
  const int64_t shift = static_cast<int64_t>((bits >> 32) % lines) * spec.shape.back();
  if (!is_floating(spec.type)) return {.shift = shift};
  return draw == Draw::second ? Variation{.factor = 0.75} : Variation{0.5 + 0.5 * unit_interval(bits), shift};
}

std::map<std::string, Packed> drawn_inputs(Backend& backend, const Case& problem, Draw draw) {
  std::map<std::string, Packed> inputs;
  Views views;
  for (const TensorSpec& spec : problem.inputs) {
    Packed& input = inputs[spec.name];
    input.memory = backend.allocate(count_of(spec.shape) * size_of(spec.type));
    views[spec.name] = input.view = dense_view(input.memory.get(), spec.type, spec.shape);
  }
  const InputSource source(backend, problem);
  source.fill(views, draw);
  backend.finish();
  for (auto& [name, input] : inputs) {
    if (const Packed copy = backend.fetch(input.view); copy.memory) input = copy;
  }
  return inputs;
}

BufferSet::BufferSet(Backend& backend, const Case& problem, const InputSource& source, size_t workspace_bytes,
                     bool guarded)
    : backend_(backend),
      problem_(problem),
      source_(source),
      call_{.problem = &problem, .workspace_bytes = workspace_bytes, .stream = backend.stream()} {
  for (const TensorSpec& spec : problem.inputs) {
    call_.inputs[spec.name] = inputs_.emplace(spec.name, Buffer(backend, spec, guarded)).first->second.view();
  }
  for (const TensorSpec& spec : problem.outputs) {
    for (int copy = 0; copy < spec.copies; ++copy) {
      const View view = spec.overwrites.empty()
                            ? written_.emplace(spec.name, Buffer(backend, spec, guarded))->second.view()
                            : call_.inputs.at(spec.overwrites);
      call_.outputs[spec.name].push_back(view);
      output_copies_.emplace_back(spec.name, view);
    }
  }
  if (workspace_bytes > 0) {
    const TensorSpec scratch{.type = Element::uint8, .shape = {static_cast<int64_t>(workspace_bytes)}};
    call_.workspace = written_.emplace("the workspace", Buffer(backend, scratch, guarded))->second.view().data;
  }
}

void BufferSet::load_inputs(Draw draw, Poison poison) {
  for (const auto& [name, buffer] : inputs_) {
    if (poison_ != poison) buffer.poison(static_cast<uint8_t>(poison));
  }
  source_.fill(call_.inputs, draw);
  draw_ = draw;
  poison_ = poison;
}

void BufferSet::poison_outputs() const {
  for (const auto& [name, buffer] : written_) buffer.poison(static_cast<uint8_t>(poison_.value_or(Poison::first)));
}

bool BufferSet::is_replaced(const std::string& input) const {
  return std::ranges::count(problem_.outputs, input, &TensorSpec::overwrites) > 0 ||
         problem_.find_input(input)->may_change;
}

Views BufferSet::original_inputs() {
  Views views;
  if (!problem_.op->has_example) {
    for (const TensorSpec& spec : problem_.inputs) {
      if (is_replaced(spec.name))
        views[spec.name] = originals_.try_emplace(spec.name, backend_, spec, false).first->second.view();
    }
    source_.fill(views, draw_);
    views.insert(call_.inputs.begin(), call_.inputs.end());
  }
  backend_.finish();
  return views;
}

Views BufferSet::outputs() const { return {output_copies_.begin(), output_copies_.end()}; }

std::vector<uint64_t> BufferSet::input_checksums() const {
  for (const auto& [name, buffer] : inputs_) {
    if (!is_replaced(name)) backend_.enqueue_checksum(buffer.view());
  }
  return backend_.take_checksums();
}

void BufferSet::require_intact(const std::vector<uint64_t>& input_checksums_before) const {
  std::vector<std::pair<std::string, int64_t>> guards;
  const auto enqueue_guards = [&](const auto& buffers) {
    for (const auto& [name, buffer] : buffers) {
      for (const auto& [where, guard] : buffer.guards()) {
        backend_.enqueue_checksum(guard);
        guards.emplace_back(fmt::format("{} of {}", where, name), guard.count());
      }
    }
  };
  enqueue_guards(written_);
  enqueue_guards(inputs_);
  const std::vector<uint64_t> sums = backend_.take_checksums();
  for (size_t at = 0; at < guards.size(); ++at) {
    if (sums[at] != checksum_of_pattern(guards[at].second, static_cast<uint8_t>(poison_.value_or(Poison::first))))
      throw OutOfBounds("wrote out of bounds, " + guards[at].first);
  }
  const std::vector<uint64_t> now = input_checksums();
  size_t at = 0;
  for (const auto& [name, buffer] : inputs_) {
    if (is_replaced(name)) continue;
    if (now[at] != input_checksums_before.at(at)) throw WrongResult("changed its input " + name);
    ++at;
  }
}

void BufferSet::enqueue_output_checksums() const {
  for (const auto& [name, view] : output_copies_) backend_.enqueue_checksum(view);
}

const std::string& BufferSet::output_at(size_t checksum) const { return output_copies_.at(checksum).first; }

std::vector<uint64_t> BufferSet::output_checksums() const {
  enqueue_output_checksums();
  std::vector<uint64_t> sums = backend_.take_checksums();
  for (size_t at = 0, first = 0; at < sums.size(); ++at) {
    if (output_at(at) != output_at(first)) first = at;
    if (sums[at] != sums[first])
      throw WrongResult(fmt::format("copy {} of {} differs from copy 0", at - first, output_at(at)));
  }
  return sums;
}

}  // namespace warpgauge::harness
