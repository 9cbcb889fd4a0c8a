#include "warpgauge/softmax.h"

#include <algorithm>

#include "softmax/row_kernel.cuh"
#include "softmax/tuning.h"

namespace warpgauge {
namespace softmax {
namespace {

constexpr int kNarrowBlock = 128;
constexpr int64_t kWidestRow = int64_t{1} << 38;

// Splits rows over threads and blocks as the tuning asks. False if a row does not fit.
bool divide(Rows& p, Grid& grid, const Tuning& tuning, int64_t vectors, int inputs) {
  const Device& device = current_device();
  int64_t per_block = vectors;
  if (tuning.holding == Holding::registers) per_block = tuning.threads * tuning.vectors;
  if (tuning.holding == Holding::shared_memory) per_block = tuning.kilobytes * 64 / inputs;
  p.cluster = std::min<int64_t>(next_power_of_two(ceil_div(vectors, per_block)), device.largest_cluster);
  // A few wide rows would leave most of the chip idle.
  while (p.cluster < device.largest_cluster && p.rows * p.cluster < device.multiprocessors &&
         vectors / p.cluster >= 1024)
    p.cluster *= 2;
  per_block = ceil_div(vectors, p.cluster);

  const int64_t wanted = ceil_div(per_block, std::max(tuning.vectors, 1));
  if (tuning.holding == Holding::registers && wanted > tuning.threads) return false;
  p.lanes = wanted <= kWarp ? next_power_of_two(wanted) : std::min<int64_t>(round_up(wanted, kWarp), tuning.threads);
  p.per_thread = tuning.holding == Holding::registers ? tuning.vectors : ceil_div(per_block, p.lanes);
  const bool narrow = p.lanes <= kWarp;
  grid = {.blocks = narrow ? ceil_div(p.rows * p.lanes, kNarrowBlock) : p.rows * p.cluster,
          .threads = narrow ? kNarrowBlock : p.lanes,
          .cluster = p.cluster,
          .early_start = true};
  if (tuning.holding == Holding::shared_memory) grid.shared_bytes = int64_t{16} * inputs * p.per_thread * grid.threads;
  return grid.shared_bytes < device.shared_bytes - 1024;
}

template <class Pass, bool kRagged>
auto held_kernel(const Tuning& tuning) {
  using Mine = Share<Pass, kRagged>;
  if (tuning.holding == Holding::shared_memory) return row_kernel<Pass, Mine, InSharedMemory<Mine>>;
  if (tuning.vectors == 1) return row_kernel<Pass, Mine, InRegisters<Mine, 1>>;
  if (tuning.vectors == 2) return row_kernel<Pass, Mine, InRegisters<Mine, 2>>;
  if (tuning.vectors == 4) return row_kernel<Pass, Mine, InRegisters<Mine, 4>>;
  return row_kernel<Pass, Mine, InRegisters<Mine, 8>>;
}

template <template <class, class> class Direction, class T>
Status dispatch(Rows p, const char* variant, Stream stream) {
  using Pass = Direction<T, float>;
  constexpr int kSize = Vector<T>::kSize;
  const bool ragged = !aligned_to(16, p.in[0], p.in[1], p.out) ||
                      (p.cols | p.in_stride[0] | p.in_stride[1] | p.out_stride) % kSize != 0;
  p.frame_bytes = ragged && p.cols >= 4096 ? 128 : 16;
  const int64_t vectors = ceil_div(p.cols + (ragged ? p.frame_bytes / sizeof(T) - 1 : 0), kSize);

  const bool few_rows = p.rows * 16 <= current_device().multiprocessors;
  const Tuning* tuning =
      find_variant(kTunings, variant != nullptr ? variant : preferred_tuning(vectors * 16, Pass::kInputs, few_rows));
  if (tuning == nullptr) return unknown_variant();
  Grid grid;
  if (!divide(p, grid, *tuning, vectors, Pass::kInputs)) {
    if (variant != nullptr) return unsupported("the row is too wide for this variant");
    tuning = find_variant(kTunings, "two_pass");
    divide(p, grid, *tuning, vectors, Pass::kInputs);
  }
  if (tuning->holding == Holding::two_pass) {
    using LongPass = Direction<T, double>;  // A thread's sum can have millions of terms here.
    using Mine = Share<LongPass, true>;
    return launch(tuning->name, row_kernel<LongPass, Mine, InGlobalMemory<Mine>>, grid, stream, p);
  }
  return launch(tuning->name, ragged ? held_kernel<Pass, true>(*tuning) : held_kernel<Pass, false>(*tuning), grid,
                stream, p);
}

template <template <class, class> class Direction>
Status run(DType dtype, Rows p, const char* variant, Stream stream) {
  if (p.rows < 0 || p.cols < 0 || p.cols > kWidestRow)
    return invalid("rows must not be negative, and cols must be from 0 to 2^38");
  for (int64_t* stride : {&p.in_stride[0], &p.in_stride[1], &p.out_stride}) {
    if (*stride == 0) *stride = p.cols;
    if (*stride < p.cols) return invalid("a row stride is smaller than cols");
  }
  if (p.rows == 0 || p.cols == 0) return nothing_to_do();
  if (!all_present(p.in[0], p.in[1], p.out)) return invalid("a tensor is null");
  return with_type(dtype, [&]<class T>(T) { return dispatch<Direction, T>(p, variant, stream); });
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

const char* softmax_variant(int index) { return variant_name(softmax::kTunings, index); }

}  // namespace warpgauge
