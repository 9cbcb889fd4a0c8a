// The backward pass in bf16 has two rounds of launches. The second has two parts, and only the heads that need them.
#pragma once

#include <algorithm>

#include "common/warp.cuh"
#include "rwkv7/chunked/ptx.cuh"
#include "rwkv7/problem.cuh"

namespace warpgauge::rwkv7::chunked {

// A barrier for warps that have had different roles.
__device__ inline void meet_block() {
  __syncwarp();
  any_of_block(false);
}

struct alignas(2) HeadVerdict {
  bool is_suspect;   // Known before the first round, which leaves the head out.
  bool has_outlier;  // Found by the first round.

  __device__ bool needs_two_parts() const { return is_suspect | has_outlier; }
};

struct HeadFilter {
  // The workspace has the count of jobs drawn, and then the verdicts.
  static constexpr int kCounterBytes = 16;

  HeadVerdict* verdicts = nullptr;  // Null takes all heads.
  bool is_second_round = false;

  __device__ unsigned* drawn() const {
    return reinterpret_cast<unsigned*>(reinterpret_cast<char*>(verdicts) - kCounterBytes);
  }
  __device__ bool has_outlier(const Head& head) const { return is_second_round && verdicts[head.index].has_outlier; }

  // Every block calls this first.
  __device__ bool takes(const Head& head) const {
    if (verdicts == nullptr) return true;
    const HeadVerdict verdict = verdicts[head.index];
    return is_second_round ? starts_if(verdict.needs_two_parts()) : !verdict.is_suspect;
  }

  // A block takes a microsecond even to find that it has no work. So the second round launches only as many as can run
  // at once, and they draw its jobs.
  static int64_t drawing_blocks(int64_t jobs) { return std::min<int64_t>(jobs, 2 * current_device().multiprocessors); }

  // The whole block calls this in place of `takes`, and `run(job)` may be any job from 0 to `jobs`.
  template <class Run>
  __device__ void draw_jobs(const Rwkv7Inputs& in, unsigned jobs, Run run) const {
    bool any = false;
#pragma unroll 8
    for (int64_t at = threadIdx.x; at < in.sequences * in.heads; at += blockDim.x)
      any |= HeadVerdict(verdicts[at]).needs_two_parts();
    if (!starts_if(__syncthreads_or(any) != 0)) return;
    __shared__ unsigned job;
    while (true) {
      // Each block's last draw is a blank, and the last of all leaves zero for the next launch.
      if (threadIdx.x == 0) job = atomicInc(drawn(), jobs + gridDim.x - 1);
      meet_block();
      const unsigned own = uniform(job);
      if (own >= jobs) return;
      run(own);
      meet_block();
    }
  }

 private:
  // The second round seldom has work, so all its kernels but the first start early, and only a block with work waits.
  // So does block 0, or its kernel could end before the previous one.
  __device__ static bool starts_if(bool has_work) {
    admit_next_kernel();
    if (has_work || blockIdx.x == 0) await_previous_kernel();
    return has_work;
  }
};

}  // namespace warpgauge::rwkv7::chunked
