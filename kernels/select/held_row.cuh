// Selects among values that fit in the registers of a team, for any k.
//
// Each thread holds a run of neighbouring values. Counting what lies above a threshold costs one instruction an
// element, so the k-th largest value is found by a search, in about six rounds for logits. Runs lie in the order of
// the threads, so a running sum tells each which ties are its own and where its results go.
#pragma once

#include "select/binned_run.cuh"

namespace warpgauge::select {

// Shared memory has the block's runs, then lists of positions among them, and then the team's mail.
template <class T, bool kWide>
class HeldRow {
 public:
  using Marks = typename Run<T>::Marks;
  static constexpr int kCols = Run<T>::kCols, kParts = Run<T>::kParts, kSize = Vector<T>::kSize;
  Team<kWide> team;

  __device__ explicit HeldRow(const Holding& plan) : team(plan, reinterpret_cast<char*>(lists()) + plan.list_bytes) {}

  // Each thread's parts are in another order, which keeps neighbours out of each other's banks.
  __device__ static T* place_of(unsigned position) {
    const unsigned bytes = position * sizeof(T);
    return reinterpret_cast<T*>(dynamic_shared<char>() + (bytes ^ (bytes / kRunBytes % kParts * 16)));
  }
  __device__ static T* part_of(unsigned thread, unsigned part) { return place_of(thread * kCols + part * kSize); }
  __device__ float value_at(unsigned position) const {
    return *place_of((threadIdx.x - team.lane()) * kCols + position);
  }
  __device__ static uint16_t* lists() {
    return reinterpret_cast<uint16_t*>(dynamic_shared<char>() + blockDim.x * kRunBytes);
  }
  // The team's first run in this block.
  __device__ int first_run() const { return team.block() * team.lanes(); }

  // Of this thread's run in shared memory. Its `absent` places hold -inf, and are never chosen. If it saves rounds, the
  // team may choose as many as `enough`.
  __device__ Marks select(int wanted, Marks absent = 0, int enough = 0) {
    Run<T> run;
#pragma unroll
    for (int part = 0; part < kParts; ++part) run.parts[part] = Vector<T>::load(part_of(threadIdx.x, part));
    if constexpr (kWide && sizeof(T) == 4) {
      const BinnedRun binned(run);
      const int top = team.largest(binned.top_level());
      maximum_ = BinnedRun::value(top);
      return marks_within(binned, binned.search(team, top, wanted, enough), wanted, absent, enough);
    } else {
      const int top = team.largest(run.top_level());
      maximum_ = Levels<T>::value(top);
      Search<T> search(top, wanted);
      while (team.any_neighbour(search.is_open(wanted, enough))) {
        const int level = search.next_try();
        const int count = team.sum(run.count_above(level));
        if (kWide || search.is_open(wanted, enough)) search.narrow(level, count);
      }
      return marks_within(run, search, wanted, absent, enough);
    }
  }

  // Threads select different numbers of values. The list shares the rest of the work evenly, and coalesces the stores.
  __device__ Prefix list_positions(Marks marks, uint16_t* list) {
    const Prefix places = team.prefix(__popcll(marks));
    uint16_t* next = list + places.mine - places.block_start;
#pragma unroll
    for (int first = 0; first < kCols; first += 32) {
#pragma unroll 1
      for (uint32_t left = marks >> first; left != 0; left &= left - 1)
        *next++ = team.lane() * kCols + first + __ffs(left) - 1;
    }
    team.sync_block();
    return places;
  }

  // Of the row, once `select` has run.
  __device__ float maximum() const { return maximum_; }

 private:
  template <class AnyRun>
  __device__ Marks marks_within(const AnyRun& run, const Bracket& found, int wanted, Marks absent, int enough) {
    const bool takes_all = kWide && found.above_low <= enough;
    const Marks marks = run.marks_above(takes_all ? found.low : found.high) & ~absent;
    if (takes_all || !team.any_neighbour(found.above < wanted)) return marks;
    const Marks tied = run.marks_above(found.low) & ~marks & ~absent;
    return marks | lowest_bits(tied, wanted - found.above - team.prefix(__popcll(tied)).mine);
  }

  __device__ static Marks lowest_bits(Marks bits, int count) {
    Marks rest = count >= __popcll(bits) ? 0 : bits;
#pragma unroll 1
    for (; rest != 0 && count > 0; --count) rest &= rest - 1;
    return bits ^ rest;
  }

  float maximum_ = 0;
};

}  // namespace warpgauge::select
