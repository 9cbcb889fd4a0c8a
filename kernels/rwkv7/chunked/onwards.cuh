// Sums down the columns of a square, from each row to the last.
//
// Shuffles load the same pipe as shared memory, which bounds the backward pass. So neighbouring rows of lanes divide
// their columns between them before they add, and hand the results back afterwards: 18 shuffles in place of 40.
#pragma once

#include "rwkv7/chunked/tiles.cuh"

namespace warpgauge::rwkv7::chunked {

// A lane's part of one column: its two rows, and its share of what is added to all rows.
struct ColumnPart {
  float2 rows;
  float shared;
};

// Replaces each part's rows by the sums of all that comes after them. Lanes that differ below `kBit` are joined
// already.
template <int kBit, int kCount>
__device__ void sum_later_rows(ColumnPart (&parts)[kCount]) {
  const bool is_late = (lane_id() & kBit) != 0;
  const auto partners = [](float own) { return __shfl_xor_sync(kAllLanes, own, kBit); };
  const auto partners_part = [&](ColumnPart own) {
    return ColumnPart{{partners(own.rows.x), partners(own.rows.y)}, partners(own.shared)};
  };
  if constexpr (kCount == 1) {
    const ColumnPart own = parts[0], other = partners_part(own);
    const float shared = own.shared + other.shared;
    parts[0].rows = float2{shared + (own.rows.y + other.rows.y), shared} + (is_late ? float2{} : other.rows);
  } else {
    ColumnPart joined[kCount / 2];
    float2 of_late[kCount / 2];
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      const ColumnPart own = is_late ? parts[2 * i + 1] : parts[2 * i];
      const ColumnPart other = partners_part(is_late ? parts[2 * i] : parts[2 * i + 1]);
      joined[i] = {own.rows + other.rows, own.shared + other.shared};
      of_late[i] = is_late ? own.rows : other.rows;
    }
    sum_later_rows<2 * kBit>(joined);
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      const float2 after_late = joined[i].rows, after_early = after_late + of_late[i];
      const float2 sent = is_late ? after_early : after_late, received{partners(sent.x), partners(sent.y)};
      parts[2 * i].rows = is_late ? received : after_early;
      parts[2 * i + 1].rows = is_late ? after_late : received;
    }
  }
}

// Every row also gets the sum of `shares` over the rows of lanes.
__device__ inline Square sums_onwards(const Square& square, const float2 (&shares)[2]) {
  ColumnPart parts[4];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float2 early = square.pairs[2 * half], late = square.pairs[2 * half + 1];
    parts[2 * half] = {{early.x, late.x}, shares[half].x}, parts[2 * half + 1] = {{early.y, late.y}, shares[half].y};
  }
  sum_later_rows<4>(parts);
  return square + Square::from([&](int i) {
           const float2 left = parts[i / 2 * 2].rows, right = parts[i / 2 * 2 + 1].rows;
           return i % 2 == 0 ? float2{left.x, right.x} : float2{left.y, right.y};
         });
}

}  // namespace warpgauge::rwkv7::chunked
