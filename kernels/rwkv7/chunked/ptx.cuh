// The instructions with which a block starts again.
#pragma once

#include "common/tiles/ptx.cuh"

namespace warpgauge::rwkv7::chunked {

// Frees a signal's memory for other data. Hopper keeps a copy of each signal, and would write it back at any later
// time, as when another process gets its turn on the GPU.
__device__ inline void retire(tiles::Signal& signal) {
  asm volatile("mbarrier.inval.shared.b64 [%0];" ::"r"(shared_address(&signal)) : "memory");
}

// Unlike with __syncthreads_or, the block's warps may meet from different places in the code. Each comes as a whole.
__device__ inline bool any_of_block(bool vote) {
  uint32_t any;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; bar.red.or.pred p, 0, p; selp.u32 %0, 1, 0, p; }"
               : "=r"(any)
               : "r"(vote ? 1U : 0U)
               : "memory");
  return any != 0;
}

}  // namespace warpgauge::rwkv7::chunked
