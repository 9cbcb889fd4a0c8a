#pragma once

#include <cublas_v2.h>

#include <algorithm>

#include "baselines/baselines.h"
#include "common/launch.cuh"
#include "common/warp.cuh"

namespace warpgauge::baselines {

inline constexpr int kThreads = 256;

// Runs a sequence of launches and keeps the first failure.
class Steps {
 public:
  Steps(const char* name, Stream stream) : status_(launched(name)), stream_(stream) {}

  void operator()(cudaError_t error) { keep(status_of(error, "")); }
  void operator()(cublasStatus_t result) {
    if (result != CUBLAS_STATUS_SUCCESS) keep({Status::Code::cuda_error, cublasGetStatusString(result)});
  }
  template <class Kernel, class... Arguments>
  void blocks(Kernel kernel, int64_t count, Arguments... arguments) {
    keep(launch("", kernel, {count, kThreads}, stream_, arguments...));
  }
  // One thread for each of `count` items; the kernel takes `count` first.
  template <class Kernel, class... Arguments>
  void items(Kernel kernel, int64_t count, Arguments... arguments) {
    blocks(kernel, ceil_div(count, kThreads), count, arguments...);
  }
  Status status() const { return status_; }

 private:
  void keep(Status status) {
    if (status_.ok() && !status.ok()) status_ = status;
  }

  Status status_;
  Stream stream_;
};

// Hands out parts of a workspace. Without memory it only measures.
class Arena {
 public:
  explicit Arena(void* base = nullptr) : base_(reinterpret_cast<uintptr_t>(base)) {}

  template <class T = float>
  T* take(int64_t count) {
    T* part = reinterpret_cast<T*>(base_ + used_);
    used_ += round_up(count * sizeof(T), 256);
    return part;
  }
  size_t used() const { return used_; }

 private:
  uintptr_t base_;
  size_t used_ = 0;
};

__device__ inline int64_t item_id() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

template <class Value, class Combine>
__device__ Value block_reduce(Value value, Combine combine) {
  __shared__ Value of_warps[kThreads / kWarp];
  value = lanes_reduce(value, kWarp, combine);
  __syncthreads();
  if (lane_id() == 0) of_warps[warp_id()] = value;
  __syncthreads();
  return lanes_reduce(of_warps[lane_id() % (kThreads / kWarp)], kThreads / kWarp, combine);
}

__device__ inline float block_sum(float value) {
  return block_reduce(value, [](float one, float other) { return one + other; });
}
__device__ inline float block_max(float value) {
  return block_reduce(value, [](float one, float other) { return fmaxf(one, other); });
}

inline cudaDataType_t cuda_type(DType dtype) {
  if (dtype == DType::bf16) return CUDA_R_16BF;
  return dtype == DType::fp16 ? CUDA_R_16F : CUDA_R_32F;
}

inline constexpr float kOne = 1;
inline constexpr float kZero = 0;

}  // namespace warpgauge::baselines
