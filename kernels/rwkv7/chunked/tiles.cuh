// A chunk's tokens are the rows of a tile.
#pragma once

#include "common/tiles/ring.cuh"
#include "rwkv7/chunked/config.h"

namespace warpgauge::rwkv7::chunked {

using namespace tiles;
static_assert(kChunk == kSquareSide);

// Moves the numbers' high and low halves apart, as the instruction takes 16 bits.
__device__ inline Square turned(const Square& square) {
  return Square::from([&](int i) {
    const float2 pair = square.pairs[i == 1 || i == 2 ? 3 - i : i];
    const uint32_t x = __float_as_uint(pair.x), y = __float_as_uint(pair.y);
    const uint32_t low = transposed(__byte_perm(x, y, 0x5410)), high = transposed(__byte_perm(x, y, 0x7632));
    return float2{__uint_as_float(__byte_perm(low, high, 0x5410)), __uint_as_float(__byte_perm(low, high, 0x7632))};
  });
}

}  // namespace warpgauge::rwkv7::chunked
