// Top-k of (rows, cols) for k up to 32, with a few lanes per row.
//
// The k largest elements lie in the k groups of eight columns that have the largest maxima. A packed maximum costs
// under one operation per element, so the sorting networks see only one key per group and then the k winning groups,
// which are read again from the cache.
#pragma once

#include <cuda_pipeline.h>

#include "topk/networks.cuh"
#include "topk/shared.cuh"

namespace warpgauge::topk {

inline constexpr int kGroup = 8;

template <class T, bool kRagged>
struct Group {
  using Rank = Ranking<T>;
  static constexpr int kSize = Vector<T>::kSize;
  Vector<T> parts[kGroup / kSize];

  // Columns past the end read as -inf, and lose ties by their index.
  __device__ static Group load(const T* row, int group, int cols) {
    Group loaded;
#pragma unroll
    for (int part = 0; part < kGroup / kSize; ++part) {
      const int col = group * kGroup + part * kSize;
      const bool direct = !kRagged || (col + kSize <= cols && aligned_to(16, row));
      loaded.parts[part] = direct ? Vector<T>::load(row + col) : Vector<T>::gather(row + col, 0, cols - col, -INFINITY);
    }
    return loaded;
  }

  __device__ static uint32_t larger(uint32_t one, uint32_t other) {
    if constexpr (Rank::kNarrow) {
      return bit_cast<uint32_t>(__hmax2_nan(bit_cast<Pair<T>>(one), bit_cast<Pair<T>>(other)));
    } else {
      asm("max.NaN.f32 %0, %0, %1;" : "+r"(one) : "r"(other));
      return one;
    }
  }

  __device__ uint32_t word(int at) const { return parts[at / 4].words[at % 4]; }

  __device__ typename Rank::Key key_of_maximum(int group) const {
    uint32_t maximum = word(0);
#pragma unroll
    for (int at = 1; at < static_cast<int>(sizeof parts / 4); ++at) maximum = larger(maximum, word(at));
    if constexpr (Rank::kNarrow) maximum = larger(maximum, __byte_perm(maximum, 0, 0x1032));
    return Rank::key(Rank::ordered(maximum), 0, group);
  }

  __device__ typename Rank::Key key(int element, int group) const {
    return Rank::key(Rank::ordered(word(element * 4 / kSize)), element % 2, group * kGroup + element);
  }
};

template <class Key, int kSize>
struct Best {
  Key keys[kSize];

  __device__ explicit Best(Key lowest) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) keys[i] = lowest;
  }

  template <int kBatch>
  __device__ __forceinline__ void offer(Key (&batch)[kBatch], bool first) {
    sort<kBatch>(batch);
    if (!first) return keep_largest(keys, batch);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) keys[i] = batch[i];
  }

  __device__ Key at(int place) const {
    Key found = keys[0];
#pragma unroll
    for (int i = 1; i < kSize; ++i) found = place == i ? keys[i] : found;
    return found;
  }
};

template <class T, int kSlots, bool kRagged>
__device__ auto best_groups(const T* row, int cols, int groups, int lane, int lanes) {
  using Key = typename Ranking<T>::Key;
  constexpr int kBatch = kSlots < 16 ? kSlots : 16;
  constexpr int kInFlight = kBatch < 16 / sizeof(T) ? kBatch : 16 / sizeof(T);
  Best<Key, kSlots> best(Ranking<T>::kLowest);
#pragma unroll 1
  for (int first = 0; first < groups; first += kBatch * lanes) {
    Key batch[kBatch];
#pragma unroll
    for (int start = 0; start < kBatch; start += kInFlight) {
      const auto group = [&](int i) { return first + (start + i) * lanes + lane; };
      Group<T, kRagged> loaded[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) loaded[i] = Group<T, kRagged>::load(row, min(group(i), groups - 1), cols);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i)
        batch[start + i] = group(i) < groups ? loaded[i].key_of_maximum(group(i)) : Ranking<T>::kLowest;
    }
    best.offer(batch, first == 0);
  }
  keep_largest_of_lanes(best.keys, lanes);
  return best;
}

// The result is valid in a row's first kSlots lanes.
template <class T, int kSlots, bool kRagged>
__device__ auto best_elements(const T* row, int cols, int k, int lane, int lanes) {
  using Rank = Ranking<T>;
  using Key = typename Rank::Key;
  constexpr int kBatch = kSlots < kGroup ? kSlots : kGroup;
  const int groups = (cols + kGroup - 1) / kGroup;
  const int candidates = min(groups, k);
  Best<Key, kSlots> winners(Rank::kLowest);
  if (groups > k) winners = best_groups<T, kSlots, kRagged>(row, cols, groups, lane, lanes);
  const auto group_at = [&](int place) { return groups > k ? Rank::index(winners.at(place)) : place; };

  Best<Key, kSlots> best(Rank::kLowest);
  int next_group = group_at(min(lane, candidates - 1));
  auto next = Group<T, kRagged>::load(row, next_group, cols);
#pragma unroll 1
  for (int place = lane; place < candidates; place += lanes) {
    const int group = next_group;
    const auto loaded = next;
    if (place + lanes < candidates) next = Group<T, kRagged>::load(row, next_group = group_at(place + lanes), cols);
#pragma unroll
    for (int start = 0; start < kGroup; start += kBatch) {
      Key batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) batch[i] = loaded.key(start + i, group);
      best.offer(batch, start == 0 && place == lane);
    }
  }
  keep_largest_of_lanes(best.keys, min(lanes, kSlots));
  return best;
}

