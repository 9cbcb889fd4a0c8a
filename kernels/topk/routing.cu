// The dispatch tables: a stable counting sort of flat positions by column.
//
// Count each segment's columns, scan each column's counts across the segments, then place. One pass sorts on the whole
// column number, and no position depends on the order of atomics. A block sees a window of 1,024 columns.
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_scan.cuh>

#include "topk/shared.cuh"

namespace warpgauge {
namespace topk {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;
constexpr int kWindow = 1024;
constexpr int kPerThread = 16;
constexpr int kSegment = kThreads * kPerThread;

struct Sort {
  TopkRouting args;
  int32_t* counts;  // (cols, segments)
  int segments;
};

// A block's segment and window. Each warp owns a consecutive stretch of the segment.
struct Part {
  int segment;
  int first_col;
  int width;
  int cols[kPerThread];  // Relative to the window; -1 for an index outside it, and -2 for one that is unused.

  __device__ int64_t position(int i) const {
    return int64_t{segment} * kSegment + (warp_id() * kPerThread + i) * kWarp + lane_id();
  }

  __device__ explicit Part(const Sort& p)
      : segment(blockIdx.x % p.segments),
        first_col(blockIdx.x / p.segments * kWindow),
        width(min(kWindow, p.args.cols - first_col)) {
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      const int col = position(i) < p.args.count ? p.args.y_indx[position(i)] : -1;
      cols[i] = col >= first_col && col < first_col + width ? col - first_col : -1;
      if (col < 0 || col >= p.args.cols) cols[i] = -2;
    }
  }

  __device__ void count_into(int* counts) const {
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      if (cols[i] >= 0) atomicAdd(&counts[cols[i]], 1);
    }
  }
};

__global__ void __launch_bounds__(kThreads) count_kernel(const Sort p) {
  __shared__ int counts[kWindow];
  for (int col = threadIdx.x; col < kWindow; col += kThreads) counts[col] = 0;
  __syncthreads();
  await_previous_kernel();
  const Part part(p);
  part.count_into(counts);
  __syncthreads();
  for (int col = threadIdx.x; col < part.width; col += kThreads)
    p.counts[int64_t{part.first_col + col} * p.segments + part.segment] = counts[col];
}

// A warp per column.
__global__ void __launch_bounds__(kThreads) scan_kernel(const Sort p) {
  __shared__ cub::WarpScan<int>::TempStorage storage[kWarps];
  await_previous_kernel();
  const int col = blockIdx.x * kWarps + warp_id();
  if (col >= p.args.cols) return;
  int32_t* counts = p.counts + int64_t{col} * p.segments;
  int total = 0;
  for (int first = 0; first < p.segments; first += kWarp * kPerThread) {
    int mine[kPerThread];
#pragma unroll
    for (int i = 0; i < kPerThread; ++i)
      mine[i] = first + i * kWarp + lane_id() < p.segments ? counts[first + i * kWarp + lane_id()] : 0;
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      int before = 0;
      int step = 0;
      cub::WarpScan<int>(storage[warp_id()]).ExclusiveSum(mine[i], before, step);
      if (first + i * kWarp + lane_id() < p.segments) counts[first + i * kWarp + lane_id()] = total + before;
      total += step;
    }
  }
  if (lane_id() == 0) p.args.col_sum[col] = total;
}

// The lanes that hold the same column as this one.
__device__ unsigned matching_lanes(int col, int width) {
  unsigned same = __ballot_sync(kAllLanes, col >= 0);
  for (int bit = 1; bit < width; bit *= 2) {
    const unsigned set = __ballot_sync(kAllLanes, (col & bit) != 0);
    same &= (col & bit) != 0 ? set : ~set;
  }
  return same;
}

__global__ void __launch_bounds__(kThreads) place_kernel(const Sort p) {
  using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  __shared__ int next[kWarps][kWindow];  // Each warp's next free place in each column.
  await_previous_kernel();
  const Part part(p);
  for (int col = lane_id(); col < part.width; col += kWarp) next[warp_id()][col] = 0;
  __syncwarp();
  part.count_into(next[warp_id()]);

  int used = 0;
  for (int first = 0; first < p.args.cols; first += kThreads) {
    const int col = first + threadIdx.x;
    const bool in_window = col >= part.first_col && col < part.first_col + part.width;
    const int earlier_segments = in_window ? p.counts[int64_t{col} * p.segments + part.segment] : 0;
    int place = 0;
    int step = 0;
    __syncthreads();
    Scan(storage).ExclusiveSum(col < p.args.cols ? p.args.col_sum[col] : 0, place, step);
    place += used + earlier_segments;
    used += step;
    for (int warp = 0; warp < kWarps && in_window; ++warp) {
      const int count = next[warp][col - part.first_col];
      next[warp][col - part.first_col] = place;
      place += count;
    }
  }
  __syncthreads();

#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int col = part.cols[i];
    const int64_t position = part.position(i);
    const unsigned same = matching_lanes(col, part.width);
    const int place = col >= 0 ? next[warp_id()][col] + __popc(same & lanes_below()) : -1;
    __syncwarp();
    if (col >= 0 && same >> lane_id() == 1) next[warp_id()][col] = place + 1;
    __syncwarp();
    if (col >= 0) p.args.col_sorted_indx[place] = position;
    const bool fills_in = part.first_col == 0 && position < p.args.count;
    if (col >= 0 || (col == -2 && fills_in)) p.args.row_sorted_indx[position] = place;
    if (fills_in && position >= used) p.args.col_sorted_indx[position] = -1;
  }
}

}  // namespace
}  // namespace topk

size_t topk_routing_workspace(const TopkRouting& args) {
  return args.count < 0 || args.cols < 0 ? 0 : sizeof(int32_t) * args.cols * ceil_div(args.count, topk::kSegment);
}

Status topk_routing(const TopkRouting& args, Workspace workspace, Stream stream) {
  using namespace topk;
  if (args.cols < 1 || args.cols > kTopkMostCols) return invalid("cols must be from 1 to 32767");
  if (args.count < 0 || args.count > INT32_MAX) return invalid("rows * k must be below 2^31, as the tables are int32");
  if (args.col_sum == nullptr ||
      (args.count > 0 && !all_present(args.y_indx, args.col_sorted_indx, args.row_sorted_indx)))
    return invalid("a tensor is null");
  Status status = check_workspace(workspace, topk_routing_workspace(args));
  const Sort p{args, static_cast<int32_t*>(workspace.data), static_cast<int>(ceil_div(args.count, kSegment))};
  const Grid parts{.blocks = p.segments * ceil_div(args.cols, kWindow), .threads = kThreads, .early_start = true};
  const Grid columns{.blocks = ceil_div(args.cols, kWarps), .threads = kThreads, .early_start = true};
  if (status.ok()) status = launch("counting_sort", count_kernel, parts, stream, p);
  if (status.ok()) status = launch("counting_sort", scan_kernel, columns, stream, p);
  return status.ok() ? launch("counting_sort", place_kernel, parts, stream, p) : status;
}

}  // namespace warpgauge
