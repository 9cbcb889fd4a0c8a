// The backward pass in bf16 has two rounds of launches. The second has two parts, and only the heads that need them.
#pragma once

#include "rwkv7/problem.cuh"

namespace warpgauge::rwkv7::chunked {

struct HeadVerdict {
  bool repeats;      // Known before the first round, which leaves the head out.
  bool has_outlier;  // Found by the first round.

  __device__ bool needs_two_parts() const { return repeats || has_outlier; }
};

struct HeadFilter {
  HeadVerdict* verdicts = nullptr;  // Null takes all heads.
  bool is_second_round = false;

  __device__ bool has_outlier(const Head& head) const { return is_second_round && verdicts[head.index].has_outlier; }

  // Every block calls this first. The second round seldom has work, so all its kernels but the first start early, and
  // only a block with work waits. So does block 0, or its kernel could end before the previous one.
  __device__ bool takes(const Head& head) const {
    if (verdicts == nullptr) return true;
    const HeadVerdict& verdict = verdicts[head.index];
    if (!is_second_round) return !verdict.repeats;
    admit_next_kernel();
    const bool is_taken = verdict.needs_two_parts();
    if (is_taken || blockIdx.x == 0) await_previous_kernel();
    return is_taken;
  }
};

}  // namespace warpgauge::rwkv7::chunked
