// dx (rows, cols) = the gradient of the k selected values, scattered over zeros.
//
// A block builds a flat stretch of dx in shared memory and writes it out whole, so each element is written once and
// every store is a full vector, whatever cols is.
#include <algorithm>

#include "topk/shared.cuh"

namespace warpgauge {
namespace topk {
namespace {

struct Tuning {
  const char* name;
  int tile_bytes;
  int threads;
};

constexpr Tuning kTunings[] = {
    {"tile2", 2 << 10, 128}, {"tile4", 4 << 10, 128}, {"tile8", 8 << 10, 128}, {"tile16", 16 << 10, 256}};

struct Entry {
  int col = -1;
  float x = -INFINITY;
  float dy = 0;
};

// Calls `scatter(col, gradient)` for one row's entries. `lanes` lanes share the row.
template <class T, class Scatter>
__device__ void row_gradient(const TopkBackward& p, int64_t row, bool active, int lanes, Scatter scatter) {
  const int lane = threadIdx.x & (lanes - 1);
  const auto fetch = [&](int place) -> Entry {
    if (!active || place >= p.k) return {};
    const int col = p.y_indx[row * p.k + place];
    const float dy = static_cast<const T*>(p.dy_vals)[row * p.k + place];
    if (col < 0 || col >= p.cols) return {};
    return {col, p.apply_softmax ? float(static_cast<const T*>(p.x)[row * p.x_stride + col]) : 0.0F, dy};
  };
  const Entry first = fetch(lane);
  const auto for_each_entry = [&](auto visit) {
    visit(first);
#pragma unroll 1
    for (int place = lane + lanes; place < p.k; place += lanes) visit(fetch(place));
  };
  if (!p.apply_softmax) return for_each_entry([&](Entry entry) { scatter(entry.col, entry.dy); });

  float maximum = -INFINITY;
  for_each_entry([&](Entry entry) { maximum = fmaxf(maximum, entry.x); });
  maximum = lanes_max(maximum, lanes);
  float sum = 0;
  float dot = 0;
  for_each_entry([&](Entry entry) {
    sum += fast_exp(entry.x - maximum);
    dot += fast_exp(entry.x - maximum) * entry.dy;
  });
  const float scale = __fdividef(1, lanes_sum(sum, lanes));
  dot = lanes_sum(dot, lanes) * scale;
  for_each_entry([&](Entry entry) { scatter(entry.col, fast_exp(entry.x - maximum) * scale * (entry.dy - dot)); });
}

template <class T>
__global__ void __launch_bounds__(256) backward_kernel(const TopkBackward p, int tile_size, int lane_shift) {
  constexpr int kSize = Vector<T>::kSize;
  T* tile = dynamic_shared<T>();
  const int64_t start = int64_t{blockIdx.x} * tile_size;
  const int count = min(int64_t{tile_size}, p.rows * p.cols - start);
#pragma unroll 1
  for (int at = threadIdx.x * kSize; at < count; at += blockDim.x * kSize) Vector<T>{}.store(tile + at);
  __syncthreads();
  await_previous_kernel();

  const int64_t first_row =
      start <= UINT32_MAX ? static_cast<uint32_t>(start) / static_cast<uint32_t>(p.cols) : start / p.cols;
  const int skipped = start - first_row * p.cols;
  const int rows =
      min(int64_t{(skipped + count + p.cols - 1) / p.cols}, max(count_valid(p.n_rows, p.rows) - first_row, int64_t{0}));
  for (int warp_row = warp_id() * kWarp >> lane_shift; warp_row < rows; warp_row += blockDim.x >> lane_shift) {
    const int row = warp_row + (lane_id() >> lane_shift);
    row_gradient<T>(p, first_row + row, row < rows, 1 << lane_shift, [&](int col, float gradient) {
      const int at = row * p.cols + col - skipped;
      if (col >= 0 && at >= 0 && at < count) tile[at] = gradient;
    });
  }
  __syncthreads();

  T* dx = static_cast<T*>(p.dx) + start;
  const int whole = aligned_to(16, dx) ? count / kSize * kSize : 0;
#pragma unroll 1
  for (int at = threadIdx.x * kSize; at < whole; at += blockDim.x * kSize)
    __stcs(reinterpret_cast<uint4*>(dx + at), *reinterpret_cast<const uint4*>(tile + at));
#pragma unroll 1
  for (int at = whole + threadIdx.x; at < count; at += blockDim.x) dx[at] = tile[at];
}

// The smallest tile that gives every thread an entry, or a smaller one if that leaves the chip idle.
const Tuning& preferred_tuning(const TopkBackward& args, int lanes) {
  const int64_t row_bytes = int64_t{args.cols} * size_of(args.dtype);
  const int64_t wanted =
      std::min(row_bytes * 128 / lanes, row_bytes * args.rows / (4 * current_device().multiprocessors));
  int index = 0;
  while (index < 2 && kTunings[index].tile_bytes < wanted) ++index;
  return kTunings[index];
}

}  // namespace
}  // namespace topk

Status topk_backward(const TopkBackward& args, Stream stream) {
  if (const Status status = topk::check_sizes(args); !status.ok()) return status;
  if (args.rows == 0) return nothing_to_do();
  if (!all_present(args.x, args.y_indx, args.dy_vals, args.dx)) return invalid("a tensor is null");
  TopkBackward p = args;
  if (p.x_stride == 0) p.x_stride = p.cols;
  int lane_shift = 0;
  while (lane_shift < 5 && 1 << lane_shift < p.k) ++lane_shift;
  const topk::Tuning* tuning =
      p.variant == nullptr ? &topk::preferred_tuning(p, 1 << lane_shift) : find_variant(topk::kTunings, p.variant);
  if (tuning == nullptr) return unknown_variant();
  const int tile_size = tuning->tile_bytes / size_of(p.dtype);
  const Grid grid{.blocks = ceil_div(p.rows * p.cols, tile_size),
                  .threads = tuning->threads,
                  .shared_bytes = tuning->tile_bytes,
                  .early_start = true};
  return with_type(p.dtype, [&]<class T>(T) {
    return launch(tuning->name, topk::backward_kernel<T>, grid, stream, p, tile_size, lane_shift);
  });
}

const char* topk_backward_variant(int index) { return variant_name(topk::kTunings, index); }

}  // namespace warpgauge
