// A kernel for the router, and one per tensor with a block per token and an element per thread.
#include "baselines/sse_common.cuh"

namespace warpgauge::baselines {
namespace {

template <class T>
__global__ void expand_kernel(SseShape shape, Branch branch) {
  const int64_t token = blockIdx.x;
  for (int64_t col = threadIdx.x; col < branch.width; col += kThreads) {
    const float value = static_cast<const T*>(branch.from)[token * branch.width + col];
    for (int64_t row = token * shape.partitions; row < (token + 1) * shape.partitions; ++row) {
      static_cast<T*>(branch.to)[row * branch.width + col] =
          branch.mask[row] != 0 ? value * branch.weight<T>(shape, row) : 0.0F;
    }
  }
}

template <class T>
__global__ void sum_kernel(SseShape shape, Branch branch) {
  for (int64_t col = threadIdx.x; col < branch.width; col += kThreads) {
    static_cast<T*>(branch.to)[blockIdx.x * branch.width + col] = branch.sum_over_partitions<T>(shape, blockIdx.x, col);
  }
}

template <class T>
__global__ void router_gradient_kernel(SseBackward p) {
  __shared__ float dots[kSseMostPartitions];
  const int64_t token = blockIdx.x;
  const int64_t width = sse::key_width(p.shape);
  const auto at = [&](const void* tensor, int64_t row, int64_t col) {
    return float(static_cast<const T*>(tensor)[row * width + col]);
  };
  for (int n = 0; n < p.shape.partitions; ++n) {
    const int64_t row = token * p.shape.partitions + n;
    float dot = 0;
    for (int64_t col = threadIdx.x; col < width; col += kThreads) {
      if (p.mask_r[row] != 0) dot += at(p.dq_out, row, col) * at(p.q, token, col);
      if (p.mask_w[row] != 0) dot += at(p.dk_out, row, col) * at(p.k, token, col);
    }
    dot = block_sum(dot);
    if (threadIdx.x == 0) dots[n] = dot;
  }
  __syncthreads();
  if (warp_id() == 0) sse::write_router_gradient<T>(p, token, [&](int n) { return dots[n]; });
}

}  // namespace

Status naive(const SseForward& p, const Context& context) {
  return with_type(p.shape.dtype, [&]<class T>(T) {
    Steps steps("kernel_per_tensor", context.stream);
    steps.items(route_kernel<T>, p.shape.tokens * kWarp, p);
    for (const Branch& branch : branches(p)) steps.blocks(expand_kernel<T>, p.shape.tokens, p.shape, branch);
    return steps.status();
  });
}

Status naive(const SseBackward& p, const Context& context) {
  return with_type(p.shape.dtype, [&]<class T>(T) {
    Steps steps("kernel_per_tensor", context.stream);
    for (const Branch& branch : branches(p)) steps.blocks(sum_kernel<T>, p.shape.tokens, p.shape, branch);
    steps.blocks(router_gradient_kernel<T>, p.shape.tokens, p);
    return steps.status();
  });
}

}  // namespace warpgauge::baselines
