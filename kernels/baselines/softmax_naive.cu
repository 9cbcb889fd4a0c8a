// A block of 256 threads per row, which reads the row once for each step of the formula.
#include "baselines/support.cuh"

namespace warpgauge::baselines {
namespace {

template <class T>
__global__ void forward_kernel(SoftmaxForward p) {
  const T* x = static_cast<const T*>(p.x) + blockIdx.x * p.x_stride;
  T* y = static_cast<T*>(p.y) + blockIdx.x * p.y_stride;
  float maximum = -INFINITY;
  for (int64_t col = threadIdx.x; col < p.cols; col += kThreads) maximum = fmaxf(maximum, x[col]);
  maximum = block_max(maximum);
  float sum = 0;
  for (int64_t col = threadIdx.x; col < p.cols; col += kThreads) sum += expf(float(x[col]) - maximum);
  const float scale = 1 / block_sum(sum);
  for (int64_t col = threadIdx.x; col < p.cols; col += kThreads) y[col] = expf(float(x[col]) - maximum) * scale;
}

template <class T>
__global__ void backward_kernel(SoftmaxBackward p) {
  const T* y = static_cast<const T*>(p.y) + blockIdx.x * p.y_stride;
  const T* dy = static_cast<const T*>(p.dy) + blockIdx.x * p.dy_stride;
  T* dx = static_cast<T*>(p.dx) + blockIdx.x * p.dx_stride;
  float dot = 0;
  for (int64_t col = threadIdx.x; col < p.cols; col += kThreads) dot += float(y[col]) * float(dy[col]);
  dot = block_sum(dot);
  for (int64_t col = threadIdx.x; col < p.cols; col += kThreads) dx[col] = float(y[col]) * (float(dy[col]) - dot);
}

}  // namespace

Status naive(const SoftmaxForward& args, const Context& context) {
  return with_type(args.dtype, [&]<class T>(T) {
    return launch("block_per_row", forward_kernel<T>, {args.rows, kThreads}, context.stream, args);
  });
}

Status naive(const SoftmaxBackward& args, const Context& context) {
  return with_type(args.dtype, [&]<class T>(T) {
    return launch("block_per_row", backward_kernel<T>, {args.rows, kThreads}, context.stream, args);
  });
}

}  // namespace warpgauge::baselines
