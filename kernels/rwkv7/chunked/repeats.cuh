// Finds stretches in which a few tokens repeat, as padding does, and sequences that have only a few.
//
// There the state grows in directions that later products cancel, and 11 bits are too few. A stretch shows in 16 tokens
// spread over it, and a period of up to 85 in how those meet its first 16.
#pragma once

#include "rwkv7/chunked/segment.cuh"

namespace warpgauge::rwkv7::chunked {

inline constexpr float kLeastCosine = 0.995F;  // Of twins, over their first 16 channels.
inline constexpr int kFewestTwins = 3;
// Looser twins count if they are half of all pairs.
inline constexpr float kLeastCommonCosine = 0.965F;
// Gradients need less of the values: behind a GroupNorm, do is at right angles to what they have in common.
inline constexpr float kLeastCommonValueCosine = 0.65F;
inline constexpr int kPairs = kChunk * (kChunk - 1) / 2;

// Without a state or its gradient, the results of so few tokens hang on a few sums, which may all cancel by chance.
__device__ inline bool is_scant(const Head& head) { return head.length > 0 && head.length <= 12; }

// Rows of length 1. A row of zeros becomes NaN, which is nobody's twin.
__device__ inline Operand<1> normalised(Square rows) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float2 &left = rows.pairs[half], &right = rows.pairs[half + 2];
    const float shrink = fast_reciprocal(lanes_sum(fabsf(left.x) + fabsf(left.y) + fabsf(right.x) + fabsf(right.y), 4));
    left = left * shrink, right = right * shrink;
    const float2 squares = left * left + right * right;
    const float to_unit = fast_reciprocal(fast_sqrt(lanes_sum(squares.x + squares.y, 4)));
    left = left * to_unit, right = right * to_unit;
  }
  return Operand<1>::from(rows);
}

// Whether `count` > 0 steps from `first` on repeat, in bf16. Even warps look at the keys, and odd ones at the values.
__device__ inline bool repeats(const Rwkv7Inputs& in, const Head& head, int first, int count, Direction direction) {
  const bool is_wary = direction == Direction::backwards && warp_id() % 2 == 1;
  const float common = is_wary ? kLeastCommonValueCosine : kLeastCommonCosine;
  const auto* tensor = static_cast<const uint2*>(warp_id() % 2 == 0 ? a_source(in) : in.v);
  const int quads = (warp_id() % 2 == 0 ? in.key_dim : in.value_dim) / 4, stride = max(count / kChunk, 1);
  // Loads past an edge are clamped to it, since without branches they are all in flight at once.
  const auto rows_of = [&](int steps_apart) {
    Square rows;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int step = Square::row(half) * steps_apart, quad = lane_id() % 4;
      const uint2 words = tensor[head.row(first + min(step, count - 1)) * quads + min(quad, quads - 1)];
      const float exists = step < count && quad < quads ? 1 : 0;
      rows.pairs[half] = unpack_pair<__nv_bfloat16>(words.x) * exists;
      rows.pairs[half + 2] = unpack_pair<__nv_bfloat16>(words.y) * exists;
    }
    return rows;
  };
  const Square spread_rows = rows_of(stride), leading_rows = rows_of(1);
  const Operand<1> spread = normalised(spread_rows);
  const Square among = product(spread, spread).lower(1), across = product(spread, normalised(leading_rows));
  int twins = 0, loose_twins = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int apart = Square::row(i) * stride - Square::col(i);
    const auto above = [](float cosine, float least) { return fabsf(cosine) > least ? 1 : 0; };
    twins += above(among.pairs[i].x, kLeastCosine) + above(among.pairs[i].y, kLeastCosine) +
             (apart != 0 ? above(across.pairs[i].x, kLeastCosine) : 0) +
             (apart != 1 ? above(across.pairs[i].y, kLeastCosine) : 0);
    loose_twins += above(among.pairs[i].x, common) + above(among.pairs[i].y, common);
  }
  return (__reduce_add_sync(kAllLanes, twins) >= kFewestTwins) |
         (__reduce_add_sync(kAllLanes, loose_twins) >= kPairs / 2);
}

}  // namespace warpgauge::rwkv7::chunked
