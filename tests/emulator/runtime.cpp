// Shows the emulator to the harness and the library as an H100, whose memory is the host's.
#include <cuda_runtime_api.h>

#include <cstring>

#include "common/planning.h"
#include "harness/device/backend.h"
#include "harness/device/cuda_handles.h"

namespace warpgauge {

const Device& actual_device() { return find_variant(kKnownDevices, "sm_90")->device; }

// Stricter than an H100, so that the way back to smaller clusters runs too.
bool cluster_fits(const void* /*kernel*/, const Grid& grid) { return grid.cluster <= 8; }

namespace harness {
namespace {

class EmulatedGpu final : public GpuBackend {
 public:
  std::string name() const override { return "emulated GPU"; }
  double free_bytes() const override { return host_.free_bytes(); }
  double rated_bandwidth() const override { return 0; }
  std::shared_ptr<char> allocate(int64_t bytes) override { return host_.allocate(bytes); }
  void set_bytes(char* data, int64_t bytes, uint8_t value) override { host_.set_bytes(data, bytes, value); }
  void generate(const View& view, const Fill& fill, uint64_t seed) override { host_.generate(view, fill, seed); }
  Packed resident(const Packed& tensor) override { return tensor; }
  void convert(const View& from, const View& to, Variation variation) override { host_.convert(from, to, variation); }
  void copy(Copier /*copier*/, char* to, const char* from, int64_t bytes) override { std::memcpy(to, from, bytes); }
  Tensor read(const View& view) override { return host_.read(view); }
  void enqueue_checksum(const View& view) override { host_.enqueue_checksum(view); }
  std::vector<uint64_t> take_checksums() override { return host_.take_checksums(); }
  Replay record(const std::function<void()>& work, bool capturable) override { return host_.record(work, capturable); }

 private:
  Backend& host_ = host_backend();
};

}  // namespace

const Gpu& gpu() {
  static EmulatedGpu backend;
  static const Gpu emulated{.backend = &backend};
  return emulated;
}

cublasHandle_t cublas_handle() { throw std::runtime_error("the emulator has no cuBLAS"); }

}  // namespace harness
}  // namespace warpgauge

// The linker sends the runtime's calls here. All work is done when its call returns, so streams and events are void.
// NOLINTBEGIN(bugprone-reserved-identifier): the names are the linker's.
extern "C" {
cudaError_t __wrap_cudaMalloc(void** data, size_t bytes) {
  *data = operator new(bytes);
  return cudaSuccess;
}
cudaError_t __wrap_cudaFree(void* data) {
  operator delete(data);
  return cudaSuccess;
}
cudaError_t __wrap_cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/) {
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}
cudaError_t __wrap_cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t /*stream*/) {
  std::memset(data, value, bytes);
  return cudaSuccess;
}
cudaError_t emulator_succeeds() { return cudaSuccess; }
}
// NOLINTEND(bugprone-reserved-identifier)
