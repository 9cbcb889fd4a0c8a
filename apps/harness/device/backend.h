// Memory and timing on the CPU or the GPU, behind one interface.
#pragma once

#include <functional>
#include <memory>

#include "harness/tensor/fill.h"
#include "harness/tensor/tensor.h"

namespace warpgauge::harness {

// Work that can be repeated and timed.
struct Replay {
  std::string timer;
  std::function<double()> seconds;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;
  virtual void* stream() const { return nullptr; }
  virtual double cache_bytes() const { return 0; }
  virtual bool throttled() const { return false; }

  virtual std::shared_ptr<char> allocate(int64_t bytes) = 0;
  virtual void set_bytes(char* data, int64_t bytes, uint8_t value) = 0;
  virtual void generate(const View& view, const Fill& fill, uint64_t seed) = 0;
  virtual void write(const View& view, const Tensor& tensor) = 0;
  virtual Tensor read(const View& view) = 0;
  virtual uint64_t checksum(const View& view) = 0;

  // Holds the stream back for a moment, so that work sent to another stream runs out of order.
  virtual void stall() {}
  // Waits for all work and throws if any of it faulted.
  virtual void finish() {}
  virtual Replay record(const std::function<void()>& work, bool capturable) = 0;
};

Backend& host_backend();

class GpuBackend : public Backend {
 public:
  enum class Copier { cublas, streaming_kernel };
  virtual void copy(Copier copier, char* to, const char* from, int64_t bytes) = 0;
};

struct Gpu {
  GpuBackend* backend = nullptr;
  std::string absence;  // Why there is no backend.
};

// Starts CUDA on first use. A process that has called this cannot fork workers.
const Gpu& gpu();

}  // namespace warpgauge::harness
