// dx (rows, cols) = the gradients of each row's k entries, scattered over zeros.
//
// A block builds a stretch of dx in shared memory and writes it out whole, so each element is written once and every
// store is a full vector, whatever cols is. Entries with the same column are added up in the order of their places.
//
// A Rule is a Gather with a method `gradient(for_each_entry, team)`, which returns a function from an Entry to its
// gradient. `team` reduces over the threads that share the row.
#pragma once

#include "select/networks.cuh"
#include "select/rows.cuh"

namespace warpgauge::select {

struct ScatterTarget {
  int64_t rows;
  int cols;
  int k;
  Indices indices;
  void* dx;
  ValidRows n_rows;
};

struct Entry {
  int col = -1;
  float x = -INFINITY;
  float dy = 0;
};

template <class T, class Upstream, bool kReadsX>
struct Gather {
  const T* x;
  const Upstream* dy;
  int64_t x_stride;

  // A column out of range gives the default Entry.
  __device__ Entry fetch(int64_t row, int64_t position, int col, int cols) const {
    const float upstream = dy[position];
    const bool used = col >= 0 && col < cols;
    // Choosing the address and not the path lets a thread have several entries in flight.
    const float value = kReadsX ? float(x[row * x_stride + (used ? col : 0)]) : 0;
    return used ? Entry{col, value, upstream} : Entry{};
  }
};

struct LaneTeam {
  int lanes;
  __device__ float max(float value) const { return lanes_max(value, lanes); }
  __device__ float sum(float value) const { return lanes_sum(value, lanes); }
};

struct BlockTeam {
  __device__ float max(float value) const { return lanes_max(of_warps(lanes_max(value), -INFINITY)); }
  __device__ float sum(float value) const { return lanes_sum(of_warps(lanes_sum(value), 0)); }

