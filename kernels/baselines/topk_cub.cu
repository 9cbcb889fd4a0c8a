// Selection by CUB's segmented sort, the gradient by a memset and CUB's warp sums, and routing by CUB's radix sort.
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_segmented_sort.cuh>
#include <cub/warp/warp_reduce.cuh>

#include "baselines/topk_common.cuh"

namespace warpgauge::baselines {
namespace {

struct RowStart {
  int cols;
  __host__ __device__ int operator()(int row) const { return row * cols; }
};

// With no storage these only report the size that CUB needs.
template <class Key>
cudaError_t sort_rows(void* storage, size_t& bytes, const Key* keys, Key* sorted, const TopkForward& p, Stream stream) {
  const auto starts = thrust::make_transform_iterator(thrust::make_counting_iterator(0), RowStart{p.cols});
  return cub::DeviceSegmentedSort::SortKeys(storage, bytes, keys, sorted, p.rows * p.cols, p.rows, starts, starts + 1,
                                            stream);
}

cudaError_t sort_columns(void* storage, size_t& bytes, const uint16_t* keys, uint16_t* sorted, const int32_t* positions,
                         const TopkRouting& p, Stream stream) {
  int bits = 1;
  while (1 << bits <= p.cols) ++bits;
  return cub::DeviceRadixSort::SortPairs(storage, bytes, keys, sorted, positions, p.col_sorted_indx,
                                         static_cast<int>(p.count), 0, bits, stream);
}

template <class T, class Rank>
__global__ void keys_kernel(int64_t count, TopkForward p, typename Rank::Key* keys) {
  if (item_id() >= count) return;
  const int at = item_id(), row = at / p.cols, col = at % p.cols;
  const bool exists = p.lengths == nullptr || col < p.lengths[row];
  keys[at] = exists ? Rank::key(static_cast<const T*>(p.x)[row * p.x_stride + col], col) : Rank::kLowest;
}

template <class T, class Rank>
__global__ void selection_kernel(int64_t threads, TopkForward p, const typename Rank::Key* sorted) {
  const int64_t row = item_id() / kWarp;
  if (item_id() < threads) write_selection<T, Rank>(p, row, given_of(p).exist() ? 0 : sorted[(row + 1) * p.cols - p.k]);
}

template <class T>
__global__ void gradient_kernel(int64_t threads, TopkBackward p) {
  __shared__ cub::WarpReduce<float>::TempStorage storage[kThreads / kWarp];
  if (item_id() >= threads) return;
  scatter_gradient<T>(p, item_id() / kWarp, [&](float value) {
    return __shfl_sync(kAllLanes, cub::WarpReduce<float>(storage[warp_id()]).Sum(value), 0);
  });
}

// Unused entries get the key `cols`, which sorts last.
__global__ void pairs_kernel(int64_t count, TopkRouting p, uint16_t* keys, int32_t* positions) {
  if (item_id() >= count) return;
  const int col = select::Indices{p.y_indx, p.y_indx32}[item_id()];
  keys[item_id()] = col < 0 ? p.cols : col;
  positions[item_id()] = item_id();
}

__global__ void tables_kernel(int64_t /*threads*/, TopkRouting p, const uint16_t* sorted) {
  const int64_t at = item_id();
  const auto first_of = [&](int64_t col) {
    int64_t low = 0;
    for (int64_t high = p.count; low < high;) {
      if (sorted[(low + high) / 2] < col)
        low = (low + high) / 2 + 1;
      else
        high = (low + high) / 2;
    }
    return low;
  };
  if (at < p.cols) p.col_sum[at] = first_of(at + 1) - first_of(at);
  if (at >= p.count) return;
  p.row_sorted_indx[p.col_sorted_indx[at]] = sorted[at] < p.cols ? at : -1;
  if (sorted[at] == p.cols) p.col_sorted_indx[at] = -1;
}

// Runs the steps if there is a workspace, and reports its size either way.
template <class T, class Rank>
Status select(const TopkForward& p, const Context& context, size_t& workspace_bytes) {
  using Key = typename Rank::Key;
  if (p.rows * p.cols > INT32_MAX) return unsupported("CUB's segmented sort takes fewer than 2^31 elements");
  Arena arena(context.workspace.data);
  Key* keys = arena.take<Key>(p.rows * p.cols);
  Key* sorted = arena.take<Key>(p.rows * p.cols);
  Steps steps("segmented_sort", context.stream);
  size_t bytes = 0;
  steps(sort_rows<Key>(nullptr, bytes, keys, sorted, p, context.stream));
  void* storage = arena.take<char>(bytes + 1);
  workspace_bytes = arena.used();
  if (context.workspace.data == nullptr) return steps.status();
  if (!given_of(p).exist()) {
    steps.items(keys_kernel<T, Rank>, p.rows * p.cols, p, keys);
    steps(sort_rows<Key>(storage, bytes, keys, sorted, p, context.stream));
  }
  steps.items(selection_kernel<T, Rank>, p.rows * kWarp, p, sorted);
  return steps.status();
}

Status route(const TopkRouting& p, const Context& context, size_t& workspace_bytes) {
  Arena arena(context.workspace.data);
  uint16_t* keys = arena.take<uint16_t>(p.count);
  uint16_t* sorted = arena.take<uint16_t>(p.count);
  int32_t* positions = arena.take<int32_t>(p.count);
  Steps steps("radix_sort", context.stream);
  size_t bytes = 0;
  steps(sort_columns(nullptr, bytes, keys, sorted, positions, p, context.stream));
  void* storage = arena.take<char>(bytes + 1);
  workspace_bytes = arena.used();
  if (context.workspace.data == nullptr) return steps.status();
  steps.items(pairs_kernel, p.count, p, keys, positions);
  steps(sort_columns(storage, bytes, keys, sorted, positions, p, context.stream));
  steps.items(tables_kernel, std::max<int64_t>(p.count, p.cols), p, sorted);
  return steps.status();
}

}  // namespace

size_t cub_workspace(const TopkForward& p) {
  size_t bytes = 0;
  return with_ranking(p, [&]<class T, class Rank>(T, Rank) { return select<T, Rank>(p, {}, bytes); }).ok() ? bytes : 0;
}

size_t cub_workspace(const TopkRouting& p) {
  size_t bytes = 0;
  return route(p, {}, bytes).ok() ? bytes : 0;
}

Status with_cub(const TopkForward& p, const Context& context) {
  size_t bytes = 0;
  return with_ranking(p, [&]<class T, class Rank>(T, Rank) { return select<T, Rank>(p, context, bytes); });
}

Status with_cub(const TopkRouting& p, const Context& context) {
  size_t bytes = 0;
  return route(p, context, bytes);
}

Status with_cub(const TopkBackward& p, const Context& context) {
  return with_type(p.dtype, [&]<class T>(T) {
    Steps steps("memset_scatter", context.stream);
    steps(cudaMemsetAsync(p.dx, 0, p.rows * p.cols * sizeof(T), context.stream));
    steps.items(gradient_kernel<T>, p.rows * kWarp, p);
    return steps.status();
  });
}

}  // namespace warpgauge::baselines
