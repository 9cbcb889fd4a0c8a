// Checked calls and owning handles for the CUDA runtime and cuBLAS.
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace warpgauge::harness {

inline void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(std::string("CUDA fault: ") + cudaGetErrorString(error));
}

inline void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(std::string("cuBLAS fault: ") + cublasGetStatusString(status));
}

inline std::shared_ptr<CUstream_st> make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, cudaStreamDestroy};
}

inline std::shared_ptr<CUevent_st> make_event(unsigned flags = cudaEventDefault) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags));
  return {event, cudaEventDestroy};
}

inline std::shared_ptr<char> make_device_memory(size_t bytes) {
  void* data = nullptr;
  check(cudaMalloc(&data, bytes));
  return {static_cast<char*>(data), cudaFree};
}

// The process's cuBLAS handle, bound to the GPU backend's stream.
cublasHandle_t cublas_handle();

}  // namespace warpgauge::harness
