// How chunks pass from producer warps to consumer warps, and between the blocks of a head.
#pragma once

#include <cuda/ptx>

#include "rwkv7/kernels.cuh"

namespace warpgauge::rwkv7 {

// A barrier in shared memory that waiters pass one by one, so that a slow warp holds no other back.
class Signal {
 public:
  __device__ void expect_threads(int count) { cuda::ptx::mbarrier_init(&state_, count); }
  __device__ void arrive() { cuda::ptx::mbarrier_arrive(&state_); }
  __device__ void wait(int round) {
#if __CUDA_ARCH__ >= 900
    while (!cuda::ptx::mbarrier_try_wait_parity(&state_, round & 1)) {
    }
#else
    while (!cuda::ptx::mbarrier_test_wait_parity(&state_, round & 1)) __nanosleep(20);
#endif
  }

 private:
  uint64_t state_;
};

// Chunks pass through the slots in turn. Slot i belongs to producer warp i.
struct Ring {
  static constexpr int kMostSlots = 8;
  struct Signals {
    Signal full[kMostSlots], free[kMostSlots];
  };
  Signals& signals;
  int slots;
  int turns;
  int slot = 0;
  int round = 0;

  // The whole block calls this.
  __device__ static Ring open(int slots, const Head& head, int releasing_threads) {
    __shared__ Signals signals;
    if (threadIdx.x < slots) {
      signals.full[threadIdx.x].expect_threads(kWarp);
      signals.free[threadIdx.x].expect_threads(releasing_threads);
    }
    __syncthreads();
    return {signals, slots, (head.length + kChunk - 1) / kChunk};
  }

  __device__ int turn() const { return round * slots + slot; }
  __device__ bool running() const { return turn() < turns; }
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

// With few heads, two blocks share one. Both carry the state through every chunk, and they take turns at the rest.
struct Duty {
  int first;
  int step;

  static int blocks_per_head(int64_t heads) { return 2 * heads <= current_device().multiprocessors ? 2 : 1; }
  __device__ explicit Duty(int blocks) : first(blockIdx.x % blocks), step(blocks) {}
  __device__ bool covers(int turn) const { return (turn & (step - 1)) == first; }
  // How many turns this block has covered before one that it covers.
  __device__ int round(int turn) const { return turn >> (step - 1); }
};

}  // namespace warpgauge::rwkv7
