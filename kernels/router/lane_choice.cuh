// The k best of a list of 32-bit merits that one lane has to itself, for k up to 16.
//
// Sorting networks on keys of 64 bits would take three times as long, so a merit's last bits give way to its place. The
// result is then checked against the whole merits. Ties pass that check; only merits a few bits apart can fail it.
#pragma once

#include "select/network_selection.cuh"

namespace warpgauge::router {

using select::is_slot_used;
using select::kGroup;

// A lane's words in dynamic shared memory. They all lie in one bank, so the lanes may read any places at once.
struct LaneWords {
  int first_byte;

  __device__ uint32_t& operator[](int place) const {
    return reinterpret_cast<uint32_t*>(dynamic_shared<char>() + first_byte)[place * kWarp];
  }
  __device__ LaneWords from(int place) const { return {first_byte + 4 * kWarp * place}; }
};

// The merits have room up to a multiple of kGroup. 0 marks a place that must not be chosen.
struct LaneChoice {
  LaneWords merits;
  int count;
  int k;
  LaneWords chosen;
  bool by_place;  // Or else the best comes first.
};

// Calls `body.operator()<kSlots>()` for the fewest slots that hold k.
template <class Body>
__device__ void with_lane_slots(int k, Body body) {
  if (k <= 4)
    body.template operator()<4>();
  else if (k <= 8)
    body.template operator()<8>();
  else
    body.template operator()<16>();
}

// Returns whether `places` are right. Leaves the merits as they were if not.
template <int kSlots>
__device__ bool choose_by_networks(const LaneChoice& choice, int (&places)[kSlots]) {
  constexpr int kBatch = kSlots < kGroup ? kSlots : kGroup;
  const LaneWords merits = choice.merits;
  const uint32_t place_bits = UINT32_MAX >> __clz((choice.count - 1) | (kGroup - 1));
  select::Best<uint32_t, kSlots> best(0);
  const auto offer = [&](int first, bool is_first) {
#pragma unroll
    for (int start = 0; start < kGroup; start += kBatch) {
      uint32_t batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) batch[i] = (merits[first + start + i] | place_bits) ^ (first + start + i);
      best.offer(batch, is_first && start == 0);
    }
  };
  offer(0, true);
#pragma unroll 1
  for (int first = kGroup; first < choice.count; first += kGroup) offer(first, false);
  uint32_t whole[kSlots], least = UINT32_MAX, disorder = 0, best_left = 0;
#pragma unroll
  for (int i = 0; i < kSlots; ++i) whole[i] = merits[places[i] = ~best.keys[i] & place_bits];
#pragma unroll
  for (int i = 0; i < kSlots; ++i) {
    if (is_slot_used<kSlots>(i, choice.k))
      least = min(least, whole[i]), disorder |= least ^ whole[i], merits[places[i]] = 0;
  }
#pragma unroll 2
  for (int first = 0; first < choice.count; first += kGroup) {
#pragma unroll
    for (int i = 0; i < kGroup; ++i) best_left = max(best_left, merits[first + i]);
  }
  if (disorder == 0 && best_left <= least) return true;
#pragma unroll
  for (int i = 0; i < kSlots; ++i) merits[places[i]] = whole[i];
  return false;
}

__device__ inline void choose_by_rounds(const LaneChoice& choice) {
#pragma unroll 1
  for (int round = 0; round < choice.k; ++round) {
    uint32_t best = 0, place = 0;
#pragma unroll 1
    for (int first = 0; first < choice.count; first += kGroup) {
#pragma unroll
      for (int i = first; i < first + kGroup; ++i) {
        if (const uint32_t merit = choice.merits[i]; merit > best) best = merit, place = i;
      }
    }
    choice.merits[choice.chosen[round] = place] = 0;
  }
}

// Lists the places of the k largest merits, which must not be 0. Of equal ones the first win. The merits are used up.
__device__ __attribute__((noinline)) inline void choose(LaneChoice choice) {
#pragma unroll 1
  for (int place = choice.count; place % kGroup != 0; ++place) choice.merits[place] = 0;
  with_lane_slots(choice.k, [&]<int kSlots>() {
    int places[kSlots];
    if (!choose_by_networks(choice, places)) {
      choose_by_rounds(choice);
#pragma unroll
      for (int i = 0; i < kSlots; ++i) places[i] = choice.chosen[is_slot_used<kSlots>(i, choice.k) ? i : 0];
    }
    if (choice.by_place) {
#pragma unroll
      for (int i = 0; i < kSlots; ++i) places[i] = is_slot_used<kSlots>(i, choice.k) ? -places[i] : -choice.count;
      select::sort(places);
    }
#pragma unroll
    for (int i = 0; i < kSlots; ++i) {
      if (is_slot_used<kSlots>(i, choice.k)) choice.chosen[i] = abs(places[i]);
    }
  });
}

}  // namespace warpgauge::router
