// Type dispatch and launches.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "common/planning.h"
#include "common/ptx.cuh"

namespace warpgauge {

inline Status status_of(cudaError_t error, const char* kernel) {
  return error == cudaSuccess ? launched(kernel) : Status{Status::Code::cuda_error, cudaGetErrorString(error)};
}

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

inline Status check_type(DType dtype) {
  return with_type(dtype, [](auto) { return Status{}; });
}

// Whether the GPU has room for one cluster of this kernel, with its registers and shared memory.
bool cluster_fits(const void* kernel, const Grid& grid);
inline constexpr char kClusterTooLarge[] = "this GPU has no room for the kernel's cluster";

template <class... Parameters, class... Arguments>
Status launch(const char* name, void (*kernel)(Parameters...), const Grid& grid, Stream stream,
              Arguments... arguments) {
  if (grid.blocks == 0) return nothing_to_do();
  const Device& device = current_device();
  if (const Status status = check_grid(grid, device); !status.ok()) return status;
  if (grid.shared_bytes > (48 << 10) - kStaticShared) {
    const cudaError_t error =
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, device.shared_bytes - kStaticShared);
    if (error != cudaSuccess) return status_of(error, name);
  }
  cudaLaunchAttribute attributes[2] = {};
  cudaLaunchConfig_t config{
      dim3(grid.blocks), dim3(grid.threads), static_cast<size_t>(grid.shared_bytes), stream, attributes, 0};
  if (grid.cluster > 1) {
    if (!cluster_fits(reinterpret_cast<const void*>(kernel), grid)) return unsupported(kClusterTooLarge);
    attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
    attributes[config.numAttrs++].val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  }
  if (grid.early_start && device.starts_early) {
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  return status_of(cudaLaunchKernelEx(&config, kernel, arguments...), name);
}

// Calls `plan_and_launch(device)`, and again with smaller clusters for as long as they do not fit.
template <class Body>
Status with_fitting_clusters(Body plan_and_launch) {
  for (Device device = current_device();; device.largest_cluster /= 2) {
    const Status status = plan_and_launch(device);
    if (status.detail != kClusterTooLarge || device.largest_cluster == 1) return status;
  }
}

}  // namespace warpgauge
