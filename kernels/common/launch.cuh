// Host-side plumbing: statuses, type dispatch, tuning tables and launches.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstring>
#include <iterator>

#include "common/device.h"
#include "warpgauge/common.h"

namespace warpgauge {

inline Status launched(const char* kernel) { return {Status::Code::ok, kernel}; }
inline Status nothing_to_do() { return launched("none"); }
inline Status invalid(const char* why) { return {Status::Code::invalid_argument, why}; }
inline Status unsupported(const char* why) { return {Status::Code::unsupported, why}; }

inline Status status_of(cudaError_t error, const char* kernel) {
  return error == cudaSuccess ? launched(kernel) : Status{Status::Code::cuda_error, cudaGetErrorString(error)};
}

__host__ __device__ constexpr int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }
__host__ __device__ constexpr int64_t round_up(int64_t count, int64_t step) { return ceil_div(count, step) * step; }

constexpr int64_t next_power_of_two(int64_t count) {
  int64_t power = 1;
  while (power < count) power *= 2;
  return power;
}

// Null counts as aligned.
template <class... Pointers>
__host__ __device__ bool aligned_to(size_t bytes, Pointers... pointers) {
  return (reinterpret_cast<uintptr_t>(pointers) | ...) % bytes == 0;
}

template <class... Pointers>
bool all_present(Pointers... pointers) {
  return ((pointers != nullptr) && ...);
}

inline Status check_workspace(Workspace workspace, size_t needed) {
  if (needed > 0 && (workspace.data == nullptr || workspace.bytes < needed)) {
    return {Status::Code::workspace_too_small, "the workspace is smaller than its size query asks for"};
  }
  return needed == 0 || aligned_to(16, workspace.data) ? Status{}
                                                       : invalid("the workspace must be aligned to 16 bytes");
}

constexpr int size_of(DType dtype) { return dtype == DType::fp32 ? 4 : 2; }

// Calls `body` with a value of the element type.
template <class Body>
Status with_type(DType dtype, Body body) {
  switch (dtype) {
    case DType::bf16:
      return body(__nv_bfloat16{});
    case DType::fp16:
      return body(__half{});
    case DType::fp32:
      return body(float{});
  }
  return invalid("dtype must be bf16, fp16 or fp32");
}

template <class Entry, size_t kCount>
const Entry* find_variant(const Entry (&table)[kCount], const char* name) {
  for (const Entry& entry : table) {
    if (std::strcmp(entry.name, name) == 0) return &entry;
  }
  return nullptr;
}

template <class Entry, size_t kCount>
const char* variant_name(const Entry (&table)[kCount], int index) {
  return index >= 0 && index < static_cast<int>(kCount) ? table[index].name : nullptr;
}

inline Status unknown_variant() { return invalid("the tuning table has no such variant"); }

struct Grid {
  int64_t blocks = 1;
  int threads = 256;
  int64_t shared_bytes = 0;
  int cluster = 1;
  // The blocks may start while the stream's previous kernel drains. The kernel must call await_previous_kernel first.
  bool early_start = false;
};

template <class... Parameters, class... Arguments>
Status launch(const char* name, void (*kernel)(Parameters...), const Grid& grid, Stream stream,
              Arguments... arguments) {
  constexpr int kStaticShared = 1024;
  if (grid.blocks == 0) return nothing_to_do();
  if (grid.blocks > INT32_MAX) return unsupported("the case needs more than 2^31 blocks");
  const Device& device = current_device();
  if (grid.shared_bytes > device.shared_bytes - kStaticShared)
    return unsupported("this GPU has too little shared memory for the kernel");
  cudaError_t error = cudaSuccess;
  if (grid.shared_bytes > (48 << 10) - kStaticShared) {
    error =
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, device.shared_bytes - kStaticShared);
  }
  if (grid.cluster > 8 && error == cudaSuccess)
    error = cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);

  cudaLaunchAttribute attributes[2] = {};
  cudaLaunchConfig_t config{
      dim3(grid.blocks), dim3(grid.threads), static_cast<size_t>(grid.shared_bytes), stream, attributes, 0};
  if (grid.cluster > 1) {
    attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
    attributes[config.numAttrs++].val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  }
  if (grid.early_start && device.hopper) {
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  return status_of(error == cudaSuccess ? cudaLaunchKernelEx(&config, kernel, arguments...) : error, name);
}

// Waits until the stream's previous kernel has finished and its writes are visible, then lets the next one be
// scheduled.
__device__ inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

}  // namespace warpgauge
