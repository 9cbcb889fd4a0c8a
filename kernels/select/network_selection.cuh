// The k best of a row for k up to 32, with a few lanes per row.
//
// The k largest elements lie in the k groups of eight columns that have the largest maxima. A packed maximum costs
// under one operation per element, so the sorting networks see only one key per group and then the k winning groups,
// which are read again from the cache.
#pragma once

#include <cuda_pipeline.h>

#include <algorithm>

#include "select/group.cuh"
#include "select/networks.cuh"

namespace warpgauge::select {

template <class Key, int kSize>
struct Best {
  Key keys[kSize];

  __device__ explicit Best(Key lowest) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) keys[i] = lowest;
  }

  template <int kBatch>
  __device__ __forceinline__ void offer(Key (&batch)[kBatch], bool first) {
    sort(batch);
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
  constexpr int kMostInFlight = 16 / sizeof(T), kInFlight = kBatch / ceil_div(kBatch, kMostInFlight);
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

template <int kUnit>
__device__ void copy_rows(const Staging& staging, const char* from, int rows, int row_bytes, char* to) {
  const int gap = staging.pitch - row_bytes;
#pragma unroll 4
  for (int at = lane_id(); at < rows * (row_bytes / kUnit); at += kWarp) {
    const int row = at * staging.reciprocal >> Staging::kReciprocalBits;
    __pipeline_memcpy_async(to + kUnit * at + row * gap, from + kUnit * at, kUnit);
  }
}

// Copies a warp's dense rows to shared memory with coalesced loads, which a lane or two per row cannot make, and
// fills up their last groups. `to` is where this lane's row belongs.
template <class T>
__device__ const T* stage_rows(const Staging& staging, const void* x, int64_t row, int64_t rows, int cols,
                               int lane_shift, char* to) {
  const int above = lane_id() >> lane_shift;
  const int count = min(int64_t{kWarp >> lane_shift}, rows - (row - above));
  const int row_bytes = cols * sizeof(T);
  const char* from = static_cast<const char*>(x) + (row - above) * row_bytes;
  char* first = to - above * staging.pitch;
  if (staging.unit == 16)
    copy_rows<16>(staging, from, count, row_bytes, first);
  else if (staging.unit == 8)
    copy_rows<8>(staging, from, count, row_bytes, first);
  else
    copy_rows<4>(staging, from, count, row_bytes, first);
  __pipeline_commit();
#pragma unroll 1
  for (int col = cols; col % kGroup != 0 && lane_id() == above << lane_shift; ++col)
    reinterpret_cast<T*>(to)[col] = -INFINITY;
  __pipeline_wait_prior(0);
  __syncwarp();
  return reinterpret_cast<const T*>(to);
}

template <class T, int kCount>
struct alignas(std::min(kCount * sizeof(T) & -(kCount * sizeof(T)), size_t{16})) Packed {
  T of[kCount];
};

// Up to so many results of a row are quicker to write as they are.
inline constexpr int kMostDirectSlots = 4;

// Writes the k results that each row's first lane holds. They pass through the warp's staged rows, of which `own_row`
// is this lane's, since single lanes would write a few bytes of a sector at a time.
template <class To, class From, int kSlots>
__device__ void write_rows(const Staging& staging, char* own_row, int lane_shift, const Packed<From, kSlots>& own,
                           int k, int64_t row, int64_t rows, To* to) {
  const int above = lane_id() >> lane_shift;
  To* const dense = reinterpret_cast<To*>(own_row - above * staging.pitch);
  __syncwarp();
  if (lane_id() == above << lane_shift) {
    To* const results = dense + above * k;
#pragma unroll
    for (int i = 0; i < kSlots; ++i) {
      if (is_slot_used<kSlots>(i, k)) results[i] = own.of[i];
    }
  }
  __syncwarp();
  const int count = k * max(min(int64_t{kWarp >> lane_shift}, rows - (row - above)), int64_t{0});
  to += (row - above) * k;
  constexpr int kEach = sizeof(uint4) / sizeof(To);
  const int vectors = aligned_to(16, to) ? count / kEach : 0;
#pragma unroll 1
  for (int at = lane_id(); at < vectors; at += kWarp)
    reinterpret_cast<uint4*>(to)[at] = reinterpret_cast<const uint4*>(dense)[at];
#pragma unroll 1
  for (int at = vectors * kEach + lane_id(); at < count; at += kWarp) to[at] = dense[at];
}

}  // namespace warpgauge::select
