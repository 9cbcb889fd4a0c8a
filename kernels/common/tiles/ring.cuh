// How chunks pass from producer warps to consumer warps.
#pragma once

#include "common/tiles/fragments.cuh"

namespace warpgauge::tiles {

// A warp's place among the slots. Chunks pass through them in turn, and the producers take the chunks in turn.
template <class Target>
class Ring {
 public:
  // The whole block calls this.
  __device__ Ring(Target* slots, int count, int consumer_warps)
      : at_(uniform(shared_address(slots))),
        bytes_(uniform(count * static_cast<int>(sizeof(Target)))),
        end_(at_ + bytes_) {
    // A warp opens only one signal at a time.
#pragma unroll 1
    for (int at = warp_id(); at < 2 * count && lane_id() == 0; at += blockDim.x / kWarp) {
      Target& slot = slots[at / 2];
      (at % 2 == 0 ? slot.full : slot.free).expect_threads(at % 2 == 0 ? kWarp : consumer_warps * kWarp);
    }
    __syncthreads();
  }

  // A copy in registers of its own. Shared with another role's, a value is spilled for both if either is short of room.
  __device__ Ring own() const { return uniform(*this); }

  // nvcc 13.0 hangs on __cvta_shared_to_generic here.
  __device__ Target& slot() const {
    return *reinterpret_cast<Target*>(dynamic_shared<char>() + (at_ - shared_address(dynamic_shared<char>())));
  }
  // A barrier that has never been passed counts as passed in the round before the first.
  __device__ void await_free() const { slot().free.wait(parity_ ^ 1); }
  // A parity tells only two rounds apart. Where slots are released out of order, a producer may be two rounds early, so
  // it first makes sure that the round before its own has begun.
  __device__ void await_last_round() const { slot().full.wait(parity_ ^ 1); }
  __device__ void publish() const { slot().full.arrive(); }
  __device__ void await_full() const { slot().full.wait(parity_); }
  __device__ void release() const { slot().free.arrive(); }

  // By no more than the number of slots.
  __device__ void advance(int turns = 1) {
    at_ += turns * static_cast<int>(sizeof(Target));
    if (at_ < end_) return;
    at_ -= bytes_;
    parity_ ^= 1;
  }

 private:
  uint32_t at_, bytes_, end_;
  int parity_ = 0;
};

}  // namespace warpgauge::tiles
