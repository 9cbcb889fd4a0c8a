// Shows the emulator to the harness as a GPU whose memory is the host's.
#include "harness/device/backend.h"

#include <cstring>

#include "harness/device/cuda_handles.h"

namespace warpgauge::harness {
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

}  // namespace warpgauge::harness
