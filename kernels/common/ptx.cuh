// The instructions that CUDA C++ has no name for, or that only some architectures have.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace warpgauge {

// To about 2 ulp, with results below 2^-126 flushed to zero.
__device__ inline float fast_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

__device__ inline float fast_reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

__device__ inline float fast_sqrt(float x) {
  float result;
  asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// With a relative error of up to 2^-11.
__device__ inline float rough_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// NaN if either is.
__device__ inline float max_or_nan(float one, float other) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(one) : "f"(other));
  return one;
}

// Fills each 16-bit half with its sign bit.
__device__ inline uint32_t signs_of_halves(uint32_t word) {
  uint32_t signs;
  asm("prmt.b32 %0, %1, 0, 0xbb99;" : "=r"(signs) : "r"(word));
  return signs;
}

// Into L2, where it cannot go stale, so this may come before await_previous_kernel.
__device__ inline void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// Brings a range aligned to 16 bytes into L2. Does nothing before Hopper.
__device__ inline void prefetch_bulk([[maybe_unused]] const void* address, [[maybe_unused]] unsigned bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#endif
}

// A named barrier among `kThreads` of the block's threads.
template <int kThreads>
__device__ void barrier_wait(int id) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(kThreads) : "memory");
}

// The stream's next kernel may then start, if it asks to.
__device__ inline void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// Waits until the stream's previous kernel has finished and its writes are visible, then lets the next one be
// scheduled.
__device__ inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
  admit_next_kernel();
}

template <class T>
__device__ T* dynamic_shared() {
  // Asynchronous copies are slower if static variables push this off a row of banks.
  extern __shared__ __align__(128) uint4 shared_memory[];
  return reinterpret_cast<T*>(shared_memory);
}

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// No plan has a cluster before Hopper, so there these are never reached.
namespace cluster {

// The two halves of a barrier that orders no memory.
__device__ inline void arrive() {
#if __CUDA_ARCH__ >= 900
  __cluster_barrier_arrive_relaxed();
#endif
}

__device__ inline void wait() {
#if __CUDA_ARCH__ >= 900
  __cluster_barrier_wait();
#endif
}

__device__ inline void sync() {
#if __CUDA_ARCH__ >= 900
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
#endif
}

// The same place in the shared memory of another block of the cluster.
template <class T>
__device__ T* in_block(T* shared, [[maybe_unused]] int rank) {
#if __CUDA_ARCH__ >= 900
  return static_cast<T*>(__cluster_map_shared_rank(shared, rank));
#else
  return shared;
#endif
}

// Counts the words that the cluster's blocks send to this one. That spares them `sync`, whose fence waits for all of
// their other memory traffic. CUDA 12.0 lacks the instruction.
class Inbox {
 public:
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12010
  // The whole block calls this before `arrive`, and sends only after `wait`.
  __device__ void open() {
    if (threadIdx.x == 0)
      asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(address())
                   : "memory");
  }

  __device__ void send(void* place, uint32_t word, int rank) {
    asm volatile(
        "{ .reg .b32 to, inbox; mapa.shared::cluster.u32 to, %0, %3; mapa.shared::cluster.u32 inbox, %1, %3;"
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [to], %2, [inbox]; }" ::"r"(
            shared_address(place)),
        "r"(address()), "r"(word), "r"(rank)
        : "memory");
  }

  // The whole cluster calls this. `round` counts the earlier calls.
  __device__ void receive(int words, int round) {
    if (threadIdx.x == 0)
      asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(4 * words) : "memory");
    for (uint32_t done = 0; done == 0;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], %2;"
          "selp.u32 %0, 1, 0, p; }"
          : "=r"(done)
          : "r"(address()), "r"(round & 1)
          : "memory");
    }
  }

 private:
  __device__ uint32_t address() const { return shared_address(&state_); }
#else
  __device__ void open() {}
  __device__ void send(void* place, uint32_t word, int rank) { *in_block(static_cast<uint32_t*>(place), rank) = word; }
  __device__ void receive(int /*words*/, int /*round*/) { sync(); }
#endif
  uint64_t state_;
};

}  // namespace cluster
}  // namespace warpgauge
