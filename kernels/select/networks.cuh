// Sorting networks on arrays in registers. All sort in descending order.
#pragma once

#include <algorithm>
#include <bit>

#include "common/warp.cuh"

namespace warpgauge::select {

// Calls `body.operator()<kSlots>()` for 4, 8, 16 or 32 slots, up to kMost.
template <int kMost = 32, class Body>
auto with_slots(int slots, Body body) {
  if constexpr (kMost > 4) {
    if (slots < kMost) return with_slots<kMost / 2>(slots, body);
  }
  return body.template operator()<kMost>();
}

// Slots are the fewest that hold k, so the compiler knows this of over half.
template <int kSlots>
__device__ bool is_slot_used(int slot, int k) {
  return slot <= (kSlots > 4 ? kSlots / 2 : 0) || slot < k;
}

template <class Key>
__device__ __forceinline__ void order(Key& high, Key& low) {
  const Key larger = high > low ? high : low;
  // The minimum of wide keys would compare them again.
  low = sizeof(Key) > 4 ? high ^ low ^ larger : high > low ? low : high;
  high = larger;
}

template <int kFirst, int kCount, int kStep, class Key, int kSize>
__device__ __forceinline__ void odd_even_merge(Key (&keys)[kSize]) {
  if constexpr (2 * kStep < kCount) {
    odd_even_merge<kFirst, kCount, 2 * kStep>(keys);
    odd_even_merge<kFirst + kStep, kCount, 2 * kStep>(keys);
#pragma unroll
    for (int i = kFirst + kStep; i + kStep < std::min(kFirst + kCount, kSize); i += 2 * kStep)
      order(keys[i], keys[i + kStep]);
  } else if constexpr (kFirst + kStep < kSize) {
    order(keys[kFirst], keys[kFirst + kStep]);
  }
}

// Batcher's odd-even merge sort. Keys past the end count as the lowest, and so never move.
template <int kFirst, int kCount, class Key, int kSize>
__device__ __forceinline__ void sort_from(Key (&keys)[kSize]) {
  if constexpr (kCount > 1 && kFirst < kSize) {
    sort_from<kFirst, kCount / 2>(keys);
    sort_from<kFirst + kCount / 2, kCount / 2>(keys);
    if constexpr (kFirst + kCount / 2 < kSize) odd_even_merge<kFirst, kCount, 1>(keys);
  }
}

template <class Key, int kSize>
__device__ __forceinline__ void sort(Key (&keys)[kSize]) {
  sort_from<0, std::bit_ceil(unsigned{kSize})>(keys);
}

// Of keys that fall and then rise. Those that a power of two lacks count as the highest, before the first.
template <int kStep, class Key, int kSize>
__device__ __forceinline__ void sort_bitonic(Key (&keys)[kSize]) {
  constexpr int kLacking = std::bit_ceil(unsigned{kSize}) - kSize;
#pragma unroll
  for (int i = 0; i + kStep < kSize; ++i) {
    if (((i + kLacking) & kStep) == 0) order(keys[i], keys[i + kStep]);
  }
  if constexpr (kStep > 1) sort_bitonic<kStep / 2>(keys);
}

// Keeps the largest kSize of two sorted lists. Pairing one with the other reversed leaves them in bitonic order.
template <class Key, int kSize, int kOthers>
__device__ __forceinline__ void keep_largest(Key (&best)[kSize], const Key (&others)[kOthers]) {
  static_assert(kOthers <= kSize);
#pragma unroll
  for (int i = 0; i < kOthers; ++i)
    best[kSize - 1 - i] = best[kSize - 1 - i] > others[i] ? best[kSize - 1 - i] : others[i];
  sort_bitonic<std::bit_ceil(unsigned{kSize}) / 2>(best);
}

// Afterwards the lanes that differ only in the bits from `first_step` up to `lanes` hold their joint largest keys.
template <class Key, int kSize>
__device__ __forceinline__ void keep_largest_of_lanes(Key (&best)[kSize], int lanes, int first_step = 1) {
#pragma unroll 1
  for (int step = first_step; step < lanes; step *= 2) {
    Key others[kSize];
#pragma unroll
    for (int i = 0; i < kSize; ++i) others[i] = __shfl_xor_sync(kAllLanes, best[i], step);
    keep_largest(best, others);
  }
}

}  // namespace warpgauge::select
