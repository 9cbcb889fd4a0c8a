// A warp per row that takes the maximum k times, and a block per column for routing.
#include "baselines/topk_common.cuh"

namespace warpgauge::baselines {
namespace {

template <class T, class Rank>
__global__ void forward_kernel(int64_t threads, TopkForward p) {
  using Key = typename Rank::Key;
  if (item_id() >= threads) return;
  const int64_t row = item_id() / kWarp;
  const T* x = static_cast<const T*>(p.x) + row * p.x_stride;
  Key threshold = ~Rank::kLowest;
  const int length = topk::length_of(p, row);
  for (int round = 0; round < min(p.k, length) && !given_of(p).exist(); ++round) {
    Key best = Rank::kLowest;
    for (int col = lane_id(); col < length; col += kWarp) {
      const Key key = Rank::key(x[col], col);
      if (key < threshold && key > best) best = key;
    }
    threshold = lanes_reduce(best, kWarp, [](Key one, Key other) { return one > other ? one : other; });
  }
  write_selection<T, Rank>(p, row, threshold);
}

template <class T>
__global__ void backward_kernel(int64_t threads, TopkBackward p) {
  if (item_id() >= threads) return;
  const int64_t row = item_id() / kWarp;
  for (int col = lane_id(); col < p.cols; col += kWarp) static_cast<T*>(p.dx)[row * p.cols + col] = 0.0F;
  __syncwarp();
  scatter_gradient<T>(p, row, [](float value) { return lanes_sum(value); });
}

__global__ void routing_kernel(TopkRouting p) {
  const auto enter = [&](int64_t position, int place) {
    p.col_sorted_indx[p.row_sorted_indx[position] = place] = position;
  };
  const int total = list_positions({p.y_indx, p.y_indx32}, p.count, blockIdx.x, enter, true);
  if (threadIdx.x == 0) p.col_sum[blockIdx.x] = total;
}

}  // namespace

Status naive(const TopkForward& p, const Context& context) {
  return with_ranking(p, [&]<class T, class Rank>(T, Rank) {
    return launch("k_maxima", forward_kernel<T, Rank>, {ceil_div(p.rows * kWarp, kThreads), kThreads}, context.stream,
                  p.rows * kWarp, p);
  });
}

Status naive(const TopkBackward& p, const Context& context) {
  return with_type(p.dtype, [&]<class T>(T) {
    return launch("warp_per_row", backward_kernel<T>, {ceil_div(p.rows * kWarp, kThreads), kThreads}, context.stream,
                  p.rows * kWarp, p);
  });
}

Status naive(const TopkRouting& p, const Context& context) {
  Steps steps("block_per_column", context.stream);
  for (int32_t* table : {p.col_sorted_indx, p.row_sorted_indx})
    steps(cudaMemsetAsync(table, 0xff, p.count * sizeof(int32_t), context.stream));
  steps.blocks(routing_kernel, p.cols, p);
  return steps.status();
}

}  // namespace warpgauge::baselines