 private:
  __device__ static float of_warps(float mine, float filler) {
    __shared__ float values[kWarp];
    __syncthreads();
    if (lane_id() == 0) values[warp_id()] = mine;
    __syncthreads();
    return lane_id() < blockDim.x / kWarp ? values[lane_id()] : filler;
  }
};

// The gradient through a softmax over the entries.
template <class ForEach, class Team>
__device__ auto softmax_gradient(ForEach for_each_entry, Team team, float factor = 1) {
  float maximum = -INFINITY;
  for_each_entry([&](Entry entry) { maximum = fmaxf(maximum, entry.x); });
  maximum = team.max(maximum);
  float sum = 0;
  float dot = 0;
  for_each_entry([&](Entry entry) {
    sum += fast_exp(entry.x - maximum);
    dot += fast_exp(entry.x - maximum) * entry.dy;
  });
  const float scale = __fdividef(1, team.sum(sum));
  return [maximum, weight = scale * factor, mean = team.sum(dot) * scale](Entry entry) {
    return fast_exp(entry.x - maximum) * weight * (entry.dy - mean);
  };
}

template <class Rule>
__device__ Entry fetch_entry(const ScatterTarget& p, const Rule& rule, int64_t row, int place) {
  return rule.fetch(row, row * p.k + place, p.indices[row * p.k + place], p.cols);
}

// Whether any of the warp's rows names a column twice.
__device__ inline bool has_repeats(const Entry (&held)[kTileHeld], int lanes) {
  const int lane = threadIdx.x & (lanes - 1);
  const int before = __shfl_up_sync(kAllLanes, held[kTileHeld - 1].col, 1);
  bool descends = false;
#pragma unroll
  for (int i = 0; i < kTileHeld; ++i) {
    const unsigned previous = i > 0 ? held[(i + kTileHeld - 1) % kTileHeld].col : before;
    descends |= (i > 0 || lane > 0) && held[i].col >= 0 && previous >= static_cast<unsigned>(held[i].col);
  }
  if (!__any_sync(kAllLanes, descends)) return false;  // Top-k gives ascending columns.
  bool repeats = false;
#pragma unroll 1
  for (int step = 0; step <= lanes / 2; ++step) {
#pragma unroll
    for (int other = 0; other < kTileHeld; ++other) {
      const int theirs = __shfl_sync(kAllLanes, held[other].col, lane + step, lanes);
#pragma unroll
      for (int i = 0; i < kTileHeld; ++i) repeats |= theirs == held[i].col && theirs >= 0 && (step > 0 || i != other);
    }
  }
  return __any_sync(kAllLanes, repeats);
}

// Calls `put(col, gradient)` for one row's entries. `lanes` lanes share the row, and hold kTileHeld neighbours each.
template <class Rule, class Put>
__device__ void row_gradient(const ScatterTarget& p, const Rule& rule, int64_t row, bool active, int lanes, Put put) {
  const int first = (threadIdx.x & (lanes - 1)) * kTileHeld;
  const int k = active ? p.k : 0;
  Entry held[kTileHeld];
  if (first < k) {
    const auto position = [&](int i) { return row * p.k + min(first + i, k - 1); };
    int cols[kTileHeld];
#pragma unroll
    for (int i = 0; i < kTileHeld; ++i) cols[i] = p.indices[position(i)];
#pragma unroll
    for (int i = 0; i < kTileHeld; ++i) held[i] = rule.fetch(row, position(i), first + i < k ? cols[i] : -1, p.cols);
  }
  const auto for_each_entry = [&](auto visit) {
#pragma unroll
    for (const Entry& entry : held) visit(entry);
  };
  const auto gradient = rule.gradient(for_each_entry, LaneTeam{lanes});
  if (!has_repeats(held, lanes)) return for_each_entry([&](Entry entry) { put(entry.col, gradient(entry)); });

  float sums[kTileHeld] = {};
#pragma unroll 1
  for (int lane = 0; lane < lanes; ++lane) {
    for_each_entry([&](Entry entry) {
      const int col = __shfl_sync(kAllLanes, entry.col, lane, lanes);
      const float term = __shfl_sync(kAllLanes, gradient(entry), lane, lanes);
#pragma unroll
      for (int i = 0; i < kTileHeld; ++i) sums[i] += col == held[i].col ? term : 0;
    });
  }
#pragma unroll 1
  for (int lane = 0; lane < lanes; ++lane, __syncwarp()) {
#pragma unroll
    for (int i = 0; i < kTileHeld; ++i) put(first == lane * kTileHeld ? held[i].col : -1, sums[i]);
  }
}

// For short selections: a block has a flat tile of dx, and a few lanes take each row that the tile touches.
template <class T, class Rule>
__global__ void __launch_bounds__(128) tile_kernel(const ScatterTarget p, const Rule rule, const ScatterPlan plan) {
  constexpr int kSize = Vector<T>::kSize;
  T* tile = dynamic_shared<T>();
  const int64_t start = int64_t{blockIdx.x} * plan.tile;
  const int count = min(int64_t{plan.tile}, p.rows * p.cols - start);
#pragma unroll 1
  for (int at = threadIdx.x * kSize; at < count; at += blockDim.x * kSize) Vector<T>{}.store(tile + at);
  __syncthreads();
  await_previous_kernel();

  const unsigned cols = p.cols;
  const int64_t first_row = start <= UINT32_MAX ? static_cast<uint32_t>(start) / cols : start / cols;
  const unsigned skipped = start - first_row * cols;
  const int rows =
      min(int64_t{(skipped + count - 1) / cols + 1}, max(count_valid(p.n_rows, p.rows) - first_row, int64_t{0}));
#pragma unroll 1
  for (int warp_row = warp_id() * kWarp >> plan.lane_shift; warp_row < rows;
       warp_row += blockDim.x >> plan.lane_shift) {
    const int row = warp_row + (lane_id() >> plan.lane_shift);
    row_gradient(p, rule, first_row + row, row < rows, 1 << plan.lane_shift, [&](int col, float gradient) {
      const unsigned at = row * cols + col - skipped;
      if (col >= 0 && at < static_cast<unsigned>(count)) tile[at] = gradient;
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

// For long selections: a block takes one row, and builds it in fp32 tiles one after another.
template <class T, class Rule>
__global__ void __launch_bounds__(256) row_kernel(const ScatterTarget p, const Rule rule, const ScatterPlan plan) {
  constexpr int kSize = Vector<T>::kSize;
  constexpr int kHeld = 8;  // Entries that a thread keeps in registers. It fetches any others again for each use.
  float* tile = dynamic_shared<float>();
  const int64_t row = blockIdx.x / plan.blocks_per_row;
  await_previous_kernel();
  const int k = row < count_valid(p.n_rows, p.rows) ? p.k : 0;
  int cols[kHeld];
  Entry held[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const int place = i * blockDim.x + threadIdx.x;
    cols[i] = place < k ? p.indices[row * p.k + place] : -1;
  }
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const int place = min(static_cast<int>(i * blockDim.x + threadIdx.x), p.k - 1);
    held[i] = rule.fetch(row, row * p.k + place, cols[i], p.cols);
  }
  const auto for_each_entry = [&](auto visit) {
#pragma unroll
    for (const Entry& entry : held) visit(entry);
#pragma unroll 2
    for (int64_t place = kHeld * blockDim.x + threadIdx.x; place < k; place += blockDim.x)
      visit(fetch_entry(p, rule, row, place));
  };
  const auto gradient = rule.gradient(for_each_entry, BlockTeam{});

  T* dx = static_cast<T*>(p.dx) + row * p.cols;
  const int skew = reinterpret_cast<uintptr_t>(dx) % 16 / sizeof(T);
  const auto clear = [&] {
    __syncthreads();
    for (int at = 4 * threadIdx.x; at < plan.tile; at += 4 * blockDim.x) Vector<float>{}.store(tile + at);
    __syncthreads();
  };
  for (int64_t first = int64_t{blockIdx.x % plan.blocks_per_row} * plan.tile - skew; first < p.cols;
       first += int64_t{plan.blocks_per_row} * plan.tile) {
    const auto is_here = [&](int col) { return col >= 0 && col < p.cols && col >= first && col < first + plan.tile; };
    clear();
    bool repeats = false;
    for_each_entry([&](Entry entry) {
      if (is_here(entry.col) && atomicExch(&tile[entry.col - first], gradient(entry)) != 0) repeats = true;
    });
    if (__syncthreads_or(repeats) != 0) {
      clear();
      for (int place = 0; place < k; ++place) {
        const int col = p.indices[row * p.k + place];
        if (is_here(col) && col % blockDim.x == threadIdx.x)
          tile[col - first] += gradient(fetch_entry(p, rule, row, place));
      }
      __syncthreads();
    }
    for (int at = kSize * threadIdx.x; at < plan.tile && first + at < p.cols; at += kSize * blockDim.x) {
      Vector<float> sums[kSize / 4];
#pragma unroll
      for (int part = 0; part < kSize / 4; ++part) sums[part] = Vector<float>::load(tile + at + 4 * part);
      const auto vector = Vector<T>::from([&](int i) { return sums[i / 4][i % 4]; });
      const int64_t col = first + at;
      if (col >= 0 && col + kSize <= p.cols)
        __stcs(reinterpret_cast<uint4*>(dx + col), bit_cast<uint4>(vector));
      else
        vector.scatter(dx + col, col < 0 ? -col : 0, min(p.cols - col, int64_t{kSize}));
    }
  }
}

template <class T, class Rule>
Status scatter(const ScatterTarget& target, const Rule& rule, DType dtype, const char* variant, Stream stream) {
  const ScatterPlan chosen = plan(Scatter{dtype, target.rows, target.cols, target.k, variant}, current_device());
  if (!chosen.status.ok()) return chosen.status;
  return launch(chosen.status.detail, chosen.block_per_row ? row_kernel<T, Rule> : tile_kernel<T, Rule>, chosen.grid,
                stream, target, rule, chosen);
}

}  // namespace warpgauge::select
