// Memory and timing on the CPU or the GPU, behind one interface.
#pragma once

#include <functional>
#include <memory>

#include "harness/tensor/fill.h"
#include "harness/tensor/packed.h"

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
  virtual double free_bytes() const = 0;
  virtual bool throttled() const { return false; }

  virtual std::shared_ptr<char> allocate(int64_t bytes) = 0;
  virtual void set_bytes(char* data, int64_t bytes, uint8_t value) = 0;
  virtual void generate(const View& view, const Fill& fill, uint64_t seed) = 0;
  // A host tensor in this backend's memory.
  virtual Packed resident(const Packed& tensor) = 0;
  virtual void convert(const View& from, const View& to, Variation variation) = 0;
  // Any thread may call this, once the work that writes the view has finished.
  virtual Tensor read(const View& view) = 0;
  // The elements in host memory, which may be the view's own.
  virtual Packed fetch(const View& view) {
    Packed same;
    same.view = view;
    return same;
  }
  // Checksums are taken in the order of the stream, and collected with one wait.
  virtual void enqueue_checksum(const View& view) = 0;
  virtual std::vector<uint64_t> take_checksums() = 0;
  // Leaves the view in the cache as repeated reading does.
  virtual void warm(const View& /*view*/) {}

  // Holds the stream back for a moment, so that work sent to another stream runs out of order.
  virtual void stall() {}
  // Waits for all work and throws if any of it faulted.
  virtual void finish() {}
  virtual Replay record(const std::function<void()>& work, bool capturable) = 0;
  // Gives the host `lead_seconds` to enqueue the work, and times only the GPU.
  virtual Replay record_queued(const std::function<void()>& work, double /*lead_seconds*/) {
    return record(work, false);
  }
};

Backend& host_backend();

// What the factors of a matrix product are.
struct ProductType {
  Element element = Element::bf16;
  bool tf32 = false;

  auto operator<=>(const ProductType&) const = default;
};

class GpuBackend : public Backend {
 public:
  enum class Copier { cublas, streaming_kernel };
  // From the memory's clock and width, in bytes per second. Zero if the driver does not say.
  virtual double rated_bandwidth() const = 0;
  virtual void copy(Copier copier, char* to, const char* from, int64_t bytes) = 0;
  virtual void launch_empty_kernel() {}
  // The library's best ways to enqueue a product of random square matrices. None if the GPU lacks the type.
  virtual std::vector<std::function<void()>> products(ProductType /*type*/, int64_t /*side*/) { return {}; }
};

struct Gpu {
  GpuBackend* backend = nullptr;
  std::string absence;  // Why there is no backend.
};

// Starts CUDA on first use. A process that has called this cannot fork workers.
const Gpu& gpu();

}  // namespace warpgauge::harness
