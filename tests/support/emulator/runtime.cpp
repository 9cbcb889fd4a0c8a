// Shows the emulator to the library as an H100.
#include <cuda_runtime_api.h>

#include <cstring>

#include "common/planning.h"

namespace warpgauge {

const Device& actual_device() { return find_variant(kKnownDevices, "sm_90")->device; }

// Stricter than an H100, so that the way back to smaller clusters runs too.
bool cluster_fits(const void* /*kernel*/, const Grid& grid) { return grid.cluster <= 8; }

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
