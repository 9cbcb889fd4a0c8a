// How chunks pass from producer warps to consumer warps.
#pragma once

#include "rwkv7/chunked/fragments.cuh"

namespace warpgauge::rwkv7::chunked {

// A barrier in shared memory that waiters pass one by one, so that a slow warp holds no other back.
class Signal {
 public:
  __device__ void expect_threads(int count) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(&state_)), "r"(count) : "memory");
  }
  __device__ void arrive() {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(shared_address(&state_))
                 : "memory");
  }
  __device__ void wait(int round) {
    for (uint32_t done = 0; done == 0;) {
#if __CUDA_ARCH__ >= 900
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
#else
      asm volatile(
          "{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; @!p nanosleep.u32 20; selp.u32 %0, 1, 0, "
          "p; }"
#endif
                   : "=r"(done)
                   : "r"(shared_address(&state_)), "r"(round & 1)
                   : "memory");
    }
  }

 private:
  uint64_t state_;
};

// Chunks pass through the slots in turn. Slot i belongs to producer warp i.
struct Ring {
  struct Signals {
    Signal full[kMostSlots], free[kMostSlots];
  };
  Signals& signals;
  int slots;
  int slot = 0;
  int round = 0;

  // The whole block calls this.
  __device__ static Ring open(int slots, int consumer_warps) {
    __shared__ Signals signals;
    if (threadIdx.x < slots) {
      signals.full[threadIdx.x].expect_threads(kWarp);
      signals.free[threadIdx.x].expect_threads(consumer_warps * kWarp);
    }
    __syncthreads();
    return {signals, slots};
  }

  __device__ void await_free() const {
    if (round > 0) signals.free[slot].wait(round - 1);
  }
  __device__ void publish() const { signals.full[slot].arrive(); }
  __device__ void await_full() const { signals.full[slot].wait(round); }
  __device__ void release() const { signals.free[slot].arrive(); }
  __device__ void advance() {
    if (++slot < slots) return;
    slot = 0;
    ++round;
  }
};

}  // namespace warpgauge::rwkv7::chunked
