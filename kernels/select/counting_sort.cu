// Count each segment's columns, scan each column's counts across the segments, then place. One pass sorts on the whole
// column number, and no position depends on the order of atomics. A block sees a window of 1,024 columns. A sort of one
// segment and one window needs only the last launch.
#include <algorithm>
#include <bit>
#include <cub/block/block_scan.cuh>

#include "select/counting_sort.h"
#include "select/rows.cuh"

namespace warpgauge::select {
namespace {

constexpr int kMostWindows = 32;
constexpr int kSparseWindows = 4;

// Divides numbers below 2^31 by a multiplication.
class Divisor {
 public:
  explicit Divisor(unsigned divisor)
      : shift_(31 + std::bit_width(divisor - 1)), factor_(((uint64_t{1} << shift_) + divisor - 1) / divisor) {}
  __device__ int into(int number) const { return uint64_t{factor_} * static_cast<unsigned>(number) >> shift_; }

 private:
  int shift_;
  uint32_t factor_;
};

struct Sort {
  SortTables args;
  Divisor block;
  int32_t* counts;  // (segments, cols)
  int32_t* window_sums;
  int segments;
  int blocks_per_window;

  __device__ int blocks_for(int count) const { return block.into(count + args.block - 1); }
};

// A block's segment and window. Each warp owns a consecutive stretch of the segment.
template <int kPerThread>
struct Part {
  int segment;
  int first_col;
  int width;
  int cols[kPerThread];  // Relative to the window; -1 for an index outside it, and -2 for one that is unused.

  __device__ int64_t position(int i) const {
    return (int64_t{segment} * kSortWarps + warp_id()) * kPerThread * kWarp + i * kWarp + lane_id();
  }

  __device__ Part(const SortTables& args, int segment, int window)
      : segment(segment), first_col(window * kSortWindow), width(min(kSortWindow, args.cols - first_col)) {
    const auto load = [&](const auto* indices) {
#pragma unroll
      for (int i = 0; i < kPerThread; ++i) cols[i] = position(i) < args.count ? indices[position(i)] : -1;
    };
    args.indices.narrow != nullptr ? load(args.indices.narrow) : load(args.indices.wide);
#pragma unroll
    for (int& col : cols) {
      const bool is_mine = col >= first_col && col < first_col + width;
      col = is_mine ? col - first_col : col < 0 || col >= args.cols ? -2 : -1;
    }
  }

  __device__ void count_into(int* counts) const {
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      if (cols[i] >= 0) atomicAdd(&counts[cols[i]], 1);
    }
  }

  // For each of a lane's entries, the lanes whose entry has the same column.
  // The instruction for it takes a turn for each distinct value, so it pays only if few entries are in the window.
  __device__ void match_columns(unsigned (&same)[kPerThread], bool sparse) const {
    if (sparse) {
#pragma unroll
      for (int i = 0; i < kPerThread; ++i) same[i] = __match_any_sync(kAllLanes, cols[i]);
      return;
    }
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) same[i] = __ballot_sync(kAllLanes, cols[i] >= 0);
#pragma unroll 1
    for (int bit = 1; bit < width; bit *= 2) {
#pragma unroll
      for (int i = 0; i < kPerThread; ++i) {
        const unsigned set = __ballot_sync(kAllLanes, (cols[i] & bit) != 0);
        same[i] &= (cols[i] & bit) != 0 ? set : ~set;
      }
    }
  }
};

template <int kPerThread>
__global__ void __launch_bounds__(kSortThreads) count_kernel(const Sort p) {
  __shared__ int counts[kSortWindow];
  for (int col = threadIdx.x; col < kSortWindow; col += kSortThreads) counts[col] = 0;
  __syncthreads();
  await_previous_kernel();
  if (blockIdx.x == 0 && threadIdx.x < kMostWindows) p.window_sums[threadIdx.x] = 0;
  const Part<kPerThread> part(p.args, blockIdx.x % p.segments, blockIdx.x / p.segments);
  part.count_into(counts);
  __syncthreads();
  for (int col = threadIdx.x; col < part.width; col += kSortThreads)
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
  sum = lanes_sum(p.blocks_for(sum) * p.args.block);
  if (lane_id() == 0 && sum > 0) atomicAdd(&p.window_sums[col / kSortWindow], sum);
}

// `runs` has the start and length of each column of the window. All blocks of the window share this work.
__device__ void pad_runs(const Sort& p, int segment, const int2* runs, int first_col, int width) {
  const SortTables& args = p.args;
#pragma unroll 1
  for (int col = segment * kSortWarps + warp_id(); col < width; col += p.blocks_per_window * kSortWarps) {
    const auto [start, length] = runs[col];
    const int blocks = p.blocks_for(length);
#pragma unroll 1
    for (int at = length + lane_id(); at < blocks * args.block; at += kWarp) args.sorted[start + at] = args.filler;
#pragma unroll 1
    for (int at = lane_id(); at < blocks; at += kWarp) args.block_cols[p.block.into(start) + at] = first_col + col;
  }
}

// The whole grid fills what comes after the last run.
__device__ void fill_tail(const Sort& p, int end) {
  const SortTables& args = p.args;
  const int64_t thread = int64_t{blockIdx.x} * kSortThreads + threadIdx.x;
  const auto fill = [&](int32_t* table, int first, int last, int filler) {
#pragma unroll 1
    for (int64_t at = first + thread; at < last; at += int64_t{gridDim.x} * kSortThreads) table[at] = filler;
  };
  fill(args.sorted, end, args.capacity, args.filler);
  if (args.end == nullptr) return;
  fill(args.block_cols, p.block.into(end), p.block.into(args.capacity), -1);
  if (thread == 0) *args.end = end;
}