// Copies a warp's rows to shared memory with coalesced loads, which a lane or two per row cannot make.
template <class T>
__device__ void stage_rows(const Selection& p, int64_t first_row, char* to) {
  const int vectors = p.args.cols / Vector<T>::kSize;
  const int rows = min(int64_t{kWarp >> p.lane_shift}, p.args.rows - first_row);
  const char* from = static_cast<const char*>(p.args.x) + first_row * p.args.cols * sizeof(T);
  const int gap = p.staged_pitch - 16 * vectors;
#pragma unroll 4
  for (int at = lane_id(); at < rows * vectors; at += kWarp)
    __pipeline_memcpy_async(to + 16 * at + (at * p.row_reciprocal >> 20) * gap, from + 16 * at, 16);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncwarp();
}

template <class T, int kCount>
struct alignas(kCount * sizeof(T) < 16 ? kCount * sizeof(T) : 16) Packed {
  T of[kCount];
};

template <class T, int kSlots, bool kRagged>
__global__ void __launch_bounds__(256) network_kernel(const __grid_constant__ Selection p) {
  using Rank = Ranking<T>;
  const TopkForward& args = p.args;
  const int lanes = 1 << p.lane_shift;
  const int lane = threadIdx.x & (lanes - 1);
  const int row_shift = __ffs(blockDim.x) - 1 - p.lane_shift;
  const int local_row = threadIdx.x >> p.lane_shift;
  const int64_t row = (int64_t{blockIdx.x} << row_shift) + local_row;
  const BitTile bits(args.cols, row_shift);
  if (!p.bits_in_registers) bits.clear();
  await_previous_kernel();
  const bool valid = row < count_valid(args.n_rows, args.rows);
  // Padding rows and rows past the end take part in the shuffles, on whatever data.
  const T* x = static_cast<const T*>(args.x) + (valid ? row : 0) * args.x_stride;
  if (!kRagged && p.staged_pitch != 0) {
    const int above = lane_id() >> p.lane_shift;
    stage_rows<T>(p, row - above, bits.end() + (local_row - above) * p.staged_pitch);
    x = reinterpret_cast<const T*>(bits.end() + local_row * p.staged_pitch);
  }
  auto best = best_elements<T, kSlots, kRagged>(x, args.cols, args.k, lane, lanes);

  const float maximum = Rank::value(best.keys[0]);
#pragma unroll
  for (int i = 0; i < kSlots; ++i) best.keys[i] = i < args.k ? Rank::swap_halves(best.keys[i]) : Rank::kLowest;
  sort<kSlots>(best.keys);

  float weights[kSlots];
  float sum = 0;
  Packed<int16_t, kSlots> indices;
#pragma unroll
  for (int i = 0; i < kSlots; ++i) {
    const auto key = Rank::swap_halves(best.keys[i]);
    indices.of[i] = valid ? Rank::index(key) : -1;
    weights[i] = args.apply_softmax ? fast_exp(Rank::value(key) - maximum) : Rank::value(key);
    if (i < args.k) sum += weights[i];
  }
  const float scale = args.apply_softmax ? __fdividef(1, sum) : 1;
  Packed<T, kSlots> values;
#pragma unroll
  for (int i = 0; i < kSlots; ++i) values.of[i] = valid ? weights[i] * scale : 0.0F;

#pragma unroll 1
  for (int to = 0; to < p.destination_count && row < args.rows && lane == 0; ++to) {
    T* y_vals = static_cast<T*>(p.destinations[to].y_vals) + row * args.k;
    int16_t* y_indx = p.destinations[to].y_indx + row * args.k;
    if (p.packed) {
      *reinterpret_cast<Packed<T, kSlots>*>(y_vals) = values;
      *reinterpret_cast<Packed<int16_t, kSlots>*>(y_indx) = indices;
      continue;
    }
#pragma unroll
    for (int i = 0; i < kSlots; ++i) {
      if (i >= args.k) break;
      y_vals[i] = values.of[i];
      y_indx[i] = indices.of[i];
    }
  }
  if (!p.bits_in_registers) {
#pragma unroll 1
    for (int i = lane; i < args.k && valid; i += lanes)
      bits.mark(local_row, Rank::index(Rank::swap_halves(best.at(i))));
    return bits.write(p);
  }
#pragma unroll 1
  for (int word = lane; 32 * word < args.cols && row < args.rows; word += lanes) {
    uint32_t marks = 0;
#pragma unroll
    for (int i = 0; i < kSlots; ++i) marks |= i < args.k ? __funnelshift_lc(0, 1, indices.of[i] - 32 * word) : 0;
#pragma unroll 1
    for (int to = 0; to < p.destination_count; ++to)
      p.destinations[to].bitmatrix[word * p.bitmatrix_stride + row] = marks;
  }
}

template <class T>
Status launch_network(const char* name, const Selection& p, int slots, const Grid& grid, Stream stream) {
  const bool ragged = p.args.cols % kGroup != 0 || p.args.x_stride % Vector<T>::kSize != 0 || !aligned_to(16, p.args.x);
  const auto with_slots = [&]<int kSlots>() {
    return launch(name, ragged ? network_kernel<T, kSlots, true> : network_kernel<T, kSlots, false>, grid, stream, p);
  };
  if (slots == 4) return with_slots.template operator()<4>();
  if (slots == 8) return with_slots.template operator()<8>();
  return slots == 16 ? with_slots.template operator()<16>() : with_slots.template operator()<32>();
}

}  // namespace warpgauge::topk
