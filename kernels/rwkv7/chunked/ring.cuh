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
  __device__ void wait(int parity) {
    for (uint32_t done = 0; done == 0;) {
#if __CUDA_ARCH__ >= 900
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(done)
                   : "r"(shared_address(&state_)), "r"(parity)
                   : "memory");
#else
      asm volatile(
          "{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; @!p nanosleep.u32 20; selp.u32 %0, 1, 0, "
          "p; }"
          : "=r"(done)
          : "r"(shared_address(&state_)), "r"(parity)
          : "memory");
#endif
    }
  }

 private:
  uint64_t state_;
};

// A warp's place among the slots. Chunks pass through them in turn, and the producers take the chunks in turn.
template <class Target>
class Ring {
 public:
  // The whole block calls this.
  __device__ Ring(Target* slots, int count, int consumer_warps)
      : at_(pinned(shared_address(slots))),
        bytes_(pinned(count * static_cast<int>(sizeof(Target)))),
        end_(at_ + bytes_) {
    if (threadIdx.x < count) {
      slots[threadIdx.x].full.expect_threads(kWarp);
      slots[threadIdx.x].free.expect_threads(consumer_warps * kWarp);
    }
    __syncthreads();
  }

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

}  // namespace warpgauge::rwkv7::chunked
