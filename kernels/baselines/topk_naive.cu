// A warp per row that takes the maximum k times, and a block per column for routing.
#include "baselines/topk_common.cuh"

namespace warpgauge::baselines {
namespace {

template <class T>
__global__ void forward_kernel(int64_t threads, TopkForward p) {
  using Rank = Ranking<T>;
  using Key = typename Rank::Key;
  if (item_id() >= threads) return;
  const int64_t row = item_id() / kWarp;
  const T* x = static_cast<const T*>(p.x) + row * p.x_stride;
  Key threshold = ~Rank::kLowest;
  for (int round = 0; round < p.k && p.given_indices == nullptr; ++round) {
    Key best = Rank::kLowest;
    for (int col = lane_id(); col < p.cols; col += kWarp) {
      const Key key = Rank::key(x[col], col);
      if (key < threshold && key > best) best = key;
    }
    threshold = lanes_reduce(best, kWarp, [](Key one, Key other) { return one > other ? one : other; });
  }
  write_selection<T>(p, row, threshold);
}

template <class T>
__global__ void backward_kernel(int64_t threads, TopkBackward p) {
  if (item_id() >= threads) return;
  const int64_t row = item_id() / kWarp;
  for (int col = lane_id(); col < p.cols; col += kWarp) static_cast<T*>(p.dx)[row * p.cols + col] = 0.0F;
  __syncwarp();
  scatter_gradient<T>(p, row, [](float value) { return lanes_sum(value); });
}

// Each warp scans a stretch of the indices twice: to count, and to place.
__global__ void routing_kernel(TopkRouting p) {
  __shared__ int matches[kThreads / kWarp];
  const int col = blockIdx.x;
  const int64_t stretch = round_up(ceil_div(p.count, kThreads / kWarp), kWarp);
  const auto index_at = [&](int64_t at) { return at < p.count ? p.y_indx[at] : -1; };
  const int64_t first = warp_id() * stretch + lane_id();
  int smaller = 0;
  int equal = 0;
  for (int64_t at = first; at < first + stretch; at += kWarp) {
    smaller += index_at(at) >= 0 && index_at(at) < col;
    equal += index_at(at) == col;
  }
  equal = lanes_sum(equal);
  if (lane_id() == 0) matches[warp_id()] = equal;
  int place = block_reduce(smaller, [](int one, int other) { return one + other; });
  int total = 0;
  for (int warp = 0; warp < kThreads / kWarp; ++warp) {
    place += warp < warp_id() ? matches[warp] : 0;
    total += matches[warp];
  }
  if (threadIdx.x == 0) p.col_sum[col] = total;
  for (int64_t at = first; at < first + stretch; at += kWarp) {
    const unsigned votes = __ballot_sync(kAllLanes, index_at(at) == col);
    if (index_at(at) == col) p.col_sorted_indx[p.row_sorted_indx[at] = place + __popc(votes & lanes_below())] = at;
    place += __popc(votes);
  }
}

}  // namespace

Status naive(const TopkForward& p, const Context& context) {
  return with_type(p.dtype, [&]<class T>(T) {
    return launch("k_maxima", forward_kernel<T>, {ceil_div(p.rows * kWarp, kThreads), kThreads}, context.stream,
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
