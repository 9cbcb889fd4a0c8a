// The instructions of tiles: asynchronous copies, matrix moves, tensor-core products and barriers in shared memory.
#pragma once

#include "common/ptx.cuh"
#include "common/vector.cuh"

namespace warpgauge::tiles {

// Starts a copy of 16 bytes to shared memory.
__device__ inline void copy_or_zero(uint32_t to, const void* from, bool exists) {
  asm volatile("{ .reg .pred p; setp.eq.s32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p; }" ::"r"(to),
               "l"(from), "r"(int{exists})
               : "memory");
}

__device__ inline void copy_word(uint32_t to, const void* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(from) : "memory");
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

__device__ inline void await_all_but_last_copies() {
  asm volatile("cp.async.wait_group 1;" ::: "memory");
  __syncwarp();
}

// Waits for the warp's copies.
__device__ inline void await_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncwarp();
}

// A streaming store under a predicate, since a branch would cost more than it.
__device__ inline void store_if_below(int index, int limit, uint4* to, uint4 words) {
  asm volatile("{ .reg .pred p; setp.lt.s32 p, %5, %6; @p st.global.cs.v4.b32 [%0], {%1, %2, %3, %4}; }" ::"l"(to),
               "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"(index), "r"(limit));
}

// Each lane gives the address of one 16-byte row of four 8 x 8 matrices.
template <bool kTransposed = false>
__device__ uint4 load_matrices(const void* row) {
  uint4 words;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"(shared_address(row))
                 : "memory");
  }
  return words;
}

// The reverse. GPUs before Hopper lack the instruction, and need `row_of(lane)` for the other lanes' rows.
template <bool kTransposed = false, class RowOf>
__device__ void store_matrices(const uint32_t (&from)[4], [[maybe_unused]] void* row, [[maybe_unused]] RowOf row_of) {
#if __CUDA_ARCH__ >= 900
  if constexpr (kTransposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
                 "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
                 "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
                 : "memory");
  }
#else
  const unsigned lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    uint32_t pair = from[i];
    if (kTransposed) asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    reinterpret_cast<uint32_t*>(row_of(8 * i + lane / 4))[lane % 4] = pair;
  }
#endif
}

// sum += left right^T for 16 x 16 matrices, quarter by quarter. Operands in fp32 have 8 columns, and count as tf32.
template <class T>
__device__ void multiply_quarters(float2 (&sum)[4], const uint32_t (&left)[4], const uint32_t (&right)[4]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float2 &top = sum[2 * half], &bottom = sum[2 * half + 1];
    if constexpr (sizeof(T) == 4) {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, "
          "%2, %3};"
          : "+f"(top.x), "+f"(top.y), "+f"(bottom.x), "+f"(bottom.y)
          : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[half]), "r"(right[half + 2]));
    } else if constexpr (kIsBf16<T>) {
      asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, "
          "%2, %3};"
          : "+f"(top.x), "+f"(top.y), "+f"(bottom.x), "+f"(bottom.y)
          : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[half]), "r"(right[half + 2]));
    } else {
      asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, "
          "%2, %3};"
          : "+f"(top.x), "+f"(top.y), "+f"(bottom.x), "+f"(bottom.y)
          : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[half]), "r"(right[half + 2]));
    }
  }
}

#if __CUDA_ARCH__ >= 900
#define WARPGAUGE_POLL(form) "{ .reg .pred p; mbarrier.try_wait" form ".shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
#else
#define WARPGAUGE_POLL(form) \
  "{ .reg .pred p; mbarrier.test_wait" form ".shared.b64 p, [%1], %2; @!p nanosleep.u32 20; selp.u32 %0, 1, 0, p; }"
#endif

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
      asm volatile(WARPGAUGE_POLL(".parity") : "=r"(done) : "r"(shared_address(&state_)), "r"(parity) : "memory");
    }
  }
  // Arrives, and waits for the others that it expects.
  __device__ void meet() {
    uint64_t round;
    asm volatile("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(round) : "r"(shared_address(&state_)) : "memory");
    for (uint32_t done = 0; done == 0;) {
      asm volatile(WARPGAUGE_POLL("") : "=r"(done) : "r"(shared_address(&state_)), "l"(round) : "memory");
    }
  }

 private:
  uint64_t state_;
};

#undef WARPGAUGE_POLL

}  // namespace warpgauge::tiles
