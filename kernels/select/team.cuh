// The threads that share a row: a few lanes of a warp, or if wide a block or a cluster of blocks.
#pragma once

#include "select/bins.cuh"
#include "select/rows.cuh"

namespace warpgauge::select {

// Sums of a count over the threads before this one, before its block, and up to the end of its block.
struct Prefix {
  int mine = 0;
  int block_start = 0;
  int block_end = 0;
};

// Every thread of the team gets the same totals, in a fixed order of additions.
template <bool kWide>
class Team {
 public:
  // `memory` has room for the plan's bins, for two inboxes, and for two words from each warp of a wide team.
  __device__ Team(const Holding& plan, char* memory)
      : lanes_(kWide ? blockDim.x : 1 << plan.lane_shift),
        blocks_(kWide ? plan.blocks : 1),
        block_(blockIdx.x % blocks_),
        bins_(reinterpret_cast<int*>(memory)),
        inboxes_(reinterpret_cast<cluster::Inbox*>(memory + plan.bin_bytes)) {
    if (kWide && plan.bin_bytes > 0) {
      clear_bins(0), clear_bins(1);
      __syncthreads();
    }
    if (blocks_ > 1) inboxes_[0].open(), inboxes_[1].open(), cluster::arrive();
  }

  // Must come before the first total, since another block's shared memory exists only once it has started.
  __device__ void await_members() const {
    if (blocks_ > 1) cluster::wait();
  }

  __device__ int lanes() const { return lanes_; }
  __device__ int lane() const { return kWide ? threadIdx.x : threadIdx.x & (lanes_ - 1); }
  __device__ int blocks() const { return blocks_; }
  __device__ int block() const { return block_; }
  __device__ static void sync_block() { kWide ? __syncthreads() : __syncwarp(); }
  // Teams that share a warp must loop together.
  __device__ static bool any_neighbour(bool vote) { return kWide ? vote : __any_sync(kAllLanes, vote); }

  __device__ int largest(int mine) {
    const auto larger = [](int one, int other) { return max(one, other); };
    if constexpr (!kWide) return lanes_reduce(mine, lanes_, larger);
    int most = INT32_MIN;
    exchange(__reduce_max_sync(kAllLanes, mine), [&](int, int theirs) { most = larger(most, theirs); });
    return __reduce_max_sync(kAllLanes, most);
  }

  template <class Value>
  __device__ Value sum(Value mine) {
    if constexpr (!kWide) return lanes_sum(mine, lanes_);
    Value total = 0;
    exchange(warp_sum(mine), [&](int, Value theirs) { total += theirs; });
    return warp_sum(total);
  }

  __device__ Prefix prefix(int mine) {
    const int through_mine = lanes_running_sum(mine);
    if constexpr (!kWide) {
      const int first = lane_id() - lane();
      const int before_team = __shfl_sync(kAllLanes, through_mine - mine, first);
      return {through_mine - mine - before_team, 0,
              __shfl_sync(kAllLanes, through_mine, first + lanes_ - 1) - before_team};
    }
    Prefix sums;
    exchange(warp_sum(mine), [&](int warp, int theirs) {
      if (warp < block_ * warps() + warp_id()) sums.mine += theirs;
      if (warp < block_ * warps()) sums.block_start += theirs;
      if (warp < (block_ + 1) * warps()) sums.block_end += theirs;
    });
    return {warp_sum(sums.mine) + through_mine - mine, warp_sum(sums.block_start), warp_sum(sums.block_end)};
  }

  // The team's sum of the histograms that `count(bins)` adds to. A block counts fewer than 2^16 values.
  template <class Count>
  __device__ Bins histogram(Count count) {
    int* own = bins_ + kBins * histograms_;
    count(own);
    __syncthreads();
    histograms_ = histograms_ == 2 ? 0 : histograms_ + 1;
    clear_bins(histograms_ == 2 ? 0 : histograms_ + 1);
    if (blocks_ == 1) return Bins::load(own);

    constexpr unsigned kWords = kBins / 2;
    const int half = round_ & 1, turn = round_++ >> 1;
    int* received = bins_ + 3 * kBins + half * blocks_ * kWords;
#pragma unroll 1
    for (unsigned at = threadIdx.x; at < blocks_ * kWords; at += blockDim.x) {
      const int2 pair = reinterpret_cast<const int2*>(own)[at % kWords];
      inboxes_[half].send(received + block_ * kWords + at % kWords, pair.x | pair.y << 16, at / kWords);
    }
    inboxes_[half].receive(blocks_ * kWords, turn);
    Bins sums;
#pragma unroll 2
    for (int block = 0; block < blocks_; ++block) {
      const auto theirs = Vector<float>::load(received + block * kWords + 4 * lane_id());
#pragma unroll
      for (int i = 0; i < 4; ++i)
        sums.sizes[2 * i] += theirs.words[i] & 0xffff, sums.sizes[2 * i + 1] += theirs.words[i] >> 16;
    }
    return sums;
  }

 private:
  // Three histograms take turns, so that one barrier is enough.
  __device__ void clear_bins(int which) const {
#pragma unroll 1
    for (int at = threadIdx.x; at < kBins; at += blockDim.x) bins_[kBins * which + at] = 0;
  }

  __device__ int warps() const { return lanes_ / kWarp; }
  __device__ static int warp_sum(int mine) { return __reduce_add_sync(kAllLanes, mine); }
  __device__ static float warp_sum(float mine) { return lanes_sum(mine); }

  // Calls `visit(warp, its value)` for this lane's share of the team's warps. Two halves of the mail take turns, so one
  // barrier is enough.
  template <class Value, class Visit>
  __device__ void exchange(Value of_warp, Visit visit) {
    const int count = blocks_ * warps();
    const int half = round_ & 1, turn = round_++ >> 1;
    Value* values = reinterpret_cast<Value*>(inboxes_ + 2) + half * count;
    if (blocks_ == 1) {
      if (lane_id() == 0) values[warp_id()] = of_warp;
      __syncthreads();
      if (lane_id() < count) visit(lane_id(), values[lane_id()]);
      return;
    }
    if (lane_id() < blocks_)
      inboxes_[half].send(values + block_ * warps() + warp_id(), bit_cast<uint32_t>(of_warp), lane_id());
    inboxes_[half].receive(count, turn);
#pragma unroll 1
    for (int warp = lane_id(); warp < count; warp += kWarp) visit(warp, values[warp]);
  }

  const int lanes_, blocks_, block_;
  int* const bins_;
  cluster::Inbox* const inboxes_;
  int round_ = 0, histograms_ = 0;
};

}  // namespace warpgauge::select
