// Finds stretches in which a few tokens repeat, as padding does.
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
inline constexpr int kPairs = kChunk * (kChunk - 1) / 2;

// Whether keys or values repeat in `count` steps from `first` on. The inputs are bf16. The whole warp calls this.
__device__ inline bool repeats(const Rwkv7Inputs& in, const Head& head, int first, int count) {
  const int stride = max(count / kChunk, 1);
  const auto rows_of = [&](const void* tensor, int width, int steps_apart) {
    Square rows;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int step = Square::row(half) * steps_apart, col = 2 * lane_col();
      uint2 words{};
      if (step < count && col < width)
        words = static_cast<const uint2*>(tensor)[(head.row(first + step) * width + col) / 4];
      rows.pairs[half] = unpack_pair<__nv_bfloat16>(words.x),
      rows.pairs[half + 2] = unpack_pair<__nv_bfloat16>(words.y);
    }
    return rows;
  };
  // A row of zeros becomes NaN, which is nobody's twin.
  const auto normalised = [](Square rows) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float2 &left = rows.pairs[half], &right = rows.pairs[half + 2];
      const float shrink =
          fast_reciprocal(lanes_sum(fabsf(left.x) + fabsf(left.y) + fabsf(right.x) + fabsf(right.y), 4));
      left = left * shrink, right = right * shrink;
      const float2 squares = left * left + right * right;
      const float to_unit = fast_reciprocal(fast_sqrt(lanes_sum(squares.x + squares.y, 4)));
      left = left * to_unit, right = right * to_unit;
    }
    return Operand<1>::from(rows);
  };
  const auto has_twins = [&](const Square& spread_rows, const Square& leading_rows) {
    const Operand<1> spread = normalised(spread_rows);
    const Square among = product(spread, spread).lower(1), across = product(spread, normalised(leading_rows));
    int twins = 0, loose_twins = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int apart = Square::row(i) * stride - Square::col(i);
      twins += (fabsf(among.pairs[i].x) > kLeastCosine) + (fabsf(among.pairs[i].y) > kLeastCosine) +
               (fabsf(across.pairs[i].x) > kLeastCosine && apart != 0) +
               (fabsf(across.pairs[i].y) > kLeastCosine && apart != 1);
      loose_twins += (fabsf(among.pairs[i].x) > kLeastCommonCosine) + (fabsf(among.pairs[i].y) > kLeastCommonCosine);
    }
    return __reduce_add_sync(kAllLanes, twins) >= kFewestTwins ||
           __reduce_add_sync(kAllLanes, loose_twins) >= kPairs / 2;
  };
  const Square keys[] = {rows_of(a_source(in), in.key_dim, stride), rows_of(a_source(in), in.key_dim, 1)};
  const Square values[] = {rows_of(in.v, in.value_dim, stride), rows_of(in.v, in.value_dim, 1)};
  return has_twins(keys[0], keys[1]) | has_twins(values[0], values[1]);
}

}  // namespace warpgauge::rwkv7::chunked
