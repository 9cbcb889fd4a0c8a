// A case's tensors in a backend's memory, with guard bytes around and between their lines.
#pragma once

#include "harness/device/backend.h"
#include "harness/model/implementation.h"

namespace warpgauge::harness {

// The shape and strides of a tensor, with no memory yet.
View layout_of(const TensorSpec& spec);

class Buffer {
 public:
  Buffer(Backend& backend, const TensorSpec& spec, bool guarded);

  const View& view() const { return view_; }
  // Sets every byte, guards included.
  void poison(uint8_t pattern) const { backend_->set_bytes(memory_.get(), bytes_, pattern); }
  // The bytes around and between the tensor's lines, by where they lie.
  const std::vector<std::pair<std::string, View>>& guards() const { return guards_; }

 private:
  Backend* backend_;
  std::shared_ptr<char> memory_;
  int64_t bytes_ = 0;
  View view_;
  std::vector<std::pair<std::string, View>> guards_;
};

class InputSource {
 public:
  InputSource(Backend& backend, const Case& problem);

  // Those of the case's inputs that `views` has.
  void fill(const Views& views, Draw draw) const;
  // The --seed that generates this draw.
  uint64_t seed_of(Draw draw) const;

 private:
  Variation variation(const TensorSpec& spec, Draw draw) const;

  Backend& backend_;
  const Case& problem_;
  std::map<std::string, Packed> given_;
};

// One draw of the inputs as that backend makes it, dense and in host memory.
std::map<std::string, Packed> drawn_inputs(Backend& backend, const Case& problem, Draw draw);

// All ones reads as NaN or -1. Those can be right answers, so there is a second pattern.
enum class Poison : uint8_t { first = 0xff, second = 0x5a };

class BufferSet {
 public:
  BufferSet(Backend& backend, const Case& problem, const InputSource& source, size_t workspace_bytes, bool guarded);
  BufferSet(const BufferSet&) = delete;
  BufferSet& operator=(const BufferSet&) = delete;

  Call& call() { return call_; }
  Draw draw() const { return draw_; }
  void load_inputs(Draw draw, Poison poison);
  void poison_outputs() const;

  // The inputs as they were loaded, even those that an output has replaced. None if an example can draw them again.
  Views original_inputs();
  // The first copy of each.
  Views outputs() const;
  // Of the inputs that no output replaces.
  std::vector<uint64_t> input_checksums() const;
  // Throws OutOfBounds or WrongResult if a guard or an input changed.
  void require_intact(const std::vector<uint64_t>& input_checksums_before) const;
  // One for each copy of each output, which `output_at` names.
  void enqueue_output_checksums() const;
  const std::string& output_at(size_t checksum) const;
  // Throws WrongResult if the copies of an output differ.
  std::vector<uint64_t> output_checksums() const;

 private:
  bool is_replaced(const std::string& input) const;

  Backend& backend_;
  const Case& problem_;
  const InputSource& source_;
  std::map<std::string, Buffer> inputs_, originals_;
  std::multimap<std::string, Buffer> written_;  // Outputs with buffers of their own, and the workspace.
  std::vector<std::pair<std::string, View>> output_copies_;
  Draw draw_ = Draw::own;
  std::optional<Poison> poison_;
  Call call_;
};

}  // namespace warpgauge::harness
