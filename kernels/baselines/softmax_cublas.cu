// Row sums by gemv and row scaling by dgmm. cuBLAS has no exponential and no 16-bit dgmm, so kernels do the
// elementwise steps and the matrix passes through fp32.
#include "baselines/support.cuh"

namespace warpgauge::baselines {
namespace {

struct Scratch {
  float* matrix;
  float* ones;
  float* per_row;
  size_t bytes;

  Scratch(void* base, int64_t rows, int64_t cols) {
    Arena arena(base);
    matrix = arena.take(rows * cols);
    ones = arena.take(cols);
    per_row = arena.take(rows);
    bytes = arena.used();
  }
};

// A warp per narrow row and a block per wide one.
struct RowThreads {
  int64_t row;
  int first;
  int step;

  __host__ __device__ static int per_row(int64_t cols) { return cols <= 1024 ? kWarp : kThreads; }
  __device__ explicit RowThreads(int64_t cols)
      : row(item_id() / per_row(cols)), first(threadIdx.x % per_row(cols)), step(per_row(cols)) {}
};

int64_t row_blocks(int64_t rows, int64_t cols) { return ceil_div(rows * RowThreads::per_row(cols), kThreads); }

__global__ void ones_kernel(int64_t count, float* ones) {
  if (item_id() < count) ones[item_id()] = 1;
}

__global__ void reciprocal_kernel(int64_t count, float* values) {
  if (item_id() < count) values[item_id()] = 1 / values[item_id()];
}

template <class T>
__global__ void exponential_kernel(SoftmaxForward p, float* matrix) {
  const RowThreads mine(p.cols);
  if (mine.row >= p.rows) return;
  const T* x = static_cast<const T*>(p.x) + mine.row * p.x_stride;
  float maximum = -INFINITY;
  for (int64_t col = mine.first; col < p.cols; col += mine.step) maximum = fmaxf(maximum, x[col]);
  maximum = mine.step == kWarp ? lanes_max(maximum) : block_max(maximum);
  for (int64_t col = mine.first; col < p.cols; col += mine.step)
    matrix[mine.row * p.cols + col] = expf(float(x[col]) - maximum);
}

template <class T>
__global__ void narrow_kernel(SoftmaxForward p, const float* matrix) {
  const RowThreads mine(p.cols);
  for (int64_t col = mine.first; col < p.cols && mine.row < p.rows; col += mine.step) {
    static_cast<T*>(p.y)[mine.row * p.y_stride + col] = matrix[mine.row * p.cols + col];
  }
}

// With `dots` this writes dx; without, the products y * dy.
template <class T>
__global__ void gradient_kernel(SoftmaxBackward p, float* products, const float* dots) {
  const RowThreads mine(p.cols);
  for (int64_t col = mine.first; col < p.cols && mine.row < p.rows; col += mine.step) {
    const float y = static_cast<const T*>(p.y)[mine.row * p.y_stride + col];
    const float dy = static_cast<const T*>(p.dy)[mine.row * p.dy_stride + col];
    if (dots == nullptr)
      products[mine.row * p.cols + col] = y * dy;
    else
      static_cast<T*>(p.dx)[mine.row * p.dx_stride + col] = y * (dy - dots[mine.row]);
  }
}

void sum_rows(Steps& steps, const Context& context, const Scratch& scratch, int64_t rows, int64_t cols) {
  steps.items(ones_kernel, cols, scratch.ones);
  steps(cublasSgemv_64(context.cublas, CUBLAS_OP_T, cols, rows, &kOne, scratch.matrix, cols, scratch.ones, 1, &kZero,
                       scratch.per_row, 1));
}

}  // namespace

size_t cublas_workspace(const SoftmaxForward& args) { return Scratch(nullptr, args.rows, args.cols).bytes; }
size_t cublas_workspace(const SoftmaxBackward& args) { return Scratch(nullptr, args.rows, args.cols).bytes; }

Status with_cublas(const SoftmaxForward& p, const Context& context) {
  if (p.rows == 0 || p.cols == 0) return nothing_to_do();
  return with_type(p.dtype, [&]<class T>(T) {
    const Scratch scratch(context.workspace.data, p.rows, p.cols);
    const bool direct = p.dtype == DType::fp32;
    Steps steps("gemv_dgmm", context.stream);
    steps.blocks(exponential_kernel<T>, row_blocks(p.rows, p.cols), p, scratch.matrix);
    sum_rows(steps, context, scratch, p.rows, p.cols);
    steps.items(reciprocal_kernel, p.rows, scratch.per_row);
    steps(cublasSdgmm_64(context.cublas, CUBLAS_SIDE_RIGHT, p.cols, p.rows, scratch.matrix, p.cols, scratch.per_row, 1,
                         direct ? static_cast<float*>(p.y) : scratch.matrix, direct ? p.y_stride : p.cols));
    if (!direct) steps.blocks(narrow_kernel<T>, row_blocks(p.rows, p.cols), p, scratch.matrix);
    return steps.status();
  });
}

Status with_cublas(const SoftmaxBackward& p, const Context& context) {
  if (p.rows == 0 || p.cols == 0) return nothing_to_do();
  return with_type(p.dtype, [&]<class T>(T) {
    const Scratch scratch(context.workspace.data, p.rows, p.cols);
    Steps steps("gemv", context.stream);
    steps.blocks(gradient_kernel<T>, row_blocks(p.rows, p.cols), p, scratch.matrix, nullptr);
    sum_rows(steps, context, scratch, p.rows, p.cols);
    steps.blocks(gradient_kernel<T>, row_blocks(p.rows, p.cols), p, nullptr, scratch.per_row);
    return steps.status();
  });
}

}  // namespace warpgauge::baselines
