// Sorting networks on arrays in registers. All sort in descending order, and all sizes are powers of two.
#pragma once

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
    for (int i = kFirst + kStep; i + kStep < kFirst + kCount; i += 2 * kStep) order(keys[i], keys[i + kStep]);
  } else {
    order(keys[kFirst], keys[kFirst + kStep]);
  }
}

// Batcher's odd-even merge sort.
template <int kCount, int kFirst = 0, class Key, int kSize>
__device__ __forceinline__ void sort(Key (&keys)[kSize]) {
  if constexpr (kCount > 1) {
    sort<kCount / 2, kFirst>(keys);
    sort<kCount / 2, kFirst + kCount / 2>(keys);
    odd_even_merge<kFirst, kCount, 1>(keys);
  }
}

template <int kStep, class Key, int kSize>
__device__ __forceinline__ void sort_bitonic(Key (&keys)[kSize]) {
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    if ((i & kStep) == 0) order(keys[i], keys[i | kStep]);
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
  sort_bitonic<kSize / 2>(best);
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
