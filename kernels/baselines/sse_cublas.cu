// The expansion as batched outer products with the masked weights, and its sums as batched matrix-vector products.
// A product with a zero weight lets NaN through, so a pass over the unexpanded tensor mends those elements.
#include "baselines/sse_common.cuh"

namespace warpgauge::baselines {
namespace {

struct Scratch {
  void* weights;
  float* dots[2];
  size_t bytes;

  Scratch(void* base, const SseShape& shape) {
    Arena arena(base);
    weights = arena.take(shape.tokens * shape.partitions);
    for (float*& part : dots) part = arena.take(shape.tokens * shape.partitions);
    bytes = arena.used();
  }
};

template <class T>
__global__ void weights_kernel(int64_t rows, SseShape shape, Branch branch, void* weights) {
  if (item_id() < rows)
    static_cast<T*>(weights)[item_id()] = branch.mask[item_id()] != 0 ? branch.weight<T>(shape, item_id()) : 0.0F;
}

template <class T>
__global__ void mend_expansion_kernel(SseShape shape, Branch branch) {
  const int64_t token = blockIdx.x;
  for (int64_t col = threadIdx.x; col < branch.width; col += kThreads) {
    if (isfinite(float(static_cast<const T*>(branch.from)[token * branch.width + col]))) continue;
    for (int64_t row = token * shape.partitions; row < (token + 1) * shape.partitions; ++row) {
      if (branch.mask[row] == 0) static_cast<T*>(branch.to)[row * branch.width + col] = 0.0F;
    }
  }
}

template <class T>
__global__ void mend_sum_kernel(SseShape shape, Branch branch) {
  for (int64_t col = threadIdx.x; col < branch.width; col += kThreads) {
    T& sum = static_cast<T*>(branch.to)[blockIdx.x * branch.width + col];
    if (!isfinite(float(sum))) sum = branch.sum_over_partitions<T>(shape, blockIdx.x, col);
  }
}

template <class T>
__global__ void router_gradient_kernel(int64_t threads, SseBackward p, const float* reader_dots,
                                       const float* writer_dots) {
  const int64_t token = item_id() / kWarp;
  if (item_id() >= threads) return;
  sse::write_router_gradient<T>(p, token, [&](int n) {
    const int64_t row = token * p.shape.partitions + n;
    return (p.mask_r[row] != 0 ? reader_dots[row] : 0) + (p.mask_w[row] != 0 ? writer_dots[row] : 0);
  });
}

// For each token, c (m, n) = a (m, k) * b (k, n), column-major and dense.
cublasStatus_t multiply(const Context& context, const SseShape& shape, cublasOperation_t a_is, int64_t m, int64_t n,
                        int64_t k, const void* a, const void* b, void* c, DType c_type) {
  const cudaDataType_t type = cuda_type(shape.dtype);
  return cublasGemmStridedBatchedEx_64(
      context.cublas, a_is, CUBLAS_OP_N, m, n, k, &kOne, a, type, a_is == CUBLAS_OP_N ? m : k, m * k, b, type, k, k * n,
      &kZero, c, cuda_type(c_type), m, m * n, shape.tokens, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

Status check_served(const SseShape& shape) {
  if (shape.dtype == DType::fp16 && shape.fp32_router)
    return unsupported("cuBLAS needs the weights in fp16, which cannot hold an fp32 router's");
  if (shape.tokens == 0 || sse::key_width(shape) == 0 || sse::value_width(shape) == 0)
    return unsupported("cuBLAS takes no empty matrices");
  return {};
}

}  // namespace

size_t cublas_workspace(const SseForward& p) { return Scratch(nullptr, p.shape).bytes; }
size_t cublas_workspace(const SseBackward& p) { return Scratch(nullptr, p.shape).bytes; }

Status with_cublas(const SseForward& p, const Context& context) {
  const SseShape& shape = p.shape;
  if (const Status status = check_served(shape); !status.ok()) return status;
  return with_type(shape.dtype, [&]<class T>(T) {
    const Scratch scratch(context.workspace.data, shape);
    Steps steps("batched_gemm", context.stream);
    steps.items(route_kernel<T>, shape.tokens * kWarp, p);
    for (const Branch& branch : branches(p)) {
      steps.items(weights_kernel<T>, shape.tokens * shape.partitions, shape, branch, scratch.weights);
      steps(multiply(context, shape, CUBLAS_OP_N, branch.width, shape.partitions, 1, branch.from, scratch.weights,
                     branch.to, shape.dtype));
      steps.blocks(mend_expansion_kernel<T>, shape.tokens, shape, branch);
    }
    return steps.status();
  });
}

Status with_cublas(const SseBackward& p, const Context& context) {
  const SseShape& shape = p.shape;
  if (const Status status = check_served(shape); !status.ok()) return status;
  return with_type(shape.dtype, [&]<class T>(T) {
    const Scratch scratch(context.workspace.data, shape);
    Steps steps("batched_gemm", context.stream);
    for (const Branch& branch : branches(p)) {
      steps.items(weights_kernel<T>, shape.tokens * shape.partitions, shape, branch, scratch.weights);
      steps(multiply(context, shape, CUBLAS_OP_N, branch.width, 1, shape.partitions, branch.from, scratch.weights,
                     branch.to, shape.dtype));
      steps.blocks(mend_sum_kernel<T>, shape.tokens, shape, branch);
    }
    steps(multiply(context, shape, CUBLAS_OP_T, shape.partitions, 1, sse::key_width(shape), p.dq_out, p.q,
                   scratch.dots[0], DType::fp32));
    steps(multiply(context, shape, CUBLAS_OP_T, shape.partitions, 1, sse::key_width(shape), p.dk_out, p.k,
                   scratch.dots[1], DType::fp32));
    steps.items(router_gradient_kernel<T>, shape.tokens * kWarp, p, scratch.dots[0], scratch.dots[1]);
    return steps.status();
  });
}

}  // namespace warpgauge::baselines
