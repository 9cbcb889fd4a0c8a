// The dispatch tables: a stable counting sort of flat positions by column.
//
// Count each segment's columns, scan each column's counts across the segments, then place. One pass sorts on the whole
// column number, and no position depends on the order of atomics. A block sees a window of 1,024 columns.
#include <algorithm>
#include <cub/block/block_scan.cuh>

#include "topk/shared.cuh"

namespace warpgauge {
namespace topk {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;
constexpr int kWindow = 1024;
constexpr int kMostWindows = 32;
constexpr int kPerThread = 8;
constexpr int kSegment = kThreads * kPerThread;

struct Sort {
  TopkRouting args;
  int32_t* counts;  // (segments, cols)
  int32_t* window_sums;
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
  if (blockIdx.x == 0 && threadIdx.x < kMostWindows) p.window_sums[threadIdx.x] = 0;
  const Part part(p);
  part.count_into(counts);
  __syncthreads();
  for (int col = threadIdx.x; col < part.width; col += kThreads)
    p.counts[int64_t{part.segment} * p.args.cols + part.first_col + col] = counts[col];
}

// A lane per column, and a run of segments for each warp.
__global__ void __launch_bounds__(kWarp* kWarp) scan_kernel(const Sort p) {
  __shared__ int run_sums[kWarp][kWarp];
  const int col = blockIdx.x * kWarp + lane_id();
  const int warps = blockDim.x / kWarp;
  const int run = (p.segments + warps - 1) / warps;
  const int first = warp_id() * run;
  const int last = col < p.args.cols ? min(first + run, p.segments) : first;
  const auto count = [&](int segment) -> int32_t& { return p.counts[int64_t{segment} * p.args.cols + col]; };
  await_previous_kernel();
  int sum = 0;
#pragma unroll 8
  for (int segment = first; segment < last; ++segment) sum += count(segment);
  run_sums[warp_id()][lane_id()] = sum;
  __syncthreads();
  sum = 0;
  for (int warp = 0; warp < warp_id(); ++warp) sum += run_sums[warp][lane_id()];
  for (int start = first; start < last; start += 8) {
    int batch[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) batch[i] = start + i < last ? count(start + i) : 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (start + i < last) count(start + i) = sum;
      sum += batch[i];
    }
  }
  if (warp_id() != warps - 1) return;
  if (col < p.args.cols) p.args.col_sum[col] = sum;
  sum = lanes_sum(sum);
  if (lane_id() == 0 && sum > 0) atomicAdd(&p.window_sums[col / kWindow], sum);
}

// For each of a lane's entries, the lanes whose entry has the same column.
__device__ void match_columns(const Part& part, unsigned (&same)[kPerThread]) {
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) same[i] = __ballot_sync(kAllLanes, part.cols[i] >= 0);
#pragma unroll 1
  for (int bit = 1; bit < part.width; bit *= 2) {
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      const unsigned set = __ballot_sync(kAllLanes, (part.cols[i] & bit) != 0);
      same[i] &= (part.cols[i] & bit) != 0 ? set : ~set;
    }
  }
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

  unsigned matches[kPerThread];
  match_columns(part, matches);

  const int window_sum = p.window_sums[lane_id()];
  const int used = lanes_sum(window_sum);
  int before = lanes_sum(lane_id() * kWindow < part.first_col ? window_sum : 0);
  __syncthreads();

  for (int first = 0; first < part.width; first += kThreads) {
    const int col = first + threadIdx.x;
    const bool exists = col < part.width;
    const int earlier_segments = exists ? p.counts[int64_t{part.segment} * p.args.cols + part.first_col + col] : 0;
    int place = 0;
    int step = 0;
    Scan(storage).ExclusiveSum(exists ? p.args.col_sum[part.first_col + col] : 0, place, step);
    place += before + earlier_segments;
    before += step;
    for (int warp = 0; warp < kWarps && exists; ++warp) {
      const int count = next[warp][col];
      next[warp][col] = place;
      place += count;
    }
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int col = part.cols[i];
    const int64_t position = part.position(i);
    const unsigned same = matches[i];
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
  return args.count < 0 || args.cols < 0
             ? 0
             : sizeof(int32_t) * (topk::kMostWindows + args.cols * ceil_div(args.count, topk::kSegment));
}

Status topk_routing(const TopkRouting& args, Workspace workspace, Stream stream) {
  using namespace topk;
  if (args.cols < 1 || args.cols > kTopkMostCols) return invalid("cols must be from 1 to 32767");
  if (args.count < 0 || args.count > INT32_MAX) return invalid("rows * k must be below 2^31, as the tables are int32");
  if (args.col_sum == nullptr ||
      (args.count > 0 && !all_present(args.y_indx, args.col_sorted_indx, args.row_sorted_indx)))
    return invalid("a tensor is null");
  Status status = check_workspace(workspace, topk_routing_workspace(args));
  auto* scratch = static_cast<int32_t*>(workspace.data);
  const Sort p{args, scratch + kMostWindows, scratch, static_cast<int>(ceil_div(args.count, kSegment))};
  const Grid parts{.blocks = p.segments * ceil_div(args.cols, kWindow), .threads = kThreads, .early_start = true};
  const Grid columns{.blocks = ceil_div(args.cols, kWarp),
                     .threads = kWarp * std::clamp(p.segments / 8, 1, kWarp),
                     .early_start = true};
  if (status.ok()) status = launch("counting_sort", count_kernel, parts, stream, p);
  if (status.ok()) status = launch("counting_sort", scan_kernel, columns, stream, p);
  return status.ok() ? launch("counting_sort", place_kernel, parts, stream, p) : status;
}

}  // namespace warpgauge