template <int kPerThread, bool kSingle>
__global__ void __launch_bounds__(kSortThreads, kSingle ? 0 : 4) place_kernel(const Sort p) {
  using Scan = cub::BlockScan<int, kSortThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage storage;
  __shared__ int next[kSortWarps][kSortWindow];  // Each warp's next free place in each column.
  int2* runs = dynamic_shared<int2>();
  const SortTables& args = p.args;
  const int segment = kSingle ? blockIdx.x : blockIdx.x % p.blocks_per_window;
  const bool places = segment < p.segments;
  for (int col = lane_id(); col < min(kSortWindow, args.cols); col += kWarp) next[warp_id()][col] = 0;
  __syncwarp();
  await_previous_kernel();
  const Part<kPerThread> part(args, kSingle ? 0 : segment, kSingle ? 0 : blockIdx.x / p.blocks_per_window);
  // Of this thread's columns. They are asked for now, or each step of the scan would wait for L2.
  constexpr int kSteps = kSortWindow / kSortThreads;
  int earlier_segments[kSteps] = {}, lengths[kSteps] = {};
#pragma unroll
  for (int i = 0; i < kSteps && !kSingle; ++i) {
    const int col = part.first_col + i * kSortThreads + threadIdx.x;
    if (col >= args.cols) break;
    if (places) earlier_segments[i] = p.counts[int64_t{segment} * args.cols + col];
    lengths[i] = args.col_sum[col];
  }
  part.count_into(next[warp_id()]);
  unsigned matches[kPerThread];
  part.match_columns(matches, !kSingle && args.cols >= kSparseWindows * kSortWindow);

  int before = 0;
  int end = 0;
  if constexpr (!kSingle) {
    const int window_sum = p.window_sums[lane_id()];
    end = lanes_sum(window_sum);
    before = lanes_sum(lane_id() * kSortWindow < part.first_col ? window_sum : 0);
  }
  __syncthreads();

#pragma unroll(kSingle ? 1 : kSteps)
  for (int i = 0; i < kSteps; ++i) {
    if (i * kSortThreads >= part.width) break;
    const int col = i * kSortThreads + threadIdx.x;
    const bool exists = col < part.width;
    int counts[kSortWarps];
    int length = 0;
#pragma unroll
    for (int warp = 0; warp < kSortWarps; ++warp) length += counts[warp] = exists ? next[warp][col] : 0;
    if (!kSingle) length = lengths[i];
    if (kSingle && exists && places) args.col_sum[col] = length;
    int place = 0;
    int step = 0;
    Scan(storage).ExclusiveSum(p.blocks_for(length) * args.block, place, step);
    if (exists && args.end != nullptr) runs[col] = {before + place, length};
    place += before + (kSingle ? 0 : earlier_segments[i]);
    before += step;
#pragma unroll
    for (int warp = 0; warp < kSortWarps; ++warp) {
      if (exists) next[warp][col] = place;
      place += counts[warp];
    }
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < kPerThread && places; ++i) {
    const int col = part.cols[i];
    const int64_t position = part.position(i);
    const int place = col >= 0 ? next[warp_id()][col] + __popc(matches[i] & lanes_below()) : -1;
    __syncwarp();
    if (col >= 0 && matches[i] >> lane_id() == 1) next[warp_id()][col] = place + 1;
    __syncwarp();
    if (col >= 0) args.sorted[place] = position;
    const bool is_mine = col >= 0 || (col == -2 && part.first_col == 0 && position < args.count);
    if (is_mine && args.places != nullptr) args.places[position] = place;
  }
  if (args.end != nullptr) pad_runs(p, segment, runs, part.first_col, part.width);
  fill_tail(p, kSingle ? before : end);
}

}  // namespace

size_t counting_sort_workspace(int64_t count, int cols) {
  return count < 0 || cols < 1 ? 0 : sizeof(int32_t) * (kMostWindows + int64_t{cols} * (most_sort_segments(count) + 1));
}

Status counting_sort(const SortTables& tables, Workspace workspace, Stream stream) {
  Status status = check_workspace(workspace, counting_sort_workspace(tables.count, tables.cols));
  if (!status.ok()) return status;
  SortPlan plan = plan_sort(tables.count, tables.cols, tables.capacity - tables.count, current_device());
  const int windows = ceil_div(tables.cols, kSortWindow);
  auto* scratch = static_cast<int32_t*>(workspace.data);
  Sort p{tables,  Divisor(tables.block), scratch + kMostWindows + tables.cols,
         scratch, plan.segments,         static_cast<int>(plan.parts.blocks / windows)};
  if (tables.col_sum == nullptr) p.args.col_sum = scratch + kMostWindows;
  const Grid counting{.blocks = int64_t{plan.segments} * windows, .threads = kSortThreads, .early_start = true};
  if (tables.end != nullptr) plan.parts.shared_bytes = sizeof(int2) * std::min(tables.cols, kSortWindow);
  const auto run = [&]<int kPerThread>() {
    if (plan.single) return launch("single_sort", place_kernel<kPerThread, true>, plan.parts, stream, p);
    status = launch("counting_sort", count_kernel<kPerThread>, counting, stream, p);
    if (status.ok()) status = launch("counting_sort", scan_kernel, plan.columns, stream, p);
    return status.ok() ? launch("counting_sort", place_kernel<kPerThread, false>, plan.parts, stream, p) : status;
  };
  if (plan.per_thread == 1) return run.operator()<1>();
  return plan.per_thread == kShortSortPerThread ? run.operator()<kShortSortPerThread>()
                                                : run.operator()<kSortPerThread>();
}

}  // namespace warpgauge::select
