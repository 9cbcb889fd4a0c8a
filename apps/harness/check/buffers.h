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
  // Where a byte outside the tensor no longer holds the pattern, or nothing.
  std::string damage(uint8_t pattern) const;

 private:
  Backend* backend_;
  std::shared_ptr<char> memory_;
  int64_t bytes_ = 0;
  View view_;
  std::vector<std::pair<std::string, View>> guards_;
};

// The second set of inputs differs from the first, which exposes an answer that was cached.
enum class InputSet { first, second };

class BufferSet {
 public:
  BufferSet(Backend& backend, const Case& problem, size_t workspace_bytes, bool guarded);

  Call& call() { return call_; }
  void load_inputs(InputSet set, uint8_t pattern);
  void poison_outputs() const;
  // Throws WrongResult if a guard or an input changed since load_inputs.
  void require_intact() const;
  // Throws WrongResult if the copies of an output differ.
  std::map<std::string, uint64_t> output_checksums() const;

 private:
  Backend& backend_;
  const Case& problem_;
  std::map<std::string, Buffer> inputs_;
  std::multimap<std::string, Buffer> written_;  // Outputs with buffers of their own, and the workspace.
  std::map<std::string, uint64_t> input_checksums_;
  uint8_t pattern_ = 0;
  Call call_;
};

}  // namespace warpgauge::harness
