#include "warpgauge/softmax.h"

#include "softmax/tile_kernel.cuh"

namespace warpgauge {
namespace softmax {
namespace {

constexpr int64_t kWidestRow = int64_t{1} << 38;

template <class Pass, bool kRagged>
auto held_kernel(const Plan& plan) {
  using Mine = Share<Pass, kRagged>;
  if (plan.holding == Holding::shared_memory) return row_kernel<Pass, Mine, InSharedMemory<Mine>>;
  if (plan.division.per_thread == 1) return row_kernel<Pass, Mine, InRegisters<Mine, 1>>;
  return row_kernel<Pass, Mine, InRegisters<Mine, 4>>;
}

template <template <class, class> class Direction, class T>
auto kernel_for(const Plan& plan) {
  using Pass = Direction<T, float>;
  if (plan.holding == Holding::tile) {
    constexpr int kUsual = kTileMostPerLane / Pass::kInputs;
    return plan.division.per_thread <= kUsual ? tile_kernel<Pass, kUsual> : tile_kernel<Pass, kTileMostPerLane>;
  }
  if (plan.holding == Holding::two_pass) {
    using LongPass = Direction<T, double>;  // A thread's sum can have millions of terms here.
    using Mine = Share<LongPass, true>;
    return row_kernel<LongPass, Mine, InGlobalMemory<Mine>>;
  }
  return plan.ragged ? held_kernel<Pass, true>(plan) : held_kernel<Pass, false>(plan);
}

template <template <class, class> class Direction>
Status run(DType dtype, Matrices p, const char* variant, Stream stream) {
  if (p.rows < 0 || p.cols < 0 || p.cols > kWidestRow)
    return invalid("rows must not be negative, and cols must be from 0 to 2^38");
  for (int64_t* stride : {&p.in_stride[0], &p.in_stride[1], &p.out_stride}) {
    if (*stride == 0) *stride = p.cols;
    if (*stride < p.cols) return invalid("a row stride is smaller than cols");
  }
  if (p.rows == 0 || p.cols == 0) return nothing_to_do();
  if (!all_present(p.in[0], p.in[1], p.out)) return invalid("a tensor is null");
  return with_type(dtype, [&]<class T>(T) {
    return with_fitting_clusters([&](const Device& device) {
      const Plan chosen = plan({p, dtype, Direction<T, float>::kInputs, variant}, device);
      if (!chosen.status.ok()) return chosen.status;
      return launch(chosen.status.detail, kernel_for<Direction, T>(chosen), chosen.grid, stream,
                    Rows{p, chosen.division});
    });
  });
}

}  // namespace
}  // namespace softmax

Status softmax_forward(const SoftmaxForward& args, Stream stream) {
  return softmax::run<softmax::Forward>(
      args.dtype, {{args.x, args.x}, {args.x_stride, args.x_stride}, args.y, args.y_stride, args.rows, args.cols},
      args.variant, stream);
}

Status softmax_backward(const SoftmaxBackward& args, Stream stream) {
  return softmax::run<softmax::Backward>(
      args.dtype, {{args.y, args.dy}, {args.y_stride, args.dy_stride}, args.dx, args.dx_stride, args.rows, args.cols},
      args.variant, stream);
}

}  // namespace warpgauge
