// The k best of a row that one warp holds in registers, for batches so small that only latency counts.
//
// Each lane sorts its own run of columns. Then a round takes the best of the lanes' heads with one warp-wide maximum.
// Runs lie in the order of the lanes, so the lowest lane wins a tie.
#pragma once

#include "common/ranking.cuh"
#include "topk/networks.cuh"

namespace warpgauge::topk {

// Values after the first `count` are -inf. All loads are issued before any is used.
template <int kSize>
__device__ void load_run(const void* tensor, DType dtype, int64_t first, int count, float (&values)[kSize]) {
  if (dtype == DType::fp32) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) values[i] = i < count ? static_cast<const float*>(tensor)[first + i] : -INFINITY;
    return;
  }
  uint32_t bits[kSize];
#pragma unroll
  for (int i = 0; i < kSize; ++i) bits[i] = i < count ? static_cast<const uint16_t*>(tensor)[first + i] : 0;
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    const float value = dtype == DType::bf16 ? unpack_pair<__nv_bfloat16>(bits[i]).x : unpack_pair<__half>(bits[i]).x;
    values[i] = i < count ? value : -INFINITY;
  }
}

struct Choice {
  int col = -1;
  float value = -INFINITY;
};

// This lane's run is the first `count` values, from `first_col` on. Lane i < k gets the i-th best of the warp.
template <int kSize>
__device__ Choice best_of_warp(const float (&values)[kSize], int first_col, int count, int k) {
  using Rank = Ranking<float>;
  Rank::Key keys[kSize];
#pragma unroll
  for (int i = 0; i < kSize; ++i) keys[i] = i < count ? Rank::key(values[i], first_col + i) : Rank::kLowest;
  sort<kSize>(keys);
  int my_order = 0;
  int my_col = -1;
#pragma unroll 4
  for (int round = 0; round < k; ++round) {
    const int head = keys[0] >> 32;
    const int best = __reduce_max_sync(kAllLanes, head);
    const unsigned holders = __ballot_sync(kAllLanes, head == best);
    const int col = __shfl_sync(kAllLanes, Rank::index(keys[0]), __ffs(holders) - 1);
    if (lane_id() == round) {
      my_order = best;
      my_col = col;
    }
    const bool wins = head == best && (holders & lanes_below()) == 0;
#pragma unroll
    for (int i = 0; i < kSize; ++i) keys[i] = !wins ? keys[i] : i + 1 < kSize ? keys[(i + 1) % kSize] : Rank::kLowest;
  }
  return my_col < 0 ? Choice{} : Choice{my_col, Rank::value(Rank::key(my_order, 0, 0))};
}

}  // namespace warpgauge::topk
